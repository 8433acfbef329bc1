// Package policy joins a routing table to its paths. A [Policy] is all that a
// reload replaces, and a stream uses one policy throughout.
package policy

import (
	"context"
	"crypto/tls"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/stagger"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/names"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/internal/core/secrets"
)

// Network is what all of a dialer's policies share.
type Network struct {
	// Remote and Local resolve for the carriers Tunnel and Direct.
	Remote, Local  func(ctx context.Context, host string) (names.Resolved, error)
	Tunnel, Direct path.Carrier
	// Gateway stands in for Tunnel where a decision says so.
	Gateway path.Carrier
	// AgentResolves is set if Remote is meant to leave names to the agent, and does not only for want of DNS.
	AgentResolves bool
	Limits        path.Limits
	IdleTimeout   time.Duration
	// Via is the field that marks what this dialer sends to proxies.
	Via string
	// FellBack is told of each fallback.
	FellBack func()

	failures path.Failures
	history  stagger.History
}

// Policy decides and dials. Set its fields before the first use.
type Policy struct {
	*route.Table
	Network                            *Network
	Secrets                            map[fault.Hop]secrets.Proxy
	FallbackDirect, FallbackLocalNames bool
	OriginTLS                          *tls.Config
	Profile                            secrets.Profile

	mu    sync.Mutex
	paths map[route.Way]*built
}

// Source returns the policy for a new stream.
type Source func() (*Policy, *fault.Error)

// built is a path, and what is kept for it.
type built struct {
	path  path.Path
	proxy *path.Proxied // nil if the path has none
	// pools holds the library's connections, by whether they lead to the proxy. It is under the policy's mu.
	pools map[bool]*http.Transport
}

// pathFor builds each path once, when it is first taken.
func (p *Policy) pathFor(way route.Way) *built {
	p.mu.Lock()
	defer p.mu.Unlock()
	if b := p.paths[way]; b != nil {
		return b
	}
	b := new(built)
	b.path = p.build(way)
	b.proxy, _ = b.path.(*path.Proxied)
	if way.UsesTunnel() && !way.Confined && (p.FallbackDirect || p.FallbackLocalNames) {
		b.path = path.Fallback{First: b.path, Second: p.build(way.AsFallback()), When: p.mayFallBack(way), Taken: p.Network.FellBack}
	}
	b.path = path.Limited{Path: b.path, Limits: &p.Network.Limits}
	if p.paths == nil {
		p.paths = map[route.Way]*built{}
	}
	p.paths[way] = b
	return b
}

// build is the one place where a route becomes a path.
func (p *Policy) build(way route.Way) path.Path {
	n := p.Network
	below := path.Resolving{Resolve: n.Local, Carrier: n.Direct, Hop: fault.Target}
	if way.UsesTunnel() {
		below.Resolve, below.Carrier, below.Failures, below.History = n.Remote, n.Tunnel, &n.failures, &n.history
	}
	if way.Gateway {
		below.Carrier = n.Gateway
	}
	if way.UsesTunnel() && way.Proxy == nil && p.ChecksNames() {
		below.Resolve = n.remoteAddresses
	}
	below.Check = func(address netip.AddrPort) error { return p.Check(way, address) }
	proxy := way.Proxy
	switch {
	case proxy == nil:
		return below
	case proxy.Unusable != nil:
		return path.Refusing{Failure: fault.New(proxy.Hop, fault.BadConfig, proxy.Unusable)}
	}
	below.Hop = proxy.Hop
	loaded := p.Secrets[proxy.Hop]
	return &path.Proxied{Below: below, Target: proxy.Target, Hop: proxy.Hop, URL: loaded.Apply(proxy.URL), TLS: p.Profile.Apply(loaded.TLS), Via: n.Via}
}

// mayKeep is Check for a connection that an earlier policy may have dialled.
func (p *Policy) mayKeep(way route.Way, info path.Info) bool {
	if info.Fallback {
		way = way.AsFallback()
	}
	address, err := netip.ParseAddrPort(info.Address)
	if err != nil { // the agent was given a name
		return way.Proxy != nil || !p.ChecksNames()
	}
	return p.Check(way, address) == nil
}

// remoteAddresses is Remote where a name's addresses must be checked.
func (n *Network) remoteAddresses(ctx context.Context, host string) (names.Resolved, error) {
	found, err := n.Remote(ctx, host)
	if found.Name != "" && n.AgentResolves {
		err = fault.Newf(fault.Kegress, fault.Denied, "--deny-networks needs the name's addresses, but only the agent resolves names")
	} else if found.Name != "" {
		err = fault.Newf(fault.DNS, fault.LookupFailed, "no DNS server is known, and the name's addresses must be checked")
	}
	return found, err
}

func (p *Policy) mayFallBack(way route.Way) func(context.Context, path.Request, *fault.Error) bool {
	return func(ctx context.Context, request path.Request, failure *fault.Error) bool {
		if failure.TunnelDown() {
			return p.FallbackDirect
		}
		// Any failure counts, as in HyperShift: a new cluster has agents before it has DNS.
		if !p.FallbackLocalNames || failure.Hop != fault.DNS || way.Proxy != nil {
			return false
		}
		_, err := p.Network.Local(ctx, request.Target.Host)
		return err == nil
	}
}

// CloseIdleConnections drops what the paths keep.
func (p *Policy) CloseIdleConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.paths {
		for _, pool := range b.pools {
			pool.CloseIdleConnections()
		}
	}
}
