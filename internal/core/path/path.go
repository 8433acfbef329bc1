// Package path holds the ways that a stream can take. Paths nest, as dialers do:
//
//	Limited → Fallback → Proxied → Resolving → a Carrier: TCP, Konnectivity or the gateway
//
// Every error that a path returns is a *fault.Error.
package path

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/early"
	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
)

// Path dials. The caller closes the connection.
type Path interface {
	Dial(ctx context.Context, request Request) (Conn, error)
}

// Request is what a client has asked for.
type Request struct {
	Target target.Target
	// ToProxy stops at the path's proxy, if it has one, for plain HTTP requests.
	ToProxy bool
	// Via and UserAgent are the client's fields, for a CONNECT to a proxy.
	Via       []string
	UserAgent string
}

// Conn is a stream and what is known of it. It is no net.Conn itself, since
// packages early and sock would take it for one and miss the stream's own type.
type Conn struct {
	// Conn is nil if the dial has failed.
	Conn net.Conn
	// Info is a function because its answer can change while [Conn.Pending] holds.
	Info func() Info
}

// Pending reports whether the dial has yet to end, and so may still fail.
func (c Conn) Pending() bool { return early.Pending(c.Conn) }

// Close closes the stream.
func (c Conn) Close() error { return c.Conn.Close() }

// Info is what a connection can do, and whom to name if it breaks.
type Info struct {
	// Address is what was dialled: the target's or its proxy's.
	Address string
	Hop     fault.Hop
	// HalfClose is set if a FIN reaches the target, and leaves its reply open.
	HalfClose bool
	// SharedQueue is set if other streams wait while this one is not read.
	SharedQueue bool
	// Fallback is set if it was dialled in the tunnel's place.
	Fallback bool
	// Gateway is nil unless it goes through one.
	Gateway trace.Session
}

// NewConn pairs conn with an Info that never changes.
func NewConn(conn net.Conn, info Info) Conn { return Conn{conn, func() Info { return info }} }

// amend returns c with its Info changed.
func (c Conn) amend(change func(*Info)) Conn {
	return Conn{c.Conn, func() Info {
		info := c.Info()
		change(&info)
		return info
	}}
}

// OrElse is [early.Retry] for a Conn.
func OrElse(ctx context.Context, first Conn, err error, retry func(context.Context, error) (Conn, error)) (Conn, error) {
	var latest atomic.Pointer[Conn]
	latest.Store(&first)
	conn, err := early.Retry(ctx, first.Conn, err, func(ctx context.Context, failure error) (net.Conn, error) {
		next, err := retry(ctx, failure)
		if err == nil {
			latest.Store(&next)
		}
		return next.Conn, err
	})
	return Conn{conn, func() Info { return latest.Load().Info() }}, err
}

// Refusing fails every dial.
type Refusing struct{ Failure *fault.Error }

// Dial implements Path.
func (p Refusing) Dial(context.Context, Request) (Conn, error) { return Conn{}, p.Failure }

// Limits is shared by all the paths of a dialer.
type Limits struct {
	Timeout    time.Duration
	MaxPending int
	// Memory is started by a program. The library leaves it idle.
	Memory  memory.Guard
	pending atomic.Int64
}

// Limited bounds the time, the number and the memory of a path's dials.
type Limited struct {
	Path   Path
	Limits *Limits
}

// Dial implements Path.
func (p Limited) Dial(ctx context.Context, request Request) (Conn, error) {
	if err := ctx.Err(); err != nil {
		return Conn{}, fault.Blame(err, fault.Client, fault.Canceled)
	}
	defer p.Limits.pending.Add(-1)
	if p.Limits.pending.Add(1) > int64(p.Limits.MaxPending) {
		return Conn{}, fault.Newf(fault.Kegress, fault.Overloaded, "%d dials are under way", p.Limits.MaxPending)
	}
	ctx, cancel := context.WithTimeout(ctx, p.Limits.Timeout)
	defer cancel()
	if err := p.Limits.Memory.Reserve(ctx); err != nil {
		return Conn{}, fault.Blame(err, fault.Kegress, fault.Overloaded)
	}
	defer p.Limits.Memory.Release()
	conn, err := p.Path.Dial(ctx, request)
	conn.Conn, err = early.Result(conn.Conn, err)
	return conn, err
}
