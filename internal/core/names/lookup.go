package names

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/resolver"
)

// Resolved is where to connect: to addresses, or else to a name that the far end resolves.
type Resolved struct {
	Addrs []netip.Addr
	Name  string
}

// Plan says, without I/O, who resolves host for the tunnel, and whether Services are asked first.
func (n *Names) Plan(host string) (by route.Resolver, service bool) {
	service = n.services.Get != nil && n.services.IsName(host)
	if !service && n.services.Get != nil && inClusterZone(strings.TrimSuffix(host, "."+n.services.ClusterDomain)) {
		return route.ByDataPlane, false
	}
	return n.by, service
}

// inClusterZone reports whether host is a pod's or a Service's name that lacks only the cluster's domain.
func inClusterZone(host string) bool {
	return strings.HasSuffix(host, ".svc") || strings.HasSuffix(host, ".pod")
}

// Local resolves a name in this network.
func (n *Names) Local(ctx context.Context, host string) (found Resolved, err error) {
	defer func(start time.Time) { trace.Note(ctx, trace.DNS, host, start, err) }(time.Now())
	return n.lookup(ctx, route.ByLocalDNS, host)
}

// Remote resolves a name that is bound for the tunnel.
func (n *Names) Remote(ctx context.Context, host string) (found Resolved, err error) {
	defer func(start time.Time) {
		if found.Name == "" {
			trace.Note(ctx, trace.DNS, host, start, err)
		}
	}(time.Now())
	const maxExternalNames = 4
	name := host
	for range maxExternalNames {
		if by, service := n.Plan(name); !service {
			return n.search(ctx, by, name)
		}
		answer, err := n.service(ctx, name)
		if len(answer.Addrs) > 0 {
			return Resolved{Addrs: answer.Addrs}, nil
		}
		full := n.services.FullName(name)
		switch {
		case err != nil:
			return n.withoutAPI(ctx, name, full, fault.BlameLookup(err, fault.Kubernetes))
		case answer.Alias == full: // headless: only the cluster's DNS knows its pods
			return n.lookup(ctx, route.ByDataPlane, full)
		case answer.Alias == "":
			return n.lookup(ctx, n.by, name)
		}
		name = answer.Alias
	}
	return Resolved{}, fault.Newf(fault.Kubernetes, fault.LookupFailed, "ExternalName Services point at each other")
}

// search finds what a pod's own search list would. A name is completed only
// if it has the shape of a Service's or a pod's, so a real name costs no more.
func (n *Names) search(ctx context.Context, by route.Resolver, name string) (Resolved, error) {
	first, second := name, ""
	switch dots := strings.Count(name, "."); {
	case by != route.ByDataPlane:
	case inClusterZone(name):
		first, second = name+"."+n.services.ClusterDomain, name
	case dots == 1 || dots == 2:
		second = name + ".svc." + n.services.ClusterDomain
	}
	found, err := n.lookup(ctx, by, first)
	if found.Name != "" {
		return Resolved{Name: name}, nil
	}
	if second != "" && errors.Is(err, fault.NoSuchHost) {
		if other, _ := n.lookup(ctx, by, second); len(other.Addrs) > 0 {
			return other, nil
		}
	}
	return found, err
}

// withoutAPI resolves what may be a Service's name while the API server fails.
func (n *Names) withoutAPI(ctx context.Context, name, full string, failure *fault.Error) (Resolved, error) {
	var ordinary Resolved
	if strings.Count(name, ".") == 1 {
		// As likely example.com as a Service.
		var err error
		if ordinary, err = n.lookup(ctx, n.by, name); len(ordinary.Addrs) > 0 || err != nil && !errors.Is(err, fault.NoSuchHost) {
			return ordinary, err
		}
	}
	found, err := n.lookup(ctx, route.ByDataPlane, full)
	switch {
	case found.Name == "":
		return found, err
	case ordinary.Name != "":
		return ordinary, nil
	}
	return Resolved{}, failure
}

func (n *Names) lookup(ctx context.Context, by route.Resolver, name string) (Resolved, error) {
	if by == route.ByAgent {
		return Resolved{Name: name}, nil
	}
	cache, hop := n.dnsCache, fault.DNS
	if by == route.ByLocalDNS {
		cache, hop = n.localCache, fault.LocalDNS
	}
	answer, err := cache.Lookup(ctx, name)
	switch {
	case errors.Is(err, resolver.ErrNoServers):
		return Resolved{Name: name}, nil
	case err != nil:
		return Resolved{}, fault.BlameLookup(err, hop)
	case len(answer.Addrs) == 0:
		return Resolved{}, fault.Newf(hop, fault.NoSuchHost, "%s has no address", name)
	}
	return Resolved{Addrs: answer.Addrs}, nil
}
