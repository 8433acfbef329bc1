package policy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/record"
	"github.com/kegress/kegress/internal/core/route"
)

// Plan is a final decision and its path. It is all that a front end knows of the way.
type Plan struct {
	policy   *Policy
	decision route.Decision
	built    *built
	rec      *record.Record
	steps    *trace.Trace
}

// Plan decides for a target, and notes that in rec. It does I/O only where
// a name's addresses have a say. An empty class is taken from the port.
func (p *Policy) Plan(ctx context.Context, to target.Target, class route.Class, rec *record.Record) (Plan, *fault.Error) {
	plan := Plan{policy: p, decision: p.Decide(to, class), rec: rec, steps: trace.From(ctx)}
	if plan.steps == nil {
		plan.steps = new(trace.Trace)
	}
	var failure *fault.Error
	if d := plan.decision; !to.Addr.IsValid() && (d.Provisional || d.Ownable || d.Proxy != nil && p.ChecksNames()) {
		plan.decision, failure = p.byAddresses(trace.With(ctx, plan.steps), plan.decision)
	}
	rec.Decided(plan.decision)
	switch {
	case failure != nil:
		rec.Dialled(path.Conn{}, plan.steps)
		return plan, failure
	case plan.decision.Route == route.Deny:
		return plan, fault.New(fault.Kegress, fault.Denied, plan.decision.Denial())
	}
	plan.built = p.pathFor(plan.decision.Way)
	return plan, nil
}

// byAddresses finishes a decision for a name. One that does not exist is left
// to its proxy. If DNS cannot say, no way is known to be the right one.
func (p *Policy) byAddresses(ctx context.Context, d route.Decision) (route.Decision, *fault.Error) {
	ctx, cancel := context.WithTimeout(ctx, p.Network.Limits.Timeout)
	defer cancel()
	if d.Ownable {
		// The management proxy stands in this network too, so it gets only a name that is known to be public.
		found, err := p.Network.Local(ctx, d.Target.Host)
		if err != nil || slices.ContainsFunc(found.Addrs, func(addr netip.Addr) bool { return p.CheckForTenant(addr) != nil }) {
			d = p.NoCloudAPI(d)
		}
	}
	if d.Proxy == nil || !p.ChecksNames() && !d.Provisional {
		return d, nil
	}
	resolve := p.Network.Local
	if d.UsesTunnel() {
		resolve = p.Network.remoteAddresses
	}
	found, err := resolve(ctx, d.Target.Host)
	if p.FallbackDirect && !d.Confined && fault.IsTunnelDown(err) {
		p.Network.FellBack()
		d.Way = d.AsFallback()
		found, err = p.Network.Local(ctx, d.Target.Host)
	}
	if errors.Is(err, fault.NoSuchHost) || errors.Is(err, fault.Denied) && !p.ChecksNames() {
		err = nil
	}
	if d.Provisional && err == nil {
		d = p.MatchResolved(d, found.Addrs)
	}
	for _, addr := range found.Addrs {
		if d.Proxy != nil { // it may take any of them
			err = cmp.Or(err, p.CheckTarget(addr))
		}
	}
	return d, fault.Blame(err, fault.DNS, fault.LookupFailed)
}

// CheckLoop fails for a request that this dialer has sent.
func (p *Policy) CheckLoop(via []string) *fault.Error {
	if slices.ContainsFunc(via, func(field string) bool { return strings.Contains(field, p.Network.Via) }) {
		return fault.ErrLoop
	}
	return nil
}

// Dial opens a stream. It sets the request's target.
func (pl Plan) Dial(ctx context.Context, request path.Request) (path.Conn, *fault.Error) {
	request.Target = pl.decision.Target
	conn, err := pl.built.path.Dial(trace.With(ctx, pl.steps), request)
	pl.rec.Dialled(conn, pl.steps)
	return conn, fault.Blame(err, fault.Target, fault.Unreachable)
}

// DialHTTP opens a connection for HTTP/1.1 requests: to [Plan.Proxy] if there
// is one, or else to the origin, with TLS if the class is https.
func (pl Plan) DialHTTP(ctx context.Context, request path.Request) (path.Conn, *fault.Error) {
	request.ToProxy = pl.decision.PerRequest()
	if pl.decision.Class == route.HTTPS {
		ctx = dial.Decrypted(ctx)
	}
	conn, failure := pl.Dial(ctx, request)
	if failure != nil || pl.decision.Class != route.HTTPS {
		return conn, failure
	}
	config := pl.policy.Profile.Apply(pl.policy.OriginTLS)
	config.NextProtos = []string{"http/1.1"}
	if config.ServerName == "" {
		config.ServerName = pl.decision.Target.Host
	}
	ctx, cancel := context.WithTimeout(ctx, pl.policy.Network.Limits.Timeout)
	defer cancel()
	secured := tls.Client(conn.Conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return path.Conn{}, fault.Blame(err, fault.Target, fault.TLSFailure)
	}
	return path.Conn{Conn: secured, Info: conn.Info}, nil
}

// Reuse notes that a connection of an earlier plan with the same Key serves this
// one. It refuses if a reload has denied the address since.
func (pl Plan) Reuse(conn path.Conn) bool {
	if !pl.policy.mayKeep(pl.decision.Way, conn.Info()) {
		return false
	}
	pl.rec.Dialled(conn, pl.steps)
	return true
}

// Key is equal for plans whose requests may share a connection.
type Key struct {
	route                route.Route
	noProxyOnly, ownable bool
	class                route.Class
	proxy                string
	origin               target.Target
}

// Key does not change with the policy, so a reload leaves a client its connection.
func (pl Plan) Key() Key {
	d := pl.decision
	key := Key{route: d.Route, noProxyOnly: d.NoProxyOnly, ownable: d.Ownable, class: d.Class}
	if d.Proxy != nil {
		key.proxy = d.Proxy.Shown
	}
	if !d.PerRequest() {
		key.origin = d.Target
	}
	return key
}

// Proxy returns the proxy that takes plain requests in absolute form, or nil if they go to the origin.
func (pl Plan) Proxy() *path.Proxy {
	if pl.decision.PerRequest() {
		return pl.built.path.Proxy
	}
	return nil
}

// Peer is who answers plain requests.
func (pl Plan) Peer() fault.Hop {
	if proxy := pl.Proxy(); proxy != nil {
		return proxy.Hop
	}
	return fault.Target
}

// Pool returns the connections that this path keeps for the library's RoundTrip.
func (pl Plan) Pool() *http.Transport {
	p, b, proxy := pl.policy, pl.built, pl.Proxy()
	p.mu.Lock()
	defer p.mu.Unlock()
	if pool := b.pools[proxy != nil]; pool != nil {
		return pool
	}
	var address string
	if proxy != nil {
		address = proxy.URL.Address
	}
	if b.pools == nil {
		b.pools = map[bool]*http.Transport{}
	}
	b.pools[proxy != nil] = path.NewPool(b.path, address, path.PoolConfig{
		OriginTLS: p.Profile.Apply(p.OriginTLS), HandshakeTimeout: p.Network.Limits.Timeout, IdleTimeout: p.Network.IdleTimeout,
	})
	return b.pools[proxy != nil]
}
