package tunnel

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
)

const (
	connectTimeout = 3 * time.Second
	// After a failure, callers who can go another way should not wait long.
	reconnectTimeout = time.Second
	handshakeTimeout = 5 * time.Second
	// A burst that handshakes all at once would time out all at once.
	maxHandshakes = 64
	// A link that acknowledges nothing for this long has failed.
	linkTimeout = 30 * time.Second
)

// server makes connections to the Konnectivity server with one identity.
type server struct {
	network, address string
	forward          proxy.ContextDialer
	tls              *tls.Config
	handshakes       chan struct{}
	failing          atomic.Bool
}

func newServer(config Config) *server {
	if config.UDS != "" {
		return &server{network: "unix", address: config.UDS, forward: new(net.Dialer)}
	}
	s := &server{network: "tcp", address: config.Address, forward: config.Forward, handshakes: make(chan struct{}, maxHandshakes)}
	if config.TLS != nil {
		host, _, _ := net.SplitHostPort(config.Address)
		s.tls = config.TLS.Clone()
		s.tls.ServerName = cmp.Or(s.tls.ServerName, host)
		s.tls.ClientSessionCache = tls.NewLRUClientSessionCache(1)
		// Small first records help on a lossy long path; this one is neither.
		s.tls.DynamicRecordSizingDisabled = true
		s.tls.NextProtos = []string{"http/1.1"}
		if config.Mode == GRPC {
			s.tls.NextProtos = []string{"h2"}
		}
	}
	return s
}

func (s *server) dial(ctx context.Context) (conn net.Conn, err error) {
	defer func(start time.Time) { trace.Note(ctx, trace.MTLS, s.address, start, err) }(time.Now())
	if s.tls == nil && s.network == "tcp" {
		return nil, fmt.Errorf("%w: no client certificate is set", ErrTLS)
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
	bounded, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secured, err := handshake(bounded, conn, s.tls)
	switch {
	case err == nil:
		secured.strict = true
		return secured, nil
	case isRejection(err):
		return nil, fmt.Errorf("%w: %w", ErrTLS, err)
	}
	return nil, fmt.Errorf("%w: handshake with %s: %w", ErrUnreachable, s.address, err)
}

func (s *server) connect(ctx context.Context) (net.Conn, error) {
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
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	if s.network == "tcp" {
		sock.SetUserTimeout(conn, linkTimeout)
	}
	return conn, nil
}

// overdue decides whether a dial on conn that has had no answer for so long
// should go on waiting.
func overdue(conn net.Conn, waited time.Duration) error {
	if sock.Retransmitting(conn) {
		return errStale
	}
	if waited >= agentTimeout {
		return fmt.Errorf("%w after %s", ErrAgentSilent, agentTimeout)
	}
	return nil
}

// lost explains a connection that failed before the server answered on it.
// In TLS 1.3 that is also where a rejected client certificate shows.
func lost(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return fmt.Errorf("%w: the server rejected the client certificate: %w", ErrTLS, err)
	}
	return fmt.Errorf("%w (is its mode the same?): %w", errStale, err)
}
