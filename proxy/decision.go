package proxy

import (
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/route"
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
	// ReasonNotAllowed is the lack of a match in [Routing.Allow].
	ReasonNotAllowed Reason = "allow"
	// ReasonDeniedNetwork is an address in [Routing.DenyNetworks].
	ReasonDeniedNetwork Reason = "deny-networks"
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
	// ReasonDirectDeny is an address in [Routing.DirectDeny], where one of those gave the route [Direct].
	ReasonDirectDeny Reason = "direct-deny"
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
	// Gateway is set if the gateway carries it, while that works and unless an address is excluded.
	Gateway bool

	_ [0]func() // not comparable, so that fields can be added
}

// Decide returns the decision for a URL, or for a "host:port" as a SOCKS5 client
// or DialContext would ask for it. It does no I/O.
func (d *Dialer) Decide(rawURL string) (Decision, error) {
	to, class, err := route.ParseURL(rawURL)
	if err != nil {
		return Decision{}, &Error{HopClient, BadRequest, err}
	}
	return d.export(d.policy.Load().Decide(to, class)), nil
}

// DecideConnect is Decide for the "host:port" of a CONNECT to a [Server].
func (d *Dialer) DecideConnect(address string) (Decision, error) {
	to, err := target.Parse(address)
	if err != nil {
		return Decision{}, &Error{HopClient, BadRequest, err}
	}
	p := d.policy.Load()
	return d.export(p.Decide(to, p.Classify(to.Port, true))), nil
}

func (d *Dialer) export(from route.Decision) Decision {
	by, service := d.names.Plan(from.Target.Host)
	by = from.Resolver(by)
	decision := Decision{
		Host: from.Target.Host, Port: from.Target.Port, Class: Class(from.Class), Route: Route(from.Route), Reason: Reason(from.Reason),
		Match: from.Match, Resolver: Resolver(by), Service: service && from.Route == route.Tunnel && by != route.ByNobody, Provisional: from.Provisional,
		Gateway: from.Gateway,
	}
	if from.Proxy != nil {
		decision.Proxy = from.Proxy.Shown
	}
	return decision
}
