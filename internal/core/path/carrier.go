package path

import (
	"context"
	"net"
	"time"

	"golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/base/early"
	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
)

// Carrier connects to one "host:port". hop is who is expected to listen there.
type Carrier interface {
	Connect(ctx context.Context, address string, hop fault.Hop) (Conn, error)
}

// TCP connects from this network.
type TCP struct{}

// Connect implements Carrier.
func (TCP) Connect(ctx context.Context, address string, hop fault.Hop) (Conn, error) {
	start := time.Now()
	dialer := net.Dialer{Control: sock.PrepareDial, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 15 * time.Second, Interval: 5 * time.Second, Count: 3}}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if trace.Note(ctx, trace.Connect, address, start, err); err != nil {
		return Conn{}, fault.Blame(err, hop, fault.Unreachable)
	}
	return NewConn(conn, Info{Address: address, Hop: hop, HalfClose: true}), nil
}

// Konnectivity has an agent connect.
type Konnectivity struct {
	Tunnel proxy.ContextDialer
	// Reached is told, for each dial that shows it, whether an agent answered.
	Reached func(bool)
	Memory  *memory.Guard
}

// Connect implements Carrier.
func (k Konnectivity) Connect(ctx context.Context, address string, hop fault.Hop) (Conn, error) {
	conn, err := k.Tunnel.DialContext(memory.With(ctx, k.Memory), "tcp", address)
	gaveUp := err != nil && ctx.Err() != nil
	conn, err = early.Observe(conn, err, func(err error) error {
		if err == nil {
			k.Reached(true)
			return nil
		}
		failure := fault.BlameTunnel(err, hop, fault.Unreachable)
		if failure.Hop == fault.Konnectivity || failure.Hop == fault.Agent {
			k.Reached(false)
		} else if failure.Hop == hop && !gaveUp {
			k.Reached(true)
		}
		return failure
	})
	return NewConn(conn, Info{Address: address, Hop: fault.Konnectivity, SharedQueue: true}), err
}

// DialFunc is a ContextDialer for TCP.
type DialFunc func(ctx context.Context, address string) (net.Conn, error)

// DialContext implements proxy.ContextDialer.
func (f DialFunc) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	return f(ctx, address)
}

// AsDialer offers a carrier to packages that know nothing of paths.
func AsDialer(c Carrier, hop fault.Hop) DialFunc {
	return func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := c.Connect(ctx, address, hop)
		return conn.Conn, err
	}
}
