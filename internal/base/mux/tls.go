package mux

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"

	"github.com/kegress/kegress/internal/base/sock"
)

// Secure runs a handshake as side, which is tls.Client or tls.Server, and returns
// a transport. It owns conn, also if it fails.
func Secure(ctx context.Context, conn net.Conn, side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	below := &sock.Corked{Conn: conn}
	secured := side(below, config)
	if err := below.Handshake(ctx, secured); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("TLS: %w", err)
	}
	return &secure{secured, below}, nil
}

type secure struct {
	*tls.Conn
	below *sock.Corked
}

func (c *secure) Write(p []byte) (int, error) { return c.below.WriteThrough(c.Conn, p) }

// Close sends no close_notify, which could wait. A session tells its own end from a cut.
func (c *secure) Close() error { return c.below.Close() }
