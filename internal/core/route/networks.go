package route

import (
	"fmt"
	"net/netip"
	"slices"
)

// Networks is a list of networks that no spelling of an address gets round.
type Networks []netip.Prefix

var (
	// These carry an IPv4 address in their last four bytes: NAT64 (RFC 6052), and the IPv4-compatible form.
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
	compatible = netip.MustParsePrefix("::/96")
)

// NewNetworks reads an IPv4-mapped network as the IPv4 one.
func NewNetworks(prefixes []netip.Prefix) (Networks, error) {
	networks := slices.Clone(prefixes)
	for i, network := range networks {
		if !network.IsValid() {
			return nil, fmt.Errorf("network %d is not valid", i+1)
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
	reached := addr
	switch bytes := addr.As16(); {
	case addr == netip.IPv4Unspecified():
		reached = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case addr == netip.IPv6Unspecified():
		reached = netip.IPv6Loopback()
	case nat64.Contains(addr), compatible.Contains(addr) && !addr.IsLoopback():
		reached = netip.AddrFrom4([4]byte(bytes[12:]))
	}
	for _, network := range n {
		// Go dials 0.0.0.0 when :: fails.
		if network.Contains(addr) || network.Contains(reached) || addr == netip.IPv6Unspecified() && network.Contains(netip.AddrFrom4([4]byte{127, 0, 0, 1})) {
			return network, true
		}
	}
	return netip.Prefix{}, false
}
