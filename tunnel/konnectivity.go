package tunnel

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/base/early"
)

// Mode is the protocol that the Konnectivity server speaks to its clients.
type Mode string

// The values of the server's --mode flag.
const (
	HTTPConnect Mode = "http-connect"
	GRPC        Mode = "grpc"
)

// Config describes a Konnectivity server.
type Config struct {
	// Mode is HTTPConnect if empty.
	Mode Mode
	// Address is the server's "host:port". It needs TLS.
	Address string
	// UDS is the path of the server's Unix socket, used instead of Address and TLS.
	UDS string
	// TLS holds the roots and the client certificate. If it is nil, dials to
	// Address fail until SetTLS is called.
	TLS *tls.Config
	// Forward reaches Address. Nil is a net.Dialer.
	Forward proxy.ContextDialer
	// MaxSpares bounds the connections handshaken ahead of need in HTTPConnect
	// mode. Zero is 4; a negative number is none.
	MaxSpares int
	// IdleTimeout is how long an unused connection to the server is kept. Zero
	// is 30 s. The server drops a spare after 60 s.
	IdleTimeout time.Duration
	// OnSpares, if set, is told each change in the number of spares. It must not block.
	OnSpares func(delta int)
}

const (
	// The agent gives up a dial after 5 s, so a longer silence is not the target's.
	agentTimeout  = 7 * time.Second
	staleAttempts = 3
)

// A carrier opens streams in one mode with one identity.
type carrier interface {
	open(ctx context.Context, address string) (net.Conn, error)
	// close drops what is kept for later. Open streams live on.
	close()
}

// Konnectivity dials through a Konnectivity server. It starts nothing until
// it is used, and holds nothing once it has been idle for IdleTimeout.
type Konnectivity struct {
	config   Config
	replicas replicas
	closing  closing

	mu      sync.Mutex
	carrier carrier // nil once closed
}

// NewKonnectivity checks config. It does no I/O.
func NewKonnectivity(config Config) (*Konnectivity, error) {
	config.Mode = cmp.Or(config.Mode, HTTPConnect)
	config.MaxSpares = cmp.Or(config.MaxSpares, 4)
	config.IdleTimeout = cmp.Or(config.IdleTimeout, 30*time.Second)
	if config.Mode != HTTPConnect && config.Mode != GRPC {
		return nil, fmt.Errorf("the Konnectivity mode %q is neither %s nor %s", config.Mode, HTTPConnect, GRPC)
	}
	if _, _, err := net.SplitHostPort(config.Address); err != nil && config.UDS == "" {
		return nil, fmt.Errorf("the Konnectivity server needs a host:port or a Unix socket: %w", err)
	}
	if config.Forward == nil {
		config.Forward = new(net.Dialer)
	}
	if config.OnSpares == nil {
		config.OnSpares = func(int) {}
	}
	k := &Konnectivity{config: config}
	k.carrier = k.newCarrier(config)
	return k, nil
}

func (k *Konnectivity) newCarrier(config Config) carrier {
	server := newServer(config)
	if config.Mode == GRPC {
		return &grpcCarrier{server: server, idleTimeout: config.IdleTimeout, closing: &k.closing}
	}
	return &connectCarrier{server: server, spares: newSpares(config, server.dial), agents: &agents{server: server}, closing: &k.closing}
}

// SetTLS changes the identity. Open streams live on; the old identity's
// sessions and spares are dropped, and it carries no new stream.
func (k *Konnectivity) SetTLS(config *tls.Config) {
	next := k.config
	next.TLS = config
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.carrier != nil {
		k.carrier.close()
		k.carrier = k.newCarrier(next)
	}
}

// Close drops kept connections and fails later dials. Open streams live on.
// Those that were closed with data in motion are given up to 4 s to settle.
func (k *Konnectivity) Close() error {
	k.mu.Lock()
	if k.carrier != nil {
		k.carrier.close()
		k.carrier = nil
	}
	k.mu.Unlock()
	k.closing.wait(2 * lingerLimit)
	return nil
}

// DialContext has an agent connect to address. A name in it is resolved by
// the agent's node. A dead spare or a replica without an agent is retried.
//
// A server that answers before it dials tells of a failure only afterwards. The
// same errors then come from the connection's first Read or Write.
func (k *Konnectivity) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	address, err := checkAddress(network, address)
	if err != nil {
		return nil, err
	}
	return k.dial(ctx, address, 0, 0)
}

// dial has met so many dead connections, and replicas without an agent.
func (k *Konnectivity) dial(ctx context.Context, address string, stale, missed int) (net.Conn, error) {
	k.mu.Lock()
	c := k.carrier
	k.mu.Unlock()
	switch {
	case c == nil:
		return nil, net.ErrClosed
	case !k.replicas.allow(missed):
		return nil, ErrNoAgent
	}
	conn, err := c.open(ctx, address)
	conn, err = early.Observe(conn, err, func(err error) error {
		if err == nil || fromAgent(err) {
			k.replicas.found(missed)
		}
		return err
	})
	return early.Retry(ctx, conn, err, func(ctx context.Context, err error) (net.Conn, error) {
		switch {
		case ctx.Err() != nil && !errors.Is(err, ctx.Err()):
			return nil, fmt.Errorf("%w: %w", ctx.Err(), err)
		case errors.Is(err, errStale) && stale+1 < staleAttempts:
			return k.dial(ctx, address, stale+1, missed)
		case errors.Is(err, ErrNoAgent):
			return k.dial(ctx, address, stale, missed+1)
		}
		return nil, err
	})
}
