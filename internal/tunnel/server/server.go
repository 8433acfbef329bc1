// Package server makes connections to a Konnectivity server, for either mode.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

const (
	// AgentTimeout is longer than the 5 s after which the agent gives up a dial, so such a silence is not the target's.
	AgentTimeout = 7 * time.Second
	// HandshakeTimeout bounds TLS with the server.
	HandshakeTimeout = 5 * time.Second

	connectTimeout = 3 * time.Second
	// After a failure, callers who can go another way should not wait long.
	reconnectTimeout = time.Second
	// A burst that handshakes all at once would time out all at once.
	maxHandshakes = 64
	// LinkTimeout is how long a link may acknowledge nothing.
	LinkTimeout = 30 * time.Second
)

// Server makes connections to the Konnectivity server with one identity.
type Server struct {
	network, address string
	forward          proxy.ContextDialer
	tls              *tls.Config
	handshakes       chan struct{}
	failing          atomic.Bool
	latest           atomic.Pointer[Replica]
}

// Unix returns the server at a socket's path.
func Unix(path string, forward proxy.ContextDialer) *Server {
	return &Server{network: "unix", address: path, forward: forward}
}

// TCP returns the server at "host:port", which speaks the ALPN protocol. Without config its dials fail.
func TCP(address string, forward proxy.ContextDialer, config *tls.Config, protocol string) *Server {
	s := &Server{network: "tcp", address: address, forward: forward, handshakes: make(chan struct{}, maxHandshakes)}
	if config != nil {
		host, _, _ := net.SplitHostPort(address)
		s.tls = config.Clone()
		s.tls.ServerName = cmp.Or(s.tls.ServerName, host)

		// Small first records help on a lossy long path; this one is neither.
		s.tls.DynamicRecordSizingDisabled = true
		s.tls.NextProtos = []string{protocol}
	}
	return s
}

// Dial returns a connection that has finished its handshake.
func (s *Server) Dial(ctx context.Context) (net.Conn, error) {
	latest := s.latest.Load()
	if latest != nil && time.Since(latest.met) > time.Hour {
		latest = nil // its ticket must outlast the stream
	}
	return s.dial(ctx, latest)
}

func (s *Server) dial(ctx context.Context, offered *Replica) (conn net.Conn, err error) {
	defer func(start time.Time) { trace.Note(ctx, trace.MTLS, s.address, start, err) }(time.Now())
	if s.tls == nil && s.network == "tcp" {
		return nil, fmt.Errorf("%w: no client certificate is set", wire.ErrTLS)
	}
	if conn, err = s.connect(ctx); err != nil || s.tls == nil {
		return conn, err
	}
	select {
	case s.handshakes <- struct{}{}:
		defer func() { <-s.handshakes }()
	case <-ctx.Done():
		_ = conn.Close()
		return nil, ctx.Err()
	}
	bounded, cancel := context.WithTimeout(ctx, HandshakeTimeout)
	defer cancel()
	t := &tickets{server: s, replica: offered}
	secured, err := wire.Handshake(bounded, conn, t.config())
	switch {
	case err == nil:
		secured.Strict = true
		return &replicaConn{secured, t.replica}, nil
	case wire.IsRejection(err):
		return nil, fmt.Errorf("%w: %w", wire.ErrTLS, err)
	}
	return nil, fmt.Errorf("%w: handshake with %s: %w", wire.ErrUnreachable, s.address, err)
}

func (s *Server) connect(ctx context.Context) (net.Conn, error) {
	timeout := connectTimeout
	if s.failing.Load() {
		timeout = reconnectTimeout
	}
	bounded, cancel := context.WithTimeout(trace.With(ctx, nil), timeout)
	defer cancel()
	conn, err := s.forward.DialContext(bounded, s.network, s.address)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	s.failing.Store(err != nil)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", wire.ErrUnreachable, err)
	}
	if s.network == "tcp" {
		sock.SetUserTimeout(conn, LinkTimeout)
	}
	return conn, nil
}

// Overdue decides whether a dial on conn that has had no answer for so long
// should go on waiting.
func Overdue(conn net.Conn, waited time.Duration) error {
	if sock.Retransmitting(conn) {
		return wire.ErrStale
	}
	if waited >= AgentTimeout {
		return fmt.Errorf("%w after %s", wire.ErrAgentSilent, AgentTimeout)
	}
	return nil
}

// Lost explains a connection that failed before the server answered on it.
// In TLS 1.3 that is also where a rejected client certificate shows.
func Lost(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return fmt.Errorf("%w: the server rejected the client certificate: %w", wire.ErrTLS, err)
	}
	return fmt.Errorf("%w (is its mode the same?): %w", wire.ErrStale, err)
}
