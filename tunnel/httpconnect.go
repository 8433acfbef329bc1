package tunnel

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/kegress/kegress/internal/base/trace"
)

// connectCarrier is http-connect mode: one connection to the server a stream.
type connectCarrier struct {
	server *server
	spares *spares
}

func (c *connectCarrier) close() { c.spares.close() }

func (c *connectCarrier) open(ctx context.Context, address string) (net.Conn, error) {
	conn := c.spares.take()
	if conn == nil {
		var err error
		if conn, err = c.server.dial(ctx); err != nil {
			return nil, err
		}
	}
	start := time.Now()
	conn, err := request(ctx, conn, address)
	trace.Note(ctx, trace.Agent, address, start, err)
	switch {
	case err == nil:
		c.spares.refillSoon()
	case errors.Is(err, errStale), errors.Is(err, ErrAgentSilent):
		// Whatever befell this connection has probably befallen the others.
		c.spares.drop()
	}
	return conn, err
}

func request(ctx context.Context, conn net.Conn, address string) (net.Conn, error) {
	r, err := connect(ctx, conn, address, "", func(waited time.Duration) error { return overdue(conn, waited) })
	switch {
	case err == nil && r.ok():
		return r.stream(conn), nil
	case err == nil:
		defer conn.Close()
		if r.status < http.StatusInternalServerError {
			return nil, fmt.Errorf("%w: the Konnectivity server answered %d", ErrBadReply, r.status)
		}
		return nil, dialFailure(r.body(conn))
	case errors.Is(err, ErrBadReply):
		return nil, fmt.Errorf("%w (is the server in grpc mode?)", err)
	case ctx.Err() != nil, errors.Is(err, errStale), errors.Is(err, ErrAgentSilent):
		return nil, err
	}
	return nil, lost(err)
}
