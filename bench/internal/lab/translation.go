package lab

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// translation is the data plane's network, as the agent's node sees it.
type translation struct {
	// Ports maps a data-plane port, or one address with its port, to the listener behind it.
	Ports map[string]string
	// Refused refuses connections, and NodeDNS denies the names that the node does not know.
	Refused, NodeDNS string
	// Mute takes connections and says nothing, and Forbidding answers 403. Firewall is a file with a gateway's.
	Mute, Forbidding, Firewall string
	// Report prints each address that the agent is asked for.
	Report bool
}

// The dials that fail in the built-in agent's resolver, which asks NodeDNS.
const (
	unknownTarget = "name." + MissingZone + ".:1"
	silentTarget  = silentName + ".:1"
)

func (l *Lab) translation(extraPorts map[string]string) translation {
	nat := translation{Ports: map[string]string{}, Refused: l.refused, Mute: l.mute.Address, Forbidding: l.forbidding.Address, NodeDNS: l.LocalDNS.Address, Report: !l.Journal.off}
	for port, service := range l.byPort {
		nat.Ports[port] = l.origins[ViaTunnel][service]
	}
	_, directProxy, _ := net.SplitHostPort(l.Proxy.Direct.Address)
	maps.Copy(nat.Ports, map[string]string{
		"53": l.DNS.Address, gatewayPort: l.gateways[GatewayAddress], ProxyPort: l.Proxy.Address, directProxy: l.Proxy.Address,
		ProxyTLSPort: l.Proxy.secure.Address, ProxyAuthPort: l.Proxy.withAuth.Address,
	})
	nat.Ports[l.DNS.Address] = l.DNS.Address // for a sidecar whose gateways translate nothing
	for _, address := range TLSGatewayAddresses {
		nat.Ports[address] = l.gateways[address]
	}
	maps.Copy(nat.Ports, extraPorts)
	return nat
}

// translate never returns an address outside the lab, whatever it is asked.
func (n translation) translate(address string) string {
	host, port, _ := net.SplitHostPort(address)
	addr, err := netip.ParseAddr(host)
	listener := cmp.Or(n.Ports[address], n.Ports[port])
	switch {
	case portTooHigh(address):
		return "127.0.0.1:" + port
	case err != nil && inZone(host, ClusterZone, PublicZone, MgmtZone, MissingZone, "svc", "local", ServiceNamespace):
		return unknownTarget
	case host == SilentAddress:
		return silentTarget
	case listener == "", host == RefusingAddress, err == nil && !addr.IsLoopback():
		return n.Refused
	}
	return listener
}

// portTooHigh holds for a dial that an agent answers with "invalid port"
// before it touches the network. It shows that the agent lives, and has no target.
func portTooHigh(address string) bool {
	port, err := strconv.ParseUint(address[strings.LastIndexByte(address, ':')+1:], 10, 32)
	return err == nil && port > 65535
}
