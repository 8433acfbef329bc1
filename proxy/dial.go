package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/kegress/kegress/internal/base/stagger"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/tunnel"
)

// nextAddressAfter is RFC 8305's delay between a name's addresses.
const nextAddressAfter = 250 * time.Millisecond

// placed is a connection and the address it was made to.
type placed struct {
	conn    net.Conn
	address string
}

// open dials a stream for a decision, and notes in rec how that went.
func (d *Dialer) open(ctx context.Context, p *policy, decision Decision, rec *record) (net.Conn, *Error) {
	ctx, steps := trace.Ensure(ctx)
	ctx, cancel := context.WithTimeout(ctx, d.dialTimeout)
	defer cancel()
	var got placed
	failure := d.follow(ctx, p, decision, rec, func(decision Decision) (failure *Error) {
		got, failure = d.dial(ctx, p, decision, false)
		return failure
	})
	rec.dialled(got.address, steps, failure)
	return got.conn, failure
}

// follow runs attempt for a decision, and again from this network where the
// policy allows a fallback. Streams and HTTP requests both go through here.
func (d *Dialer) follow(ctx context.Context, p *policy, decision Decision, rec *record, attempt func(Decision) *Error) *Error {
	if decision.Provisional {
		decision = d.settle(ctx, p, decision)
	}
	rec.decided(decision)
	if decision.Route == Deny {
		return &Error{HopKegress, Denied, fmt.Errorf("by the rule for %s", decision.Match)}
	}
	if err := ctx.Err(); err != nil {
		return blame(err, HopClient, Canceled)
	}
	failure := attempt(decision)
	if failure == nil || ctx.Err() != nil || !d.mayFallBack(ctx, p, decision, failure) {
		return failure
	}
	decision = decision.withoutTunnel()
	decision.fallback, decision.pinned = true, nil
	rec.decided(decision)
	d.metrics.Fallbacks.Inc()
	if second := attempt(decision); second != nil {
		// The first failure is what the operator has to mend.
		return &Error{second.Hop, second.Cause, fmt.Errorf("%w (a fallback, after %s)", second.Err, failure.summary())}
	}
	return nil
}

func (d *Dialer) mayFallBack(ctx context.Context, p *policy, decision Decision, failure *Error) bool {
	if failure.tunnelDown() || failure.Hop == HopAgent && failure.Cause == Timeout {
		return p.FallbackDirect
	}
	// Any failure counts, as in HyperShift: a new cluster has agents before it has DNS.
	if !p.FallbackLocalNames || failure.Hop != HopDNS || decision.Route != Tunnel {
		return false
	}
	_, err := d.names.local(ctx, decision.Host)
	return err == nil
}

// settle resolves a name for NO_PROXY's sake. One that does not resolve is left to the proxy.
func (d *Dialer) settle(ctx context.Context, p *policy, decision Decision) Decision {
	resolve, by := d.names.remote, d.names.by
	if p.noTunnel {
		resolve, by = d.names.local, ByLocalDNS
	}
	found, _ := resolve(ctx, decision.Host)
	return p.settle(decision, found.addrs, by)
}

// dial takes one route. With toProxy it stops at the route's proxy.
func (d *Dialer) dial(ctx context.Context, p *policy, decision Decision, toProxy bool) (placed, *Error) {
	defer d.pending.Add(-1)
	if d.pending.Add(1) > d.maxPending {
		return placed{}, &Error{HopKegress, Overloaded, fmt.Errorf("%d dials are under way", d.maxPending)}
	}
	switch decision.Route {
	case Tunnel:
		return d.dialTunnel(ctx, decision.target(), decision.pinned, HopTarget)
	case Direct:
		return d.dialDirect(ctx, decision.target(), decision.pinned, p.DirectDeny, HopTarget)
	}
	var got placed
	up := decision.upstream
	proxy := tunnel.HTTPProxy{URL: up.url, TLS: up.tls, Header: http.Header{"Via": d.viaChain(ctx)}}
	proxy.Forward = dialFunc(func(ctx context.Context, _ string) (net.Conn, error) {
		var failure *Error
		if got, failure = d.reachProxy(ctx, p, decision); failure != nil {
			return nil, failure
		}
		return got.conn, nil
	})
	var err error
	if toProxy {
		got.conn, err = proxy.DialProxy(ctx)
	} else {
		got.conn, err = proxy.DialContext(ctx, "tcp", decision.target().String())
	}
	return got, blame(err, up.hop, Unreachable)
}

func (d *Dialer) reachProxy(ctx context.Context, p *policy, decision Decision) (placed, *Error) {
	up := decision.upstream
	if decision.Route == TunnelProxy {
		return d.dialTunnel(ctx, up.target, nil, up.hop)
	}
	// The operator chooses the other proxies, but a tenant chooses this one.
	var deny []netip.Prefix
	if decision.fallback {
		deny = p.DirectDeny
	}
	return d.dialDirect(ctx, up.target, nil, deny, up.hop)
}

func (d *Dialer) dialTunnel(ctx context.Context, t target.Target, pinned []netip.Addr, hop Hop) (placed, *Error) {
	addresses, err := locate(ctx, t, pinned, d.names.remote)
	if err != nil {
		return placed{}, blame(err, HopDNS, LookupFailed)
	}
	got, err := dialAny(ctx, addresses, d.dialAgent)
	return got, blameTunnel(err, hop, Unreachable)
}

func (d *Dialer) dialAgent(ctx context.Context, address string) (net.Conn, error) {
	conn, err := d.tunnel.DialContext(ctx, "tcp", address)
	switch failure := blameTunnel(err, HopTarget, Unreachable); {
	case failure == nil || failure.Hop == HopTarget && ctx.Err() == nil:
		d.metrics.TunnelUp.WithLabelValues().Set(1)
	case failure.Hop == HopKonnectivity || failure.Hop == HopAgent:
		d.metrics.TunnelUp.WithLabelValues().Set(0)
	}
	return conn, err
}

func (d *Dialer) dialDirect(ctx context.Context, t target.Target, pinned []netip.Addr, deny []netip.Prefix, hop Hop) (placed, *Error) {
	addresses, err := locate(ctx, t, pinned, d.names.local)
	if err != nil {
		return placed{}, blame(err, HopLocalDNS, LookupFailed)
	}
	// These very addresses are dialled, so DNS cannot change its answer after the check.
	first := addresses[0]
	addresses = slices.DeleteFunc(addresses, func(address string) bool {
		addr := netip.MustParseAddrPort(address).Addr().WithZone("")
		return slices.ContainsFunc(deny, func(network netip.Prefix) bool { return network.Contains(addr) })
	})
	if len(addresses) == 0 {
		return placed{}, &Error{HopKegress, Denied, fmt.Errorf("%s must not be dialled from this network", first)}
	}
	got, err := dialAny(ctx, addresses, dialTCP)
	return got, blame(err, hop, Unreachable)
}

// dialServer reaches the Konnectivity server, without asking DNS for each connection.
func (d *Dialer) dialServer(ctx context.Context, address string) (net.Conn, error) {
	t, err := target.Parse(address)
	if err != nil {
		return nil, err
	}
	got, failure := d.dialDirect(ctx, t, nil, nil, HopKonnectivity)
	if failure != nil {
		// Without its Cause: the server's missing name is not the target's.
		return nil, errors.Join(errors.New(address), failure.Err)
	}
	return got.conn, nil
}

func dialTCP(ctx context.Context, address string) (conn net.Conn, err error) {
	defer func(start time.Time) { trace.Note(ctx, trace.Connect, address, start, err) }(time.Now())
	dialer := net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 15 * time.Second, Interval: 5 * time.Second, Count: 3}}
	return dialer.DialContext(ctx, "tcp", address)
}

// locate lists the "host:port" addresses to try for t. There is at least one.
func locate(ctx context.Context, t target.Target, pinned []netip.Addr, resolve func(context.Context, string) (place, error)) ([]string, error) {
	if t.Addr.IsValid() {
		return []string{t.String()}, nil
	}
	found := place{addrs: pinned}
	if pinned == nil {
		var err error
		if found, err = resolve(ctx, t.Host); err != nil {
			return nil, err
		}
	}
	if found.name != "" {
		return []string{target.Target{Host: found.name, Port: t.Port}.String()}, nil
	}
	addresses := make([]string, len(found.addrs))
	for i, addr := range found.addrs {
		addresses[i] = netip.AddrPortFrom(addr, t.Port).String()
	}
	return addresses, nil
}

func dialAny(ctx context.Context, addresses []string, dial dialFunc) (placed, error) {
	return stagger.First(ctx, len(addresses), nextAddressAfter, func(ctx context.Context, i int) (placed, error) {
		conn, err := dial(ctx, addresses[i])
		return placed{conn, addresses[i]}, err
	}, func(late placed) { _ = late.conn.Close() })
}
