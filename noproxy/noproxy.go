// Package noproxy parses and matches NO_PROXY lists.
//
//	list, warnings := noproxy.Parse(".corp.example, 10.0.0.0/8, registry:5000")
//	entry, ok := list.Match("git.corp.example", 443) // ".corp.example", true
//
// A list means what golang.org/x/net/http/httpproxy makes of it, except where
// that package ignores what a person plainly meant: spaces, newlines, ";" and
// "|" separate too, quotes and trailing dots are dropped, a URL stands for its
// host, ports compare as numbers, and addresses may be given with a netmask
// (10.0.0.0/255.0.0.0) or as a range (10.0.0.1-20, 10.0.0.1-10.0.3.7). An entry
// that can never match yields a [Warning]. The time a match takes does not
// depend on the list's length. The package does no I/O.
package noproxy

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/kegress/kegress/internal/base/target"
)

// Loopback is the entry reported for localhost and loopback addresses, which
// bypass a proxy without being listed.
const Loopback = "(loopback)"

// List is a parsed list, safe for concurrent use. A nil List matches nothing.
type List struct {
	implicitLoopback bool
	// Each map's values are the entries as they were written.
	names    map[nameKey]string
	networks map[networkKey]string
	// The prefix lengths in networks, longest first.
	bits4, bits6 []int
}

// In both keys port 0 stands for any port.
type nameKey struct {
	name     string // "" with children set is "*"
	port     uint16
	children bool
}

type networkKey struct {
	prefix netip.Prefix
	port   uint16
}

// Parse reads a NO_PROXY value. The list holds every usable entry, whatever
// the warnings.
func Parse(list string) (*List, []Warning) {
	l, warnings := ParsePatterns(list)
	l.implicitLoopback = true
	for _, f := range split(list) {
		if digits := placeholder.FindStringSubmatch(f.text); digits != nil && !f.maybeSecret {
			warnings = append(warnings, Warning{Entry: f.text, Problem: `an "x" is no wildcard; write ` + networkFor(digits[1])})
		}
	}
	return l, warnings
}

// placeholder is a valid name that is meant as a network, such as 192.168.x.x.
var placeholder = regexp.MustCompile(`(?i)^(\d+(?:\.\d+){0,2})(?:\.[xyz]+){1,3}(?::\d+)?$`)

// ParsePatterns is Parse for lists that only borrow the syntax: loopback
// matches only if it is listed.
func ParsePatterns(list string) (*List, []Warning) {
	l := &List{names: map[nameKey]string{}, networks: map[networkKey]string{}}
	var warnings []Warning
	for _, f := range split(list) {
		e, problem := parseEntry(f.text)
		switch {
		case problem == "":
			l.add(e, f.text)
		case f.maybeSecret:
			warnings = append(warnings, Warning{Entry: "xxxxx", Problem: "it may be part of a password, so it is not shown; leave credentials out of the list"})
		default:
			warnings = append(warnings, Warning{Entry: f.text, Problem: problem})
		}
	}
	return l, warnings
}

func (l *List) add(e entry, text string) {
	for _, prefix := range e.networks {
		l.addNetwork(networkKey{prefix, e.port}, text, len(e.networks) == 1)
	}
	if len(e.networks) > 0 {
		return
	}
	l.names[nameKey{e.name, e.port, true}] = text
	if e.apex {
		l.names[nameKey{e.name, e.port, false}] = text
	}
}

// addNetwork lets no mere part of a range displace an entry, which is more specific.
func (l *List) addNetwork(key networkKey, text string, whole bool) {
	if _, listed := l.networks[key]; whole || !listed {
		l.networks[key] = text
	}
	bits := &l.bits6
	if key.prefix.Addr().Is4() {
		bits = &l.bits4
	}
	if i, found := slices.BinarySearchFunc(*bits, key.prefix.Bits(), func(a, b int) int { return b - a }); !found {
		*bits = slices.Insert(*bits, i, key.prefix.Bits())
	}
}

// Match reports whether the list covers host, a name or an address, and
// returns the most specific entry that does. Names are never resolved, so a
// CIDR matches addresses only. A malformed host matches nothing.
func (l *List) Match(host string, port uint16) (entry string, ok bool) {
	if l == nil {
		return "", false
	}
	name, addr, err := target.ParseHost(host)
	if err != nil {
		return "", false
	}
	if addr.IsValid() {
		entry, ok = l.MatchAddr(addr, port)
	} else {
		entry, ok = l.matchName(name, port)
	}
	if !ok && l.implicitLoopback && (name == "localhost" || addr.IsLoopback()) {
		return Loopback, true
	}
	return entry, ok
}

// MatchAddr matches addr against the listed entries alone: loopback is not implied.
func (l *List) MatchAddr(addr netip.Addr, port uint16) (entry string, ok bool) {
	if l == nil {
		return "", false
	}
	addr = addr.Unmap()
	lengths := l.bits6
	if addr.Is4() {
		lengths = l.bits4
	}
	for _, bits := range lengths {
		prefix := netip.PrefixFrom(addr, bits).Masked()
		for _, p := range [...]uint16{port, 0} {
			if entry, ok = l.networks[networkKey{prefix, p}]; ok {
				return entry, true
			}
		}
	}
	return l.lookup("", port, true)
}

func (l *List) matchName(name string, port uint16) (string, bool) {
	entry, ok := l.lookup(name, port, false)
	for !ok && name != "" {
		_, name, _ = strings.Cut(name, ".")
		entry, ok = l.lookup(name, port, true)
	}
	return entry, ok
}

func (l *List) lookup(name string, port uint16, children bool) (string, bool) {
	entry, ok := l.names[nameKey{name, port, children}]
	if !ok {
		entry, ok = l.names[nameKey{name, 0, children}]
	}
	return entry, ok
}
