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

// entry is a network if prefix is valid, else a domain and its children.
type entry struct {
	prefix netip.Prefix
	name   string
	apex   bool // name itself matches too
	port   uint16
}

// withoutCredentials keeps a pasted URL's password out of logs and warnings.
func withoutCredentials(text string) string {
	at := strings.LastIndexByte(text, '@')
	if at < 0 {
		return text
	}
	if scheme, _, ok := strings.Cut(text[:at], "://"); ok {
		return scheme + "://" + text[at+1:]
	}
	return text[at+1:]
}

func parseEntry(text string) (e entry, problem string) {
	if _, rest, isURL := strings.Cut(text, "://"); isURL {
		text, _, _ = strings.Cut(rest, "/")
	}
	text = strings.TrimSuffix(text, "/")
	if strings.Contains(text, "/") {
		return parseNetwork(text)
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
		e.prefix = netip.PrefixFrom(addr, addr.BitLen())
	}
	e.name, e.apex = name, !dotted
	return e, ""
}

func parseNetwork(text string) (entry, string) {
	prefix, err := netip.ParsePrefix(text)
	if err == nil {
		if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
		}
		return entry{prefix: prefix.Masked()}, ""
	}
	host, rest, _ := strings.Cut(text, "/")
	name, addr, err := target.ParseHost(host)
	if name != "" {
		return entry{}, fmt.Sprintf("paths are not compared; write %q", host)
	}
	if err != nil {
		return entry{}, `write a network in full, as in "10.0.0.0/8"`
	}
	if bits, _, hasPort := strings.Cut(rest, ":"); hasPort {
		return entry{}, fmt.Sprintf("a network cannot have a port; write %q", host+"/"+bits)
	}
	if bits, err := strconv.Atoi(rest); err == nil && netip.PrefixFrom(addr, bits).IsValid() {
		return entry{prefix: netip.PrefixFrom(addr, bits).Masked()}, ""
	}
	return entry{}, fmt.Sprintf("the prefix length must be from 0 to %d, as in \"%s/%[1]d\"", addr.BitLen(), addr)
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
