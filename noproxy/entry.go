package noproxy

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/kegress/kegress/internal/base/target"
)

// Warning describes an entry that can never match.
type Warning struct {
	// Entry is the entry as written, less any credentials.
	Entry string
	// Problem says what is wrong and how to spell it.
	Problem string
}

// String returns the warning as one line.
func (w Warning) String() string {
	return fmt.Sprintf("entry %q never matches: %s", w.Entry, w.Problem)
}

// entry is some networks or, if there are none, a domain and its children.
type entry struct {
	networks []netip.Prefix
	name     string
	apex     bool // name itself matches too
	port     uint16
}

func parseEntry(text string) (e entry, problem string) {
	text = strings.TrimSuffix(text, "/")
	if _, rest, isURL := strings.Cut(text+"/", "://"); isURL {
		host, path, _ := strings.Cut(rest, "/")
		if text, path = host, strings.TrimSuffix(path, "/"); isPrefixLength(host, path) {
			text += "/" + path
		}
	}
	if strings.Contains(text, "/") {
		prefix, problem := parseNetwork(text)
		return entry{networks: []netip.Prefix{prefix}}, problem
	}
	host, port := target.Split(text)
	if port != "" {
		var err error
		if e.port, err = target.ParsePort(port); err != nil {
			return e, err.Error()
		}
	}
	if host == "*" {
		return e, ""
	}
	if isRange(host) {
		e.networks, problem = parseRange(host)
		return e, problem
	}
	domain, dotted := strings.CutPrefix(host, "*.")
	if !dotted {
		domain, dotted = strings.CutPrefix(host, ".")
	}
	name, addr, err := target.ParseHost(domain)
	switch {
	case err != nil:
		return e, advise(host, err)
	case addr.IsValid() && dotted:
		return e, fmt.Sprintf("an address has no subdomains; write %q", addr)
	case addr.IsValid():
		e.networks = []netip.Prefix{netip.PrefixFrom(addr, addr.BitLen())}
	}
	e.name, e.apex = name, !dotted
	return e, ""
}

// advise guesses what a malformed host was meant to say.
func advise(host string, err error) string {
	if strings.Trim(host, ".*") == "" {
		return `it names no host; write "*" for every host, or "*:443" for every host on a port`
	}
	if strings.Trim(host, ".*0123456789") == "" {
		return "addresses match whole or by network; write " + networkFor(host)
	}
	if address, _, zoned := strings.Cut(host, "%"); zoned {
		return fmt.Sprintf("zones are not compared; write %q", strings.TrimPrefix(address, "["))
	}
	if star := strings.LastIndexByte(host, '*'); star >= 0 || strings.HasPrefix(host, "..") {
		if name, _, err := target.ParseHost(strings.TrimLeft(host[star+1:], ".")); err == nil && name != "" {
			return fmt.Sprintf(`only a leading "." or "*." is a wildcard; write %q`, "."+name)
		}
		return `only a leading "." or "*." is a wildcard, as in ".corp.example"`
	}
	return err.Error()
}

// networkFor spells "10.*" as a CIDR, and "010.0.0.1" without its zeros.
func networkFor(host string) string {
	const example = `a CIDR such as "10.0.0.0/8"`
	parts := strings.Split(strings.TrimRight(host, ".*"), ".")
	var octets [4]byte
	if len(parts) > len(octets) {
		return example
	}
	for i, part := range parts {
		n, err := strconv.ParseUint(part, 10, 8)
		if err != nil {
			return example
		}
		octets[i] = byte(n)
	}
	if len(parts) == len(octets) {
		return strconv.Quote(netip.AddrFrom4(octets).String())
	}
	return strconv.Quote(netip.PrefixFrom(netip.AddrFrom4(octets), 8*len(parts)).String())
}
