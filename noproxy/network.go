package noproxy

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/kegress/kegress/internal/base/target"
)

// parseNetwork reads "address/length" or "address/netmask".
func parseNetwork(text string) (_ netip.Prefix, problem string) {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
		}
		return prefix.Masked(), ""
	}
	hostport, rest, _ := strings.Cut(text, "/")
	host, port := target.Split(hostport)
	length, latePort := target.Split(rest)
	name, addr, err := target.ParseHost(host)
	switch {
	case name != "":
		return netip.Prefix{}, fmt.Sprintf("paths are not compared; write %q", hostport)
	case err != nil:
		return netip.Prefix{}, `write a network in full, as in "10.0.0.0/8"`
	case port != "" || latePort != "":
		return netip.Prefix{}, fmt.Sprintf("a network cannot have a port; write %q", addr.String()+"/"+length)
	case strings.ContainsAny(length, ".:"):
		return applyNetmask(addr, length)
	}
	if bits, err := strconv.Atoi(length); err == nil && netip.PrefixFrom(addr, bits).IsValid() {
		return netip.PrefixFrom(addr, bits).Masked(), ""
	}
	return netip.Prefix{}, fmt.Sprintf("the prefix length must be from 0 to %d, as in \"%s/%[1]d\"", addr.BitLen(), addr)
}

func applyNetmask(addr netip.Addr, text string) (_ netip.Prefix, problem string) {
	mask, _ := netip.ParseAddr(text)
	ones, size := net.IPMask(mask.AsSlice()).Size()
	switch {
	case size != addr.BitLen():
		return netip.Prefix{}, `a netmask is ones, then zeros, in the address's family, as in "10.0.0.0/255.0.0.0"`
	case ones == 0 && !addr.IsUnspecified():
		// In a router's access list, a mask of zeros means this one address.
		return netip.Prefix{}, fmt.Sprintf(`a netmask of zeros is ambiguous; write "%s" for one address, or "%s/0" for all`, addr, mask)
	}
	return netip.PrefixFrom(addr, ones).Masked(), ""
}

// isPrefixLength tells the network http://198.51.100.0/24 from a URL with a path.
func isPrefixLength(hostport, path string) bool {
	host, _ := target.Split(hostport)
	_, addr, _ := target.ParseHost(host)
	if !addr.IsValid() {
		return false
	}
	length, _ := target.Split(path)
	if _, err := netip.ParseAddr(length); err == nil {
		return true
	}
	bits, err := strconv.ParseUint(length, 10, 8)
	if err != nil || bits > 128 {
		return false
	}
	// http://198.51.100.7/1 is a page, not half of the internet.
	return bits >= 8 || netip.PrefixFrom(addr, int(bits)).Masked().Addr() == addr
}

// isRange reports whether host is meant as a range of addresses, well formed
// or not. "10.0.0.1-db.example" and "10-0-0-1" are names.
func isRange(host string) bool {
	first, last, ok := strings.Cut(host, "-")
	if !ok {
		return false
	}
	if _, addr, _ := target.ParseHost(first); addr.Is6() || addr.Is4() && strings.Contains(last, ":") {
		return true
	}
	return strings.Trim(host, "0123456789.-") == "" && strings.Count(strings.Trim(host, "."), ".") >= 3
}

// parseRange reads "first-last", where last may be just the final octet or group.
func parseRange(text string) (_ []netip.Prefix, problem string) {
	from, to, _ := strings.Cut(text, "-")
	_, first, _ := target.ParseHost(from)
	if first.IsValid() && to != "" && !strings.ContainsAny(to, ".:") {
		full := first.StringExpanded()
		to = full[:strings.LastIndexAny(full, ".:")+1] + to
	}
	_, last, _ := target.ParseHost(to)
	switch {
	case !first.IsValid() || !last.IsValid():
		return nil, `write a range as "192.168.1.1-254" or "192.168.1.1-192.168.3.254"`
	case first.Is4() != last.Is4():
		return nil, "the ends of a range must be of the same family"
	case last.Less(first):
		return nil, fmt.Sprintf(`the range runs backwards; write "%s-%s"`, last, first)
	}
	return cover(nil, netip.PrefixFrom(first, 0).Masked(), first, last), ""
}

// cover appends the fewest networks that hold the part of a range inside
// network. As networks, a range costs a match no more than a CIDR does.
func cover(networks []netip.Prefix, network netip.Prefix, first, last netip.Addr) []netip.Prefix {
	low, high := network.Addr(), lastAddr(network)
	switch {
	case high.Less(first) || last.Less(low):
		return networks
	case !low.Less(first) && !last.Less(high):
		return append(networks, network)
	}
	networks = cover(networks, netip.PrefixFrom(low, network.Bits()+1), first, last)
	return cover(networks, netip.PrefixFrom(high, network.Bits()+1).Masked(), first, last)
}

func lastAddr(network netip.Prefix) netip.Addr {
	bytes := network.Addr().AsSlice()
	for i, mask := range net.CIDRMask(network.Bits(), network.Addr().BitLen()) {
		bytes[i] |= ^mask
	}
	addr, _ := netip.AddrFromSlice(bytes)
	return addr
}
