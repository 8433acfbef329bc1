package tunnel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/early"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/trace"
)

// connectCarrier is http-connect mode: one connection to the server a stream.
type connectCarrier struct {
	server  *server
	spares  *spares
	agents  *agents
	closing *closing
	// answersEarly is set once any replica has.
	answersEarly atomic.Bool
}

func (c *connectCarrier) close() { c.spares.close() }

func (c *connectCarrier) open(ctx context.Context, address string) (net.Conn, error) {
	conn := c.spares.take()
	fresh := conn == nil
	if fresh {
		var err error
		if conn, err = c.server.dial(ctx); err != nil {
			return nil, err
		}
	}
	start := time.Now()
	host, _, _ := net.SplitHostPort(address)
	var fields string
	if c.answersEarly.Load() {
		fields = noReadAhead
	}
	r, err := request(ctx, conn, address, fields)
	// If the server is sound, it is the target that has come and gone ahead of the 200.
	if errors.Is(err, errNoReply) && (fresh || len(r.rest) > 0) && c.agents.probe(ctx, host) == nil {
		if err = nil; len(r.rest) == 0 {
			err = errClosedAtOnce
		}
	}
	if trace.Note(ctx, trace.Agent, address, start, err); err != nil {
		_ = conn.Close()
		return nil, c.dropSparesAfter(err)
	}
	s := &stream{Conn: r.stream(conn), closing: c.closing}
	if !r.answeredEarly() {
		// Only a server of this age can deadlock.
		s.probe = func(ctx context.Context) error { return c.agents.probe(ctx, host) }
		c.spares.refillSoon()
		return s, nil
	}
	c.answersEarly.Store(true)
	attempt := &earlyStream{Prefixed: sock.Prefixed{Conn: s}, agents: c.agents, host: host}
	conn, err = early.Observe(early.New(attempt), nil, func(err error) error {
		if err != nil && !errors.Is(err, net.ErrClosed) {
			trace.Note(ctx, trace.Agent, address, start, err)
		}
		return c.dropSparesAfter(err)
	})
	if err == nil {
		conn, err = c.holdIfInDoubt(ctx, conn, host, start)
	}
	if err == nil {
		c.spares.refillSoon()
	}
	return conn, err
}

// Whatever befell one connection has probably befallen the others.
func (c *connectCarrier) dropSparesAfter(err error) error {
	if errors.Is(err, errStale) || errors.Is(err, ErrAgentSilent) {
		c.spares.drop()
	}
	return err
}

// holdIfInDoubt keeps an early 200 from the caller while there may be no agent
// behind it. Once the caller has written, a failure can no longer be given as a
// reply, and sometimes not retried.
func (c *connectCarrier) holdIfInDoubt(ctx context.Context, conn net.Conn, host string, since time.Time) (net.Conn, error) {
	if c.agents.missingWithin(waryFor) {
		early.WaitFor(ctx, conn, missingWait)
	}
	if early.Pending(conn) && c.agents.unproven() {
		waiting, stop := context.WithCancel(ctx)
		defer stop()
		go func() {
			defer stop()
			_ = early.Wait(waiting, conn)
		}()
		err := c.agents.awaitAnswer(waiting, host, since)
		if early.Pending(conn) && (errors.Is(err, ErrAgentSilent) || ctx.Err() != nil) {
			_ = conn.Close()
			return nil, c.dropSparesAfter(cmp.Or(err, ctx.Err()))
		}
		if c.agents.missingWithin(missingFor) { // the probes have just found that
			early.WaitFor(ctx, conn, missingWait)
		}
	}
	return early.Result(conn, nil)
}

// request asks for address. The caller closes conn.
func request(ctx context.Context, conn net.Conn, address, fields string) (*reply, error) {
	r, err := connect(ctx, conn, address, fields, func(waited time.Duration) error { return overdue(conn, waited) })
	if errors.Is(err, errNotHTTP) {
		err = r.findEstablished(conn)
	} else if errors.Is(err, io.EOF) && r.seen == 0 {
		err = errNoReply
	}
	switch {
	case err == nil && r.ok():
		return r, nil
	case err == nil && r.status < http.StatusInternalServerError:
		return r, fmt.Errorf("%w: the Konnectivity server answered %d", ErrBadReply, r.status)
	case err == nil:
		return r, dialFailure(r.body(conn))
	case errors.Is(err, errNoReply) && len(r.rest) > 0:
		return r, fmt.Errorf("%w, and %w (is the server in grpc mode?)", errNotHTTP, err)
	case errors.Is(err, ErrBadReply):
		return r, fmt.Errorf("%w (is the server in grpc mode?)", err)
	case ctx.Err() != nil, errors.Is(err, errStale), errors.Is(err, ErrAgentSilent):
		return r, err
	}
	return r, lost(err)
}
