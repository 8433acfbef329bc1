package mux

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync"

	"github.com/kegress/kegress/internal/base/sock"
)

// Secure runs a handshake as side, which is tls.Client or tls.Server, and returns
// a carrier. It owns conn, also if it fails.
func Secure(ctx context.Context, conn net.Conn, side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	below := &corked{Conn: conn}
	secured := side(below, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("TLS: %w", err)
	}
	return &secure{secured, below}, nil
}

// secure passes the records of one write on together, since each write below becomes a Konnectivity packet.
type secure struct {
	*tls.Conn
	below *corked
}

func (c *secure) Write(p []byte) (int, error) {
	buf := sock.Borrow()
	defer buf.Release()
	c.below.cork(buf[:0])
	n, err := c.Conn.Write(p)
	if below := c.below.uncork(); below != nil {
		return 0, below
	}
	return n, err
}

// Close sends no close_notify, which could wait. A session tells its own end from a cut.
func (c *secure) Close() error { return c.below.Close() }

type corked struct {
	net.Conn
	mu   sync.Mutex // TLS also writes when it reads
	held []byte     // nil unless corked
}

func (c *corked) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held == nil {
		return c.Conn.Write(p)
	}
	c.held = append(c.held, p...)
	return len(p), nil
}

func (c *corked) cork(buf []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = buf
}

func (c *corked) uncork() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, err := c.Conn.Write(c.held)
	c.held = nil
	return err
}
