// Package target turns the host and port that a client names into one
// canonical form, so that routing, DNS and the wire all see the same thing.
//
// Errors never quote the input: a client may have put credentials in it.
package target

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

const (
	maxName  = 253
	maxLabel = 63
)

// Target is a canonical host and port.
type Target struct {
	// Host is a lower-case ASCII name without a trailing dot, or Addr as text.
	Host string
	// Addr is valid if the host is an address literal.
	Addr netip.Addr
	Port uint16
}

// String returns "host:port", with brackets round an IPv6 address.
func (t Target) String() string {
	return net.JoinHostPort(t.Host, strconv.Itoa(int(t.Port)))
}

// Parse reads "host:port".
func Parse(hostport string) (Target, error) { return ParseDefault(hostport, 0) }

// ParseDefault reads "host" or "host:port". A defaultPort of 0 requires the port.
func ParseDefault(hostport string, defaultPort uint16) (Target, error) {
	host, port := Split(hostport)
	if port == "" {
		if defaultPort == 0 {
			return Target{}, errors.New("the port is missing: write host:port, or [address]:port for IPv6")
		}
		return New(host, defaultPort)
	}
	n, err := ParsePort(port)
	if err != nil {
		return Target{}, err
	}
	return New(host, n)
}

// Split cuts an optional port off. A bare IPv6 address has none.
func Split(hostport string) (host, port string) {
	i := strings.LastIndexByte(hostport, ':')
	if i < 0 || strings.Contains(hostport[:i], ":") && !strings.HasSuffix(hostport[:i], "]") {
		return hostport, ""
	}
	return hostport[:i], hostport[i+1:]
}

// ParsePort reads a decimal port.
func ParsePort(s string) (uint16, error) {
	n, err := strconv.ParseUint(s, 10, 16)
	if err != nil || n == 0 {
		return 0, errPort
	}
	return uint16(n), nil
}

var errPort = errors.New("the port must be a number from 1 to 65535")

// New canonicalises host and pairs it with port.
func New(host string, port uint16) (Target, error) {
	if port == 0 {
		return Target{}, errPort
	}
	name, addr, err := ParseHost(host)
	if err != nil {
		return Target{}, err
	}
	if addr.IsValid() {
		name = addr.String()
	}
	return Target{Host: name, Addr: addr, Port: port}, nil
}

// Unlike idna.Lookup this allows "_" and "--", which real host names have.
var idnaProfile = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false), idna.BidiRule())

// ParseHost returns either a canonical name or an address. It does not
// allocate for input that is canonical already.
func ParseHost(host string) (string, netip.Addr, error) {
	if strings.ContainsAny(host, ":[]") {
		addr, err := parseIPv6(host)
		return "", addr, err
	}
	if strings.ContainsFunc(host, func(r rune) bool { return r >= utf8.RuneSelf }) {
		if len(host) > 4*maxName || !utf8.ValidString(host) {
			return "", netip.Addr{}, errors.New("the name is too long or not UTF-8")
		}
		ascii, err := idnaProfile.ToASCII(host)
		if err != nil {
			return "", netip.Addr{}, errors.New("the name is not a valid international domain name")
		}
		host = ascii
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if err := checkName(host); err != nil {
		return "", netip.Addr{}, err
	}
	if !endsInNumber(host) {
		return host, netip.Addr{}, nil
	}
	addr, err := netip.ParseAddr(host)
	if err != nil {
		// Resolvers disagree on 0x7f.1 and 010.0.0.1, so a rule could be dodged.
		return "", netip.Addr{}, errors.New("an IPv4 address must be four decimal numbers without leading zeros")
	}
	return "", addr, nil
}

func parseIPv6(host string) (netip.Addr, error) {
	if len(host) > 2 && host[0] == '[' && host[len(host)-1] == ']' {
		host = host[1 : len(host)-1]
	}
	addr, err := netip.ParseAddr(host)
	switch {
	case err != nil || !addr.Is6():
		return netip.Addr{}, errors.New("colons and brackets belong to IPv6 addresses only")
	case addr.Zone() != "":
		return netip.Addr{}, errors.New("an IPv6 zone means nothing in another network")
	}
	return addr.Unmap(), nil
}

func checkName(name string) error {
	switch {
	case name == "":
		return errors.New("the host is empty")
	case len(name) > maxName:
		return fmt.Errorf("the name is longer than %d bytes", maxName)
	}
	for label := range strings.SplitSeq(name, ".") {
		switch {
		case label == "":
			return errors.New("the name has an empty label")
		case len(label) > maxLabel:
			return fmt.Errorf("the name has a label longer than %d bytes", maxLabel)
		}
		for _, c := range label {
			if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' {
				return fmt.Errorf("a name cannot contain %q", c)
			}
		}
	}
	return nil
}

func endsInNumber(name string) bool {
	last := name[strings.LastIndexByte(name, '.')+1:]
	if hex, ok := strings.CutPrefix(last, "0x"); ok {
		return strings.Trim(hex, "0123456789abcdef") == ""
	}
	return strings.Trim(last, "0123456789") == ""
}

// CheckNetwork refuses a dialer's network unless it is TCP.
func CheckNetwork(network string) error {
	if network != "tcp" && network != "tcp4" && network != "tcp6" {
		return net.UnknownNetworkError(network)
	}
	return nil
}
