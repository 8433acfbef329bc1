// Package route is the routing table: it turns a target and its class into a
// [Decision]. It does no I/O. Package proxy exports the same values.
package route

import (
	"errors"
	"net/url"
	"strings"

	"github.com/kegress/kegress/internal/base/target"
)

// Route is the way a stream takes.
type Route string

// The routes.
const (
	Tunnel          Route = "tunnel"
	TunnelProxy     Route = "tunnel-proxy"
	ManagementProxy Route = "mgmt-proxy"
	Direct          Route = "direct"
	DirectProxy     Route = "direct-proxy"
	Deny            Route = "deny"
)

// Class is the kind of protocol that a stream carries.
type Class string

// The classes.
const (
	HTTP  Class = "http"
	HTTPS Class = "https"
	LDAP  Class = "ldap"
	Other Class = "other"
)

// Reason names the rule that chose a route.
type Reason string

// The reasons.
const (
	ReasonNotAllowed        Reason = "allow"
	ReasonDeniedNetwork     Reason = "deny-networks"
	ReasonRule              Reason = "rule"
	ReasonCloudAPI          Reason = "cloud-api"
	ReasonManagementNoProxy Reason = "mgmt-no-proxy"
	ReasonClass             Reason = "class"
	ReasonProxyUnset        Reason = "proxy-unset"
	ReasonNoProxy           Reason = "no-proxy"
	ReasonDefault           Reason = "default"
	ReasonDirectDeny        Reason = "direct-deny"
)

// Resolver is who turns a target's name into an address.
type Resolver string

// The resolvers.
const (
	ByNobody    Resolver = "nobody"
	ByDataPlane Resolver = "data-plane-dns"
	ByAgent     Resolver = "agent"
	ByLocalDNS  Resolver = "local-dns"
	ByProxy     Resolver = "proxy"
)

// Way is the part of a decision that names its path. A table has few of them.
type Way struct {
	Route Route
	// Proxy is the proxy on the route, if there is one.
	Proxy *Proxy
	// NoProxyOnly keeps to those of a name's addresses that NO_PROXY lists.
	NoProxyOnly bool
	// Fallback is set if the route stands in for the tunnel.
	Fallback bool
	// Ownable is set for a cloud's name that a customer can own. Like a fallback, it must not lead to a private address here.
	Ownable bool
	// Confined is set if its class has no fallback.
	Confined bool
	// Gateway is set if a route through the tunnel uses the gateway while that works.
	Gateway bool
}

// UsesTunnel reports whether w goes through Konnectivity.
func (w Way) UsesTunnel() bool { return w.Route == Tunnel || w.Route == TunnelProxy }

// WithoutTunnel returns w as it leaves from this network.
func (w Way) WithoutTunnel() Way {
	switch w.Route {
	case Tunnel:
		return Way{Route: Direct}
	case TunnelProxy:
		return Way{Route: DirectProxy, Proxy: w.Proxy}
	}
	return w
}

// AsFallback returns what w becomes while the tunnel is down.
func (w Way) AsFallback() Way {
	w = w.WithoutTunnel()
	w.Fallback = true
	return w
}

// Decision is where a target's streams go, and why.
type Decision struct {
	Target target.Target
	Class  Class
	Way
	Reason Reason
	// Match is the pattern or NO_PROXY entry behind Reason, if there is one.
	Match string
	// Provisional is set if NO_PROXY may yet match the name's addresses.
	Provisional bool
}

// PerRequest reports that requests go to a proxy one by one, because proxies
// refuse CONNECT to port 80.
func (d Decision) PerRequest() bool { return d.Class == HTTP && d.Proxy != nil }

// Denial says why the route is [Deny].
func (d Decision) Denial() error {
	switch d.Reason {
	case ReasonNotAllowed:
		return errors.New("it is not among the allowed targets")
	case ReasonDirectDeny:
		return errors.New(d.Target.String() + " must not be dialled from this network")
	case ReasonDeniedNetwork:
		return errors.New("it is in the denied network " + d.Match)
	}
	return errors.New("by the rule for " + d.Match)
}

// Resolver says who resolves the target. tunnel is who does for the route [Tunnel].
func (d Decision) Resolver(tunnel Resolver) Resolver {
	switch {
	case d.Target.Addr.IsValid() || d.Route == Deny:
		return ByNobody
	case d.Proxy != nil:
		return ByProxy
	case d.Route == Direct:
		return ByLocalDNS
	}
	return tunnel
}

// ParseURL reads a target, and its class if a scheme tells it, from a URL or "host:port".
func ParseURL(raw string) (target.Target, Class, error) {
	if !strings.Contains(raw, "://") {
		t, err := target.Parse(raw)
		return t, "", err
	}
	u, err := url.Parse(raw)
	if err != nil {
		return target.Target{}, "", errors.New("the URL is malformed") // err would quote its password
	}
	return TargetOf(u)
}

// TargetOf returns the target and the class of a URL.
func TargetOf(u *url.URL) (target.Target, Class, error) {
	class, port := Other, uint16(0)
	switch strings.ToLower(u.Scheme) {
	case "http", "ws":
		class, port = HTTP, 80
	case "https", "wss":
		class, port = HTTPS, 443
	case "ldap":
		class, port = LDAP, 389
	case "ldaps":
		class, port = LDAP, 636
	}
	t, err := target.ParseDefault(u.Host, port)
	return t, class, err
}
