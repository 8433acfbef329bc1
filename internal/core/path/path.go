// Package path is the way that a stream takes: a leg, perhaps a second one to fall back on, and perhaps a proxy at their end.
//
// Every error that a path returns is a *fault.Error.
package path

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
)

// Request is what a client has asked for.
type Request struct {
	Target target.Target
	// ToProxy stops at the path's proxy, if it has one, for plain HTTP requests.
	ToProxy bool
	// Via and UserAgent are the client's fields, for a CONNECT to a proxy.
	Via       []string
	UserAgent string
}

// Limits is shared by all the paths of a dialer.
type Limits struct {
	Timeout    time.Duration
	MaxPending int
	pending    atomic.Int64
}

// Path dials. Set its fields before the first use.
type Path struct {
	Runner *dial.Runner
	Limits *Limits
	// Leg leads to Proxy, or to the target if that is nil.
	Leg   Leg
	Proxy *Proxy
	// Fallback is nil if there is none.
	Fallback *Fallback
}

// Fallback is a leg that is taken where the first has failed.
type Fallback struct {
	Leg  Leg
	When func(ctx context.Context, to target.Target, failure *fault.Error) bool
	// Taken is told of each fallback that was not refused.
	Taken func()
}

// Dial opens a stream, which the caller closes.
func (p *Path) Dial(ctx context.Context, request Request) (Conn, error) {
	if err := ctx.Err(); err != nil {
		return Conn{}, fault.Blame(err, fault.Client, fault.Canceled)
	}
	defer p.Limits.pending.Add(-1)
	if p.Limits.pending.Add(1) > int64(p.Limits.MaxPending) {
		return Conn{}, fault.Newf(fault.Kegress, fault.Overloaded, "%d dials are under way", p.Limits.MaxPending)
	}
	ctx, cancel := context.WithTimeout(ctx, p.Limits.Timeout)
	defer cancel()

	trip := &trip{Path: p}
	if p.Proxy == nil {
		return trip.reach(ctx, request.Target, fault.Target)
	}
	conn, err := p.Proxy.dial(ctx, request, trip.reach)
	if err != nil {
		return Conn{}, trip.blame(err, p.Proxy.Hop)
	}
	return conn, nil
}

// trip is one dial along a path.
type trip struct {
	*Path
	// fellBackAfter is the first leg's failure, once the fallback has been taken.
	fellBackAfter atomic.Pointer[fault.Error]
}

// reach connects to hop, which listens at to.
func (t *trip) reach(ctx context.Context, to target.Target, hop fault.Hop) (Conn, error) {
	result, err := t.Runner.Run(ctx, func(ctx context.Context, d *dial.Dial) error { return t.connect(ctx, d, to, hop) })
	if err != nil {
		return Conn{}, err
	}
	return newConn(result, hop, func() bool { return t.fellBackAfter.Load() != nil }), nil
}

// connect returns once the dial has ended, which on an old server may be long after reach has returned.
func (t *trip) connect(ctx context.Context, d *dial.Dial, to target.Target, hop fault.Hop) error {
	err := t.Leg.Connect(ctx, d, to, hop)
	if err == nil {
		return nil
	}
	failure := fault.Blame(err, hop, fault.Unreachable)
	_, chosen := chosenCarrier(ctx)
	if t.Fallback == nil || chosen || !d.CanGoOn() || !t.Fallback.When(ctx, to, failure) {
		return failure
	}
	t.fellBackAfter.Store(failure)
	err = t.Fallback.Leg.Connect(ctx, d, to, hop)
	if !errors.Is(err, fault.Denied) {
		t.Fallback.Taken()
	}
	if err != nil {
		return t.blame(err, hop)
	}
	return nil
}

// blame names a failure. After a fallback it names the first one too, since that is what the operator has to mend.
func (t *trip) blame(err error, hop fault.Hop) *fault.Error {
	failure := fault.Blame(err, hop, fault.Unreachable)
	first := t.fellBackAfter.Load()
	if first == nil || failure.Fallback {
		return failure
	}
	// A name that this network does not know is the data plane's, so there was nothing to fall back on.
	if failure.Hop == fault.LocalDNS && first.TunnelDown() {
		detail := fmt.Errorf("%w (no fallback, since %s)", cmp.Or[error](first.Err, first.Cause), failure.Summary())
		return &fault.Error{Hop: first.Hop, Cause: first.Cause, Err: detail, Fallback: true}
	}
	detail := fmt.Errorf("%w (a fallback, after %s)", failure.Err, first.Summary())
	return &fault.Error{Hop: failure.Hop, Cause: failure.Cause, Err: detail, Fallback: true, Address: failure.Address}
}
