package proxy

import (
	"errors"
	"net/netip"
	"net/url"
	"strings"

	"github.com/kegress/kegress/internal/base/target"
)

// Route is the way a stream takes.
type Route string

// The routes.
const (
	// Tunnel goes through Konnectivity to the target.
	Tunnel Route = "tunnel"
	// TunnelProxy goes through Konnectivity to the customer's proxy.
	TunnelProxy Route = "tunnel-proxy"
	// ManagementProxy goes through the management cluster's proxy.
	ManagementProxy Route = "mgmt-proxy"
	// Direct goes from this network to the target.
	Direct Route = "direct"
	// DirectProxy goes from this network to the customer's proxy. It is what
	// TunnelProxy becomes without a tunnel, and a Rule cannot name it.
	DirectProxy Route = "direct-proxy"
	// Deny goes nowhere.
	Deny Route = "deny"
)

// Class is the kind of protocol that a stream carries.
type Class string

// The classes. LDAP includes LDAPS and StartTLS.
const (
	HTTP  Class = "http"
	HTTPS Class = "https"
	LDAP  Class = "ldap"
	Other Class = "other"
)

// Reason names the rule that chose a route.
type Reason string

// The reasons, in the order they are tried.
const (
	// ReasonRule is a match in [Routing.Rules].
	ReasonRule Reason = "rule"
	// ReasonCloudAPI is a cloud API's name.
	ReasonCloudAPI Reason = "cloud-api"
	// ReasonManagementNoProxy is a cloud API's name that the management NO_PROXY lists.
	ReasonManagementNoProxy Reason = "mgmt-no-proxy"
	// ReasonClass is a class that never uses the customer's proxy.
	ReasonClass Reason = "class"
	// ReasonProxyUnset is the lack of a customer's proxy for the class.
	ReasonProxyUnset Reason = "proxy-unset"
	// ReasonNoProxy is a match in the customer's NO_PROXY.
	ReasonNoProxy Reason = "no-proxy"
	// ReasonDefault is none of the above.
	ReasonDefault Reason = "default"
)

// Resolver is who turns a target's name into an address.
type Resolver string

// The resolvers.
const (
	// ByNobody is for an address, or a denied target.
	ByNobody Resolver = "nobody"
	// ByDataPlane is the data plane's DNS, asked through the tunnel.
	ByDataPlane Resolver = "data-plane-dns"
	// ByAgent is the DNS of the Konnectivity agent's node.
	ByAgent Resolver = "agent"
	// ByLocalDNS is this process's own DNS.
	ByLocalDNS Resolver = "local-dns"
	// ByProxy is the upstream proxy, which gets the name.
	ByProxy Resolver = "proxy"
)

// Decision is where a target's streams go, and why.
type Decision struct {
	// Host is in canonical form.
	Host   string
	Port   uint16
	Class  Class
	Route  Route
	Reason Reason
	// Match is the pattern or NO_PROXY entry behind Reason, if there is one.
	Match string
	// Proxy is the URL of the proxy on the route, without credentials, if there is one.
	Proxy    string
	Resolver Resolver
	// Service is set if the data plane's Services are asked before Resolver.
	Service bool
	// Provisional is set if NO_PROXY may yet match the name's addresses.
	Provisional bool

	addr     netip.Addr
	upstream *upstream
	// pinned, if set, are the only addresses to dial.
	pinned   []netip.Addr
	fallback bool
}

func (d Decision) target() target.Target {
	return target.Target{Host: d.Host, Addr: d.addr, Port: d.Port}
}

// forwardsPlain reports that requests go to a proxy one by one, because
// proxies refuse CONNECT to port 80.
func (d Decision) forwardsPlain() bool { return d.Class == HTTP && d.upstream != nil }

// withoutProxy returns d on a route that has none.
func (d Decision) withoutProxy(route Route, by Resolver) Decision {
	d.Route, d.upstream, d.Proxy, d.Provisional, d.Resolver = route, nil, "", false, by
	if d.addr.IsValid() {
		d.Resolver = ByNobody
	}
	return d
}

// withoutTunnel returns d as it leaves from this network.
func (d Decision) withoutTunnel() Decision {
	switch d.Route {
	case Tunnel:
		d = d.withoutProxy(Direct, ByLocalDNS)
		d.Service = false
	case TunnelProxy:
		d.Route = DirectProxy
	}
	return d
}

// parseURL reads a target, and its class if a scheme tells it, from a URL or "host:port".
func parseURL(raw string) (target.Target, Class, error) {
	if !strings.Contains(raw, "://") {
		t, err := target.Parse(raw)
		return t, "", err
	}
	u, err := url.Parse(raw)
	if err != nil {
		return target.Target{}, "", errors.New("the URL is malformed") // err would quote its password
	}
	return targetOf(u)
}

func targetOf(u *url.URL) (target.Target, Class, error) {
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
