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

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/target"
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
	Runner        *dial.Runner
	Limits        path.Limits
	IdleTimeout   time.Duration
	// Via is the field that marks what this dialer sends to proxies.
	Via string
	// FellBack is told of each fallback.
	FellBack func()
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
	path *path.Path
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
	b := &built{path: p.build(way)}
	if p.paths == nil {
		p.paths = map[route.Way]*built{}
	}
	p.paths[way] = b
	return b
}

// build is the one place where a route becomes a path.
func (p *Policy) build(way route.Way) *path.Path {
	n := p.Network
	built := &path.Path{Runner: n.Runner, Limits: &n.Limits, Leg: p.leg(way)}
	if way.UsesTunnel() && !way.Confined && (p.FallbackDirect || p.FallbackLocalNames) {
		built.Fallback = &path.Fallback{Leg: p.leg(way.AsFallback()), When: p.mayFallBack(way), Taken: n.FellBack}
	}
	if proxy := way.Proxy; proxy != nil {
		loaded := p.Secrets[proxy.Hop]
		built.Proxy = &path.Proxy{
			Target: proxy.Target, Hop: proxy.Hop, URL: loaded.Apply(proxy.URL), TLS: p.Profile.Apply(loaded.TLS),
			Unusable: proxy.Unusable, Via: n.Via,
		}
	}
	return built
}

func (p *Policy) leg(way route.Way) path.Leg {
	n := p.Network
	leg := path.Leg{Resolve: n.Local, Carrier: n.Direct, Check: func(address netip.AddrPort) error { return p.Check(way, address) }}
	if way.UsesTunnel() {
		leg.Resolve = n.Remote
		leg.Carrier = n.Tunnel
		leg.Far = true
	}
	if way.Gateway {
		leg.Carrier = n.Gateway
	}
	if way.UsesTunnel() && way.Proxy == nil && p.ChecksNames() {
		leg.Resolve = n.remoteAddresses
	}
	return leg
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

func (p *Policy) mayFallBack(way route.Way) func(context.Context, target.Target, *fault.Error) bool {
	return func(ctx context.Context, to target.Target, failure *fault.Error) bool {
		if failure.TunnelDown() {
			return p.FallbackDirect
		}
		// Any failure counts, as in HyperShift: a new cluster has agents before it has DNS.
		if !p.FallbackLocalNames || failure.Hop != fault.DNS || way.Proxy != nil {
			return false
		}
		_, err := p.Network.Local(ctx, to.Host)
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
