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

// Goal is what a carrier is to connect to.
type Goal struct {
	// Addresses are "host:port". There is at least one.
	Addresses []string
	// Name is what they were looked up by, if they were.
	Name string
	// Hop is expected to listen there.
	Hop fault.Hop
}

// Carrier is who connects: this process, an agent, or a gateway.
type Carrier interface {
	// Connect has d try the goal's addresses.
	Connect(ctx context.Context, d *dial.Dial, goal Goal) error
}

// Each is a Carrier that makes one attempt for each address.
type Each func(address string, hop fault.Hop) dial.Attempt

// Connect implements Carrier.
func (each Each) Connect(_ context.Context, d *dial.Dial, goal Goal) error {
	attempts := make([]dial.Attempt, len(goal.Addresses))
	for i, address := range goal.Addresses {
		attempts[i] = each(address, goal.Hop)
	}
	return d.Try(attempts)
}

// direct is in the key of an attempt from this network.
const direct = "direct"

// Direct connects from this network with connect, which is [DialTCP] unless a test has its own.
func Direct(connect DialFunc) Each {
	return func(address string, hop fault.Hop) dial.Attempt {
		return dial.Attempt{
			Key:  dial.Key{Carrier: direct, Address: address},
			Open: func(ctx context.Context, _ bool) (net.Conn, error) { return connect(ctx, address) },
			Explain: func(err error) (dial.Scope, error) {
				return dial.OfAddress, fault.Blame(err, hop, fault.Unreachable).At(address, "")
			},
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
			return scope, failure.At(address, "")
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
			return c.Connect(ctx, d, Goal{Addresses: []string{address}, Hop: hop})
		})
		return result.Conn, err
	}
}
