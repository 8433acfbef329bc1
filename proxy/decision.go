package proxy

import (
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/route"
)

// Route is the way a stream takes.
type Route = route.Route

// The routes.
const (
	// Tunnel goes through Konnectivity to the target.
	Tunnel = route.Tunnel
	// TunnelProxy goes through Konnectivity to the customer's proxy.
	TunnelProxy = route.TunnelProxy
	// ManagementProxy goes through the management cluster's proxy.
	ManagementProxy = route.ManagementProxy
	// Direct goes from this network to the target.
	Direct = route.Direct
	// DirectProxy goes from this network to the customer's proxy. It is what
	// TunnelProxy becomes without a tunnel, and a Rule cannot name it.
	DirectProxy = route.DirectProxy
	// Deny goes nowhere.
	Deny = route.Deny
)

// Class is the kind of protocol that a stream carries.
type Class = route.Class

// The classes. LDAP includes LDAPS and StartTLS.
const (
	HTTP  = route.HTTP
	HTTPS = route.HTTPS
	LDAP  = route.LDAP
	Other = route.Other
)

// Reason names the rule that chose a route.
type Reason = route.Reason

// The reasons, in the order they are tried.
const (
	// ReasonNotAllowed is the lack of a match in Routing.Allow.
	ReasonNotAllowed = route.ReasonNotAllowed
	// ReasonDeniedNetwork is an address in Routing.DenyNetworks.
	ReasonDeniedNetwork = route.ReasonDeniedNetwork
	// ReasonRule is a match in Routing.Rules.
	ReasonRule = route.ReasonRule
	// ReasonCloudAPI is a cloud API's name.
	ReasonCloudAPI = route.ReasonCloudAPI
	// ReasonManagementNoProxy is a cloud API's name that the management NO_PROXY lists.
	ReasonManagementNoProxy = route.ReasonManagementNoProxy
	// ReasonClass is a class that never uses the customer's proxy.
	ReasonClass = route.ReasonClass
	// ReasonProxyUnset is the lack of a customer's proxy for the class.
	ReasonProxyUnset = route.ReasonProxyUnset
	// ReasonNoProxy is a match in the customer's NO_PROXY.
	ReasonNoProxy = route.ReasonNoProxy
	// ReasonDefault is none of the above.
	ReasonDefault = route.ReasonDefault
	// ReasonDirectDeny is an address in Routing.DirectDeny, where one of those gave the route [Direct].
	ReasonDirectDeny = route.ReasonDirectDeny
)

// Resolver is who turns a target's name into an address.
type Resolver = route.Resolver

// The resolvers.
const (
	// ByNobody is for an address, or a denied target.
	ByNobody = route.ByNobody
	// ByDataPlane is the data plane's DNS, asked through the tunnel.
	ByDataPlane = route.ByDataPlane
	// ByAgent is the DNS of the Konnectivity agent's node.
	ByAgent = route.ByAgent
	// ByLocalDNS is this process's own DNS.
	ByLocalDNS = route.ByLocalDNS
	// ByProxy is the upstream proxy, which gets the name.
	ByProxy = route.ByProxy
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
	// Provisional is set if the name's addresses may yet change the route: NO_PROXY may
	// match them, or a cloud's name may be a customer's with a private address.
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
	return d.export(d.core().Policy().Decide(to, class)), nil
}

// DecideConnect is Decide for the "host:port" of a CONNECT to a [Server].
func (d *Dialer) DecideConnect(address string) (Decision, error) {
	to, err := target.Parse(address)
	if err != nil {
		return Decision{}, &Error{HopClient, BadRequest, err}
	}
	p := d.core().Policy()
	return d.export(p.Decide(to, p.Classify(to.Port, true))), nil
}

func (d *Dialer) export(from route.Decision) Decision {
	by, service := d.core().Names().Plan(from.Target.Host)
	by = from.Resolver(by)
	decision := Decision{
		Host: from.Target.Host, Port: from.Target.Port, Class: from.Class, Route: from.Route, Reason: from.Reason,
		Match: from.Match, Resolver: by, Service: service && from.Route == route.Tunnel && by != route.ByNobody, Provisional: from.Provisional || from.Ownable,
		Gateway: from.Gateway,
	}
	if from.Proxy != nil {
		decision.Proxy = from.Proxy.Shown
	}
	return decision
}
