// Package httpconnect is Konnectivity's http-connect mode: one connection to the server for each stream.
package httpconnect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/tunnel/linger"
	"github.com/kegress/kegress/internal/tunnel/server"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

// Client opens streams with one identity.
type Client struct {
	server  *server.Server
	spares  *spares
	closing *linger.Closing
	// answersEarly is set once any replica has.
	answersEarly atomic.Bool
	searches     *searches
}

// New does no I/O.
func New(to *server.Server, closing *linger.Closing, config Spares) *Client {
	return &Client{server: to, spares: newSpares(config, to.Dial), searches: newSearches(to), closing: closing}
}

// Close drops the spares. Open streams live on.
func (c *Client) Close() { c.spares.close() }

// Open returns a stream to address. From a server that answers early, its dial may yet fail.
func (c *Client) Open(ctx context.Context, address string, rival bool) (net.Conn, error) {
	var conn net.Conn
	switch {
	case dial.IsForTransport(ctx):
	case rival:
		c.spares.drop() // whatever befell one connection has probably befallen the others
	default:
		conn = c.spares.take()
	}
	fresh := conn == nil
	if fresh {
		var err error
		conn, err = c.server.Dial(ctx)
		if err != nil {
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
	if errors.Is(err, errNoReply) && (fresh || len(r.Rest) > 0) && c.Probe(ctx, host) == nil {
		err = nil
		if len(r.Rest) == 0 {
			err = wire.ErrClosedAtOnce
		}
	}
	trace.Note(ctx, trace.Agent, address, start, err)
	if err != nil {
		_ = conn.Close()
		if errors.Is(err, wire.ErrStale) {
			c.spares.drop()
		}
		return nil, err
	}
	if answeredEarly(r) {
		c.answersEarly.Store(true)
		return &earlyStream{stream: c.newStream(ctx, conn, r, host), spares: c.spares}, nil
	}
	c.spares.refillSoon()
	return c.newStream(ctx, conn, r, host), nil
}

// Probe returns nil if an agent answers. host lets the server choose the agent that it would for that host.
func (c *Client) Probe(ctx context.Context, host string) error {
	conn, err := c.server.Dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return probe(ctx, conn, host)
}

func probe(ctx context.Context, conn net.Conn, host string) error {
	r, err := request(ctx, conn, wire.ProbeAddress(host), "")
	if err == nil && answeredEarly(r) {
		ctx, cancel := context.WithTimeout(ctx, server.AgentTimeout)
		defer cancel()
		early := &earlyStream{stream: &stream{Prefixed: sock.Prefixed{Conn: conn, Pending: r.Rest}}}
		err = early.screen(ctx)
		if errors.Is(err, io.EOF) {
			err = wire.ErrNoAgent
		} else if errors.Is(err, context.DeadlineExceeded) {
			err = wire.ErrAgentSilent
		}
	}
	if wire.FromAgent(err) {
		return nil
	}
	return err
}

// request asks for address. The caller closes conn.
func request(ctx context.Context, conn net.Conn, address, fields string) (*wire.Reply, error) {
	r, err := wire.Connect(ctx, conn, address, fields, func(waited time.Duration) error { return server.Overdue(conn, waited) })
	if errors.Is(err, wire.ErrNotHTTP) {
		err = findEstablished(r, conn)
	} else if errors.Is(err, io.EOF) && r.Empty() {
		err = errNoReply
	}
	switch {
	case err == nil && r.OK():
		return r, nil
	case err == nil && r.Status < http.StatusInternalServerError:
		return r, fmt.Errorf("%w: the Konnectivity server answered %d", wire.ErrBadReply, r.Status)
	case err == nil:
		return r, wire.DialFailure(r.Body(conn))
	case errors.Is(err, errNoReply) && len(r.Rest) > 0:
		return r, fmt.Errorf("%w, and %w (is the server in grpc mode?)", wire.ErrNotHTTP, err)
	case errors.Is(err, wire.ErrBadReply):
		return r, fmt.Errorf("%w (is the server in grpc mode?)", err)
	case ctx.Err() != nil, errors.Is(err, wire.ErrStale), errors.Is(err, wire.ErrAgentSilent):
		return r, err
	}
	return r, server.Lost(err)
}
