package path

import (
	"net"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
)

// Conn is a stream and what is known of it. It is no net.Conn itself, since
// package sock would take it for one and miss the stream's own type.
type Conn struct {
	// Conn is nil if the dial has failed.
	Conn net.Conn
	// Info is a function because its answer can change until the dial has ended.
	Info func() Info
}

// Close closes the stream.
func (c Conn) Close() error { return c.Conn.Close() }

// Info is what a connection can do, and whom to name if it breaks.
type Info struct {
	State dial.State
	// Address is what was dialled: the target's or its proxy's.
	Address string
	Hop     fault.Hop
	// HalfClose is set if a FIN reaches the target, and leaves its reply open.
	HalfClose bool
	// SharedQueue is set for plain Konnectivity, where other streams wait while this one is not read.
	SharedQueue bool
	// Fallback is set if it was dialled in the tunnel's place.
	Fallback bool
	// Gateway is nil unless it goes through one.
	Gateway trace.Session
}

// NewConn pairs conn with an Info that never changes.
func NewConn(conn net.Conn, info Info) Conn { return Conn{conn, func() Info { return info }} }

// GatewayStream is a stream of a session with a gateway.
type GatewayStream interface {
	Session() trace.Session
	// Bypass returns the way past all gateways, and whom to tell if that has worked where this one has failed.
	Bypass() (agents Carrier, detoured func(*fault.Error))
}

func newConn(result dial.Result, hop fault.Hop, fellBack func() bool) Conn {
	describe := func() Info {
		status := result.Status()
		info := Info{State: status.State, Address: status.Key.Address, Hop: hop, HalfClose: true, Fallback: fellBack()}
		if stream, ok := sock.Unwrap(result.Conn).(GatewayStream); ok {
			info.Hop = fault.Gateway
			info.Gateway = stream.Session()
		} else if status.Key.Carrier != direct {
			info.Hop = fault.Konnectivity
			info.HalfClose = false
			info.SharedQueue = true
		}
		return info
	}
	if info := describe(); info.State == dial.Connected {
		return NewConn(result.Conn, info)
	}
	return Conn{result.Conn, describe}
}
