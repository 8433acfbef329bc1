package route

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/kegress/kegress/internal/base/target"
)

// Networks is a list of networks that no spelling of an address gets round.
type Networks []netip.Prefix

var (
	// These carry an IPv4 address in their last four bytes: NAT64 (RFC 6052), and the IPv4-compatible form.
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
	compatible = netip.MustParsePrefix("::/96")
	// sixToFour has one in the four bytes after its prefix (RFC 3056).
	sixToFour = netip.MustParsePrefix("2002::/16")
	// private is what no public service has, and so may be in use in this network.
	private = networks("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "169.254.0.0/16", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4",
		"fc00::/7", "fe80::/10", "fec0::/10", "64:ff9b:1::/48", "2001::/32")
)

func networks(texts ...string) (all Networks) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

// NewNetworks reads an IPv4-mapped network as the IPv4 one.
func NewNetworks(what string, prefixes []netip.Prefix) (Networks, error) {
	networks := slices.Clone(prefixes)
	for i, network := range networks {
		if !network.IsValid() {
			return nil, fmt.Errorf("%s: network %d is not valid", what, i+1)
		}
		if network.Addr().Is4In6() && network.Bits() >= 96 {
			networks[i] = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-96)
		}
	}
	return networks, nil
}

// Match returns the network that holds addr, or the address that a dial to addr would reach.
func (n Networks) Match(addr netip.Addr) (netip.Prefix, bool) {
	addr = addr.Unmap().WithZone("")
	for _, network := range n {
		if network.Contains(addr) || leadsInto(network, addr) {
			return network, true
		}
	}
	return netip.Prefix{}, false
}

// MatchTarget is Match for what shows without a lookup: an address, or localhost.
func (n Networks) MatchTarget(t target.Target) (netip.Prefix, bool) {
	if _, denied := n.Match(netip.IPv6Loopback()); denied && t.Host == "localhost" {
		return n.Match(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	}
	return n.Match(t.Addr)
}

// leadsInto reports whether addr stands for another address, in network.
func leadsInto(network netip.Prefix, addr netip.Addr) bool {
	switch bytes := addr.As16(); {
	case addr == netip.IPv4Unspecified():
		return network.Contains(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	case addr == netip.IPv6Unspecified():
		// Go dials 0.0.0.0 when :: fails.
		return network.Contains(netip.IPv6Loopback()) || network.Contains(netip.IPv4Unspecified()) || leadsInto(network, netip.IPv4Unspecified())
	case nat64.Contains(addr), compatible.Contains(addr) && !addr.IsLoopback():
		return network.Contains(netip.AddrFrom4([4]byte(bytes[12:])))
	case sixToFour.Contains(addr):
		return network.Contains(netip.AddrFrom4([4]byte(bytes[2:])))
	}
	return false
}
