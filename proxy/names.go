package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	xproxy "golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/resolver"
)

// names resolves in both networks, each behind its own cache.
type names struct {
	by       Resolver
	services resolver.Services
	// dnsServices are "name.namespace", tried if no server is given.
	dnsServices []string
	dns         *resolver.DNS

	dnsCache, serviceCache, localCache *resolver.Cache
	// apiSilent is set while the last request to the API server timed out.
	apiSilent atomic.Bool
}

func newNames(config DNS, tunnel xproxy.ContextDialer, observe func(resolver.Result)) (*names, error) {
	n := &names{
		by:  cmp.Or(config.Resolver, ByDataPlane),
		dns: &resolver.DNS{Dialer: tunnel, PreferIPv4: config.PreferIPv4},
	}
	if n.by != ByDataPlane && n.by != ByLocalDNS && n.by != ByAgent {
		return nil, fmt.Errorf("the resolver %q is not one of %s, %s and %s", n.by, ByDataPlane, ByLocalDNS, ByAgent)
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
	for _, text := range orDefault(config.DNSServices, Defaults().DNS.DNSServices) {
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
		if len(servers) == 0 && n.by == ByDataPlane {
			n.by = ByAgent
		}
	}
	if config.Resolver == ByAgent {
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

func (n *names) close() {
	n.dnsCache.Close()
	n.serviceCache.Close()
	n.localCache.Close()
	n.dns.CloseIdleConnections()
}

func (n *names) askAPI(ctx context.Context, host string) (resolver.Answer, error) {
	answer, err := n.services.Lookup(ctx, host)
	n.apiSilent.Store(errors.Is(err, context.DeadlineExceeded))
	return answer, err
}

// service waits only briefly for an API server that has been silent, since one
// dial may ask it five times. The request goes on behind the cache.
func (n *names) service(ctx context.Context, host string) (resolver.Answer, error) {
	if n.apiSilent.Load() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
	}
	return n.serviceCache.Lookup(ctx, host)
}

// discover finds the DNS Service. Without one the agent resolves, so an API
// server that is not up yet is no reason to fail.
func (n *names) discover(ctx context.Context) (servers []string, _ error) {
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

// plan says, without I/O, how remote will go about host.
func (n *names) plan(host string) (by Resolver, service bool) {
	return n.by, n.services.Get != nil && n.services.IsName(host)
}

// place is where the agent is to connect: to addresses, or else to a name.
type place struct {
	addrs []netip.Addr
	name  string
}

// remote resolves a name that is bound for the tunnel.
func (n *names) remote(ctx context.Context, host string) (p place, err error) {
	defer func(start time.Time) {
		if p.name == "" {
			trace.Note(ctx, trace.DNS, host, start, err)
		}
	}(time.Now())
	const maxExternalNames = 4
	name := host
	for range maxExternalNames {
		if _, service := n.plan(name); !service {
			return n.lookup(ctx, n.by, name)
		}
		answer, err := n.service(ctx, name)
		if len(answer.Addrs) > 0 {
			return place{addrs: answer.Addrs}, nil
		}
		full := n.services.FullName(name)
		switch {
		case err != nil:
			return n.withoutAPI(ctx, name, full, blameLookup(err, HopKubernetes))
		case answer.Alias == full: // headless: only the cluster's DNS knows its pods
			return n.lookup(ctx, ByDataPlane, full)
		case answer.Alias == "":
			return n.lookup(ctx, n.by, name)
		}
		name = answer.Alias
	}
	return place{}, &Error{HopKubernetes, LookupFailed, errors.New("ExternalName Services point at each other")}
}

// withoutAPI resolves what may be a Service's name while the API server fails.
func (n *names) withoutAPI(ctx context.Context, name, full string, failure *Error) (place, error) {
	var ordinary place
	if strings.Count(name, ".") == 1 {
		// As likely example.com as a Service.
		var err error
		if ordinary, err = n.lookup(ctx, n.by, name); len(ordinary.addrs) > 0 || err != nil && !errors.Is(err, NoSuchHost) {
			return ordinary, err
		}
	}
	p, err := n.lookup(ctx, ByDataPlane, full)
	switch {
	case p.name == "":
		return p, err
	case ordinary.name != "":
		return ordinary, nil
	}
	return place{}, failure
}

func (n *names) lookup(ctx context.Context, by Resolver, name string) (place, error) {
	if by == ByAgent {
		return place{name: name}, nil
	}
	cache, hop := n.dnsCache, HopDNS
	if by == ByLocalDNS {
		cache, hop = n.localCache, HopLocalDNS
	}
	answer, err := cache.Lookup(ctx, name)
	switch {
	case errors.Is(err, resolver.ErrNoServers):
		return place{name: name}, nil
	case err != nil:
		return place{}, blameLookup(err, hop)
	case len(answer.Addrs) == 0:
		return place{}, &Error{hop, NoSuchHost, fmt.Errorf("%s has no address", name)}
	}
	return place{addrs: answer.Addrs}, nil
}

// local resolves a name in this network.
func (n *names) local(ctx context.Context, host string) (p place, err error) {
	defer func(start time.Time) { trace.Note(ctx, trace.DNS, host, start, err) }(time.Now())
	return n.lookup(ctx, ByLocalDNS, host)
}
