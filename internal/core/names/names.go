// Package names resolves names in both networks, each behind its own cache.
package names

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	xproxy "golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/resolver"
)

// DNS mirrors proxy.DNS, which describes the fields.
type DNS struct {
	Resolver      route.Resolver
	Servers       []string
	Services      resolver.ServiceLookup
	DNSServices   []string
	ClusterDomain string
	Search        []string
	PreferIPv4    bool
	Local         *net.Resolver
}

// DefaultServices returns the default of [DNS.DNSServices].
func DefaultServices() []string { return []string{"openshift-dns/dns-default", "kube-system/kube-dns"} }

// Names is safe for concurrent use.
type Names struct {
	by       route.Resolver
	services resolver.Services
	// dnsServices are "name.namespace", tried if no server is given.
	dnsServices []string
	dns         *resolver.DNS

	dnsCache, serviceCache, localCache *resolver.Cache
	// apiSilent is set while the last request to the API server timed out.
	apiSilent atomic.Bool
}

// New checks config. Data-plane DNS is asked through tunnel.
func New(config DNS, tunnel xproxy.ContextDialer, observe func(resolver.Result)) (*Names, error) {
	n := &Names{
		by:  cmp.Or(config.Resolver, route.ByDataPlane),
		dns: &resolver.DNS{Dialer: tunnel, PreferIPv4: config.PreferIPv4},
	}
	if n.by != route.ByDataPlane && n.by != route.ByLocalDNS && n.by != route.ByAgent {
		return nil, fmt.Errorf("the resolver %q is not one of %s, %s and %s", n.by, route.ByDataPlane, route.ByLocalDNS, route.ByAgent)
	}
	domain, err := parseDomain("cluster domain", cmp.Or(config.ClusterDomain, "cluster.local"))
	if err != nil {
		return nil, err
	}
	n.services = resolver.Services{Get: config.Services, ClusterDomain: domain, PreferIPv4: config.PreferIPv4}
	for _, text := range config.Search {
		if domain, err = parseDomain("DNS search domain", text); err != nil {
			return nil, err
		}
		n.dns.Search = append(n.dns.Search, domain)
	}
	if config.DNSServices == nil {
		config.DNSServices = DefaultServices()
	}
	for _, text := range config.DNSServices {
		namespace, name, _ := strings.Cut(text, "/")
		if host, _, err := target.ParseHost(name + "." + namespace); err != nil || strings.Count(host, ".") != 1 {
			return nil, fmt.Errorf("the DNS Service %q must be namespace/name", text)
		}
		n.dnsServices = append(n.dnsServices, name+"."+namespace)
	}
	var servers []string
	for i, text := range config.Servers {
		t, err := target.ParseDefault(text, 53)
		if err != nil {
			return nil, fmt.Errorf("DNS server %d must be address or address:port: %w", i+1, err)
		}
		servers = append(servers, t.String())
	}
	n.dns.Servers = n.discover
	if len(servers) > 0 || config.Services == nil {
		n.dns.Servers = resolver.Servers(servers...)
		if len(servers) == 0 && n.by == route.ByDataPlane {
			n.by = route.ByAgent
		}
	}
	if config.Resolver == route.ByAgent {
		n.services.Get = nil
	}
	n.dnsCache = &resolver.Cache{Source: n.dns.Lookup, Observe: observe}
	n.serviceCache = &resolver.Cache{Source: n.askAPI}
	n.localCache = &resolver.Cache{Source: resolver.Local{Resolver: config.Local, PreferIPv4: config.PreferIPv4}.Lookup}
	return n, nil
}

func parseDomain(what, text string) (string, error) {
	name, _, err := target.ParseHost(strings.TrimPrefix(text, "."))
	if name == "" {
		return "", fmt.Errorf("the %s %q: %w", what, text, cmp.Or(err, errors.New("it is an address")))
	}
	return name, nil
}

// CloseIdleConnections drops the connections kept to data-plane DNS.
func (n *Names) CloseIdleConnections() { n.dns.CloseIdleConnections() }

// Close ends the lookups under way, and starts no more.
func (n *Names) Close() {
	n.dnsCache.Close()
	n.serviceCache.Close()
	n.localCache.Close()
	n.dns.CloseIdleConnections()
}

func (n *Names) askAPI(ctx context.Context, host string) (resolver.Answer, error) {
	answer, err := n.services.Lookup(ctx, host)
	n.apiSilent.Store(errors.Is(err, context.DeadlineExceeded))
	return answer, err
}

// service waits only briefly for an API server that has been silent, since one
// dial may ask it five times. The request goes on behind the cache.
func (n *Names) service(ctx context.Context, host string) (resolver.Answer, error) {
	if n.apiSilent.Load() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
	}
	return n.serviceCache.Lookup(ctx, host)
}

// discover finds the DNS Service. Without one the agent resolves, so an API
// server that is not up yet is no reason to fail.
func (n *Names) discover(ctx context.Context) (servers []string, _ error) {
	for _, service := range n.dnsServices {
		answer, _ := n.service(ctx, service)
		for _, addr := range answer.Addrs {
			servers = append(servers, netip.AddrPortFrom(addr, 53).String())
		}
		if len(servers) > 0 {
			break
		}
	}
	return servers, nil
}
