package proxy

import (
	"cmp"

	"github.com/kegress/kegress/internal/core/names"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/internal/core/secrets"
)

// The packages below this one cannot name its types. These give them a Config, with its defaults filled in.

func orDefault[T any](list, fallback []T) []T {
	if list == nil {
		return fallback
	}
	return list
}

func (c Config) table() route.Config {
	r, defaults := c.Routing, Defaults().Routing
	table := route.Config{
		Customer: c.CustomerProxy.proxies(), Management: c.ManagementProxy.proxies(),
		Allow: r.Allow, DenyNetworks: r.DenyNetworks, CloudAPIsDirect: r.CloudAPIsDirect, LDAPCloudAPIs: r.LDAPCloudAPIs,
		CloudAPIHosts:   orDefault(r.CloudAPIHosts, defaults.CloudAPIHosts),
		CloudAPIExclude: orDefault(r.CloudAPIExclude, defaults.CloudAPIExclude),
		LDAPPorts:       orDefault(r.LDAPPorts, defaults.LDAPPorts),
		HTTPPorts:       orDefault(r.HTTPPorts, defaults.HTTPPorts),
		HTTPSPorts:      orDefault(r.HTTPSPorts, defaults.HTTPSPorts),
		FallbackClasses: []route.Class{},
		Sniff:           r.Sniff, NoProxyMatchResolved: r.NoProxyMatchResolved, NoTunnel: c.Konnectivity.Disabled,
	}
	for _, class := range orDefault(r.FallbackClasses, defaults.FallbackClasses) {
		table.FallbackClasses = append(table.FallbackClasses, route.Class(class))
	}
	for _, rule := range r.Rules {
		table.Rules = append(table.Rules, route.Rule{Pattern: rule.Pattern, Route: route.Route(rule.Route)})
	}
	return table
}

func (u Upstream) proxies() route.Proxies {
	return route.Proxies{HTTP: u.HTTP, HTTPS: u.HTTPS, NoProxy: u.NoProxy, Lenient: u.Lenient}
}

func (d DNS) names() names.Config {
	return names.Config{
		Resolver: route.Resolver(d.Resolver), Servers: d.Servers, Search: d.Search, Services: d.Services, PreferIPv4: d.PreferIPv4, Local: d.Local,
		DNSServices: orDefault(d.DNSServices, Defaults().DNS.DNSServices), ClusterDomain: cmp.Or(d.ClusterDomain, "cluster.local"),
	}
}

func (p PEM) secret() secrets.PEM { return secrets.PEM(p) }
