package path

import (
	"context"
	"net"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
)

// Carrier is who connects: this process, an agent, or a gateway.
type Carrier interface {
	// Connect has d try some "host:port", at each of which hop is expected to listen.
	Connect(ctx context.Context, d *dial.Dial, addresses []string, hop fault.Hop) error
}

// Each is a Carrier that makes one attempt for each address.
type Each func(address string, hop fault.Hop) dial.Attempt

// Connect implements Carrier.
func (each Each) Connect(_ context.Context, d *dial.Dial, addresses []string, hop fault.Hop) error {
	attempts := make([]dial.Attempt, len(addresses))
	for i, address := range addresses {
		attempts[i] = each(address, hop)
	}
	return d.Try(attempts)
}

// direct is in the key of an attempt from this network.
const direct = "direct"

// Direct connects from this network with connect, which is [DialTCP] unless a test has its own.
func Direct(connect DialFunc) Each {
	return func(address string, hop fault.Hop) dial.Attempt {
		return dial.Attempt{
			Key:     dial.Key{Carrier: direct, Address: address},
			Open:    func(ctx context.Context, _ bool) (net.Conn, error) { return connect(ctx, address) },
			Explain: func(err error) (dial.Scope, error) { return dial.OfAddress, fault.Blame(err, hop, fault.Unreachable) },
		}
	}
}

// DialTCP connects from this network.
func DialTCP(ctx context.Context, address string) (net.Conn, error) {
	start := time.Now()
	keepAlive := net.KeepAliveConfig{Enable: true, Idle: 15 * time.Second, Interval: 5 * time.Second, Count: 3}
	dialer := net.Dialer{Control: sock.PrepareDial, KeepAliveConfig: keepAlive}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	trace.Note(ctx, trace.Connect, address, start, err)
	return conn, err
}

// ByAgent connects through Konnectivity, by the attempts that tunnel makes. unserved is told of each that no agent has served.
func ByAgent(tunnel func(address string) dial.Attempt, unserved func()) Each {
	return func(address string, hop fault.Hop) dial.Attempt {
		attempt := tunnel(address)
		explain := attempt.Explain
		attempt.Explain = func(err error) (dial.Scope, error) {
			scope, err := explain(err)
			failure := fault.BlameTunnel(err, hop, fault.Unreachable)
			if failure.Hop == fault.Konnectivity || failure.Hop == fault.Agent {
				unserved()
			}
			return scope, failure
		}
		return attempt
	}
}

// DialFunc is a ContextDialer for TCP.
type DialFunc func(ctx context.Context, address string) (net.Conn, error)

// DialContext implements proxy.ContextDialer.
func (f DialFunc) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	return f(ctx, address)
}

// AsDialer offers a carrier to packages that know nothing of paths.
func AsDialer(runner *dial.Runner, c Carrier, hop fault.Hop) DialFunc {
	return func(ctx context.Context, address string) (net.Conn, error) {
		result, err := runner.Run(ctx, func(ctx context.Context, d *dial.Dial) error {
			return c.Connect(ctx, d, []string{address}, hop)
		})
		return result.Conn, err
	}
}
