package lab

import (
	"io"
	"net"
	"net/http"
	"os"
	"slices"
)

// Firewall is what befalls all that one gateway dials.
type Firewall string

// The firewalls.
const (
	Open   Firewall = ""
	Drop   Firewall = "drop"
	Reject Firewall = "reject"
	// Forbid is the customer's proxy, which answers that gateway 403.
	Forbid Firewall = "forbid"
	// SmallMTU lets a connection to a TLS port be made, and loses its answer.
	SmallMTU Firewall = "mtu"
)

// SetFirewall puts one before the lab's own gateway of that name, also before a later one.
func (l *Lab) SetFirewall(gateway string, f Firewall) error {
	path := l.firewallFile(gateway)
	if err := os.WriteFile(path+".next", []byte(f), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".next", path)
}

func (l *Lab) firewallFile(gateway string) string { return l.Path("firewall-" + gateway) }

func (l *Lab) startFirewalls() (err error) {
	l.mute, err = l.listen("", eachConn(func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }))
	if err != nil {
		return err
	}
	l.forbidding, err = l.listen("", eachRequest(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	return err
}

// translateForGateway is translate behind that gateway's firewall.
func (n translation) translateForGateway(address string) string {
	rule, _ := os.ReadFile(n.Firewall) // there is none until it is set
	_, port, _ := net.SplitHostPort(address)
	isTLS := slices.Contains(servicePorts[HTTPS], port) || slices.Contains(servicePorts[LDAPS], port)
	switch {
	case Firewall(rule) == Drop:
		return silentTarget
	case Firewall(rule) == Reject:
		return n.Refused
	case Firewall(rule) == Forbid && port == ProxyPort:
		return n.Forbidding
	case Firewall(rule) == SmallMTU && isTLS:
		return n.Mute
	}
	return n.translate(address)
}
