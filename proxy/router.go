package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/noproxy"
)

// router makes decisions. It does no I/O and never changes.
type router struct {
	Routing
	customer, management proxyPair
	rules                []parsedRule
	cloud                cloudList
	classes              map[uint16]Class
	noTunnel             bool
	// tunnelResolver says who resolves a name bound for the tunnel, and whether Services come first.
	tunnelResolver func(host string) (Resolver, bool)
	warnings       []string
}

type parsedRule struct {
	patterns *noproxy.List
	route    Route
}

func newRouter(config Config, noTunnel bool, tunnelResolver func(string) (Resolver, bool)) (*router, error) {
	defaults := Defaults().Routing
	r := &router{Routing: config.Routing, noTunnel: noTunnel, tunnelResolver: tunnelResolver}
	r.DirectDeny = orDefault(r.DirectDeny, defaults.DirectDeny)
	var err error
	if r.customer, err = parseProxies(config.CustomerProxy, HopCustomerProxy); err != nil {
		return nil, err
	}
	if r.management, err = parseProxies(config.ManagementProxy, HopManagementProxy); err != nil {
		return nil, err
	}
	r.warnings = slices.Concat(r.customer.warnings, r.management.warnings)
	if r.cloud, err = newCloudList(orDefault(r.CloudAPIHosts, defaults.CloudAPIHosts), orDefault(r.CloudAPIExclude, defaults.CloudAPIExclude)); err != nil {
		return nil, err
	}
	for i, rule := range r.Rules {
		parsed, err := r.parseRule(rule)
		if err != nil {
			return nil, fmt.Errorf("rule %d: %w", i+1, err)
		}
		r.rules = append(r.rules, parsed)
	}
	r.classes = map[uint16]Class{}
	// Later lists win, so that a port in two is never proxied as HTTP by mistake.
	r.list(HTTP, orDefault(r.HTTPPorts, defaults.HTTPPorts))
	r.list(HTTPS, orDefault(r.HTTPSPorts, defaults.HTTPSPorts))
	r.list(LDAP, orDefault(r.LDAPPorts, defaults.LDAPPorts))
	return r, nil
}

func (r *router) list(class Class, ports []uint16) {
	for _, port := range ports {
		r.classes[port] = class
	}
}

// parseRule is stricter than NO_PROXY: a deny rule that never matches is no small matter.
func (r *router) parseRule(rule Rule) (parsedRule, error) {
	patterns, warnings := noproxy.ParsePatterns(rule.Pattern)
	switch {
	case rule.Pattern == "":
		return parsedRule{}, errors.New("it has no pattern")
	case len(warnings) > 0:
		return parsedRule{}, errors.New(warnings[0].String())
	case !slices.Contains([]Route{Tunnel, TunnelProxy, ManagementProxy, Direct, Deny}, rule.Route):
		return parsedRule{}, fmt.Errorf("the route %q is not one of tunnel, tunnel-proxy, mgmt-proxy, direct and deny", rule.Route)
	case rule.Route == TunnelProxy && r.customer.either(HTTPS) == nil:
		return parsedRule{}, errors.New("its route is tunnel-proxy, but no customer proxy is set")
	}
	return parsedRule{patterns, rule.Route}, nil
}

// classify tells a class from a port, and whether a list names that port.
func (r *router) classify(port uint16, f front) (class Class, listed bool) {
	class, listed = r.classes[port]
	if f == frontConnect && class != LDAP {
		return HTTPS, listed
	}
	return cmp.Or(class, Other), listed
}

// classMatters reports whether it is worth looking at a stream's first bytes.
func (r *router) classMatters(t target.Target) bool {
	plain, secure, other := r.decide(t, HTTP), r.decide(t, HTTPS), r.decide(t, Other)
	return plain.upstream != nil || secure.upstream != other.upstream
}

func (r *router) decide(t target.Target, class Class) Decision {
	d := Decision{Host: t.Host, addr: t.Addr, Port: t.Port, Class: class}
	d.Route, d.Reason, d.Match = r.choose(t, class)
	switch d.Route {
	case TunnelProxy:
		d.upstream = r.customer.either(class)
		d.Provisional = r.NoProxyMatchResolved && d.Reason == ReasonDefault && !t.Addr.IsValid()
	case ManagementProxy:
		if d.upstream = r.management.either(class); d.upstream == nil {
			d.Route = Direct
		}
	}
	switch {
	case t.Addr.IsValid() || d.Route == Deny:
		d.Resolver = ByNobody
	case d.upstream != nil:
		d.Resolver = ByProxy
	case d.Route == Direct:
		d.Resolver = ByLocalDNS
	default:
		d.Resolver, d.Service = r.tunnelResolver(t.Host)
	}
	if d.upstream != nil {
		d.Proxy = d.upstream.shown
	}
	if r.noTunnel {
		return d.withoutTunnel()
	}
	return d
}

// choose is the routing table: the first match wins.
func (r *router) choose(t target.Target, class Class) (Route, Reason, string) {
	for _, rule := range r.rules {
		if entry, ok := rule.patterns.Match(t.Host, t.Port); ok {
			return rule.route, ReasonRule, entry
		}
	}
	if r.CloudAPIsDirect && !r.customer.isHost(t.Host) {
		if entry, ok := r.cloud.match(t); ok {
			if r.management.exact(class) == nil {
				return Direct, ReasonCloudAPI, entry
			}
			if bypass, ok := r.management.noProxy.Match(t.Host, t.Port); ok {
				return Direct, ReasonManagementNoProxy, bypass
			}
			return ManagementProxy, ReasonCloudAPI, entry
		}
	}
	if class == LDAP || class == Other {
		return Tunnel, ReasonClass, ""
	}
	if r.customer.exact(class) == nil {
		return Tunnel, ReasonProxyUnset, ""
	}
	if entry, ok := r.customer.noProxy.Match(t.Host, t.Port); ok {
		return Tunnel, ReasonNoProxy, entry
	}
	return TunnelProxy, ReasonDefault, ""
}

// settle finishes a provisional decision with the addresses that by found.
func (r *router) settle(d Decision, addrs []netip.Addr, by Resolver) Decision {
	d.Provisional = false
	for _, addr := range addrs {
		if entry, ok := r.customer.noProxy.MatchAddr(addr, d.Port); ok {
			d.pinned, d.Reason, d.Match = append(d.pinned, addr), ReasonNoProxy, entry
		}
	}
	switch {
	case d.pinned == nil:
		return d
	case r.noTunnel:
		return d.withoutProxy(Direct, by)
	}
	return d.withoutProxy(Tunnel, by)
}
