// Package grpcmode is Konnectivity's grpc mode: streams share one connection to the server, a channel.
package grpcmode

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/tunnel/linger"
	"github.com/kegress/kegress/internal/tunnel/server"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

const (
	// A probe or a rival leaves a channel that has been silent for channelPatience, in case it is the server that is frozen.
	channelPatience = 150 * time.Millisecond
	// Only so many rivals a second do. More handshakes would add to the load of a server that is only busy.
	leavingRate = 8
)

// Client opens streams with one identity. It replaces a failed channel itself, at
// the next dial. grpc's own reconnection would back off for longer than a login
// can wait, and could not leave a replica that has no agent.
type Client struct {
	server      *server.Server
	idleTimeout time.Duration
	closing     *linger.Closing
	leaving     *rate.Limiter

	mu      sync.Mutex
	current *channel // takes new streams; nil if there is none
	closed  bool
}

// New does no I/O.
func New(to *server.Server, closing *linger.Closing, idleTimeout time.Duration) *Client {
	return &Client{server: to, closing: closing, idleTimeout: idleTimeout, leaving: rate.NewLimiter(leavingRate, leavingRate)}
}

// Open returns a stream to address.
func (c *Client) Open(ctx context.Context, address string, rival bool) (net.Conn, error) {
	conn, err := c.dial(ctx, address, rival && c.leaving.Allow(), abandonTimeout)
	if err != nil {
		return nil, err
	}
	return c.closing.Wrap(conn), nil
}

// Probe returns nil if an agent answers. host lets the server choose the agent that it would for that host.
func (c *Client) Probe(ctx context.Context, host string) error {
	conn, err := c.dial(ctx, wire.ProbeAddress(host), true, 0)
	if err == nil {
		_ = conn.Close()
	} else if !wire.FromAgent(err) {
		return err
	}
	return nil
}

func (c *Client) dial(ctx context.Context, address string, mayLeave bool, abandoned time.Duration) (net.Conn, error) {
	l := c.acquire(ctx, mayLeave)
	if l == nil {
		return nil, wire.ErrStale // the identity has just changed
	}
	defer c.release(l)
	select {
	case <-l.ready:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if l.err != nil {
		return nil, l.err
	}
	start := time.Now()
	conn, err := dialStream(ctx, l, address, abandoned, c.share(l))
	trace.Note(ctx, trace.Agent, address, start, err)
	switch {
	case errors.Is(err, wire.ErrStale), errors.Is(err, wire.ErrNoAgent), errors.Is(err, wire.ErrAgentSilent):
		c.retire(l)
	case mayLeave && (err == nil || wire.FromAgent(err)):
		c.adopt(l)
	}
	return conn, err
}

func (c *Client) acquire(ctx context.Context, mayLeave bool) *channel {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.current
	switch {
	case c.closed:
		return nil
	case mayLeave && (l == nil || l.silentSince(time.Now().Add(-channelPatience))):
		l = newChannel(ctx, c.server, c.retire)
	case l == nil:
		l = newChannel(ctx, c.server, c.retire)
		c.current = l
	}
	l.users++
	return l
}

// share adds a user to a channel that has one, and returns its release.
func (c *Client) share(l *channel) func() {
	c.mu.Lock()
	defer c.mu.Unlock()
	l.users++
	return func() { c.release(l) }
}

// adopt gives new streams to a new channel, which has reached an agent, unless the current one has spoken meanwhile.
func (c *Client) adopt(l *channel) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed && !l.retired && c.current != l && (c.current == nil || c.current.silentSince(l.began)) {
		c.retireLocked(c.current)
		c.current = l
	}
}

// retire gives l no more streams, and closes it after its last.
func (c *Client) retire(l *channel) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retireLocked(l)
}

func (c *Client) retireLocked(l *channel) {
	if l == nil {
		return
	}
	l.retired = true
	if c.current != l {
		return
	}
	c.current = nil
	if l.idle != nil {
		l.idle.Stop()
	}
	if l.users == 0 {
		go l.close()
	}
}

func (c *Client) release(l *channel) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l.users--
	switch {
	case l.users > 0:
	case c.current != l:
		go l.close()
	case l.idle != nil:
		l.idle.Reset(c.idleTimeout)
	default:
		l.idle = time.AfterFunc(c.idleTimeout, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			if l.users == 0 {
				c.retireLocked(l)
			}
		})
	}
}

// Close drops the channel once its streams have ended.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.retireLocked(c.current)
}
