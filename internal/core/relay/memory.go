package relay

import (
	"net"
	"syscall"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/core/fault"
)

var errNoMemory = fault.Newf(fault.Kegress, fault.Overloaded, "memory ran out, and this stream was moving or holding bulk")

// ChargeTo has guard follow what the client's stream buffers. It is called before any data moves.
func (c *Client) ChargeTo(guard *memory.Guard) {
	c.Account = guard.Account(buffers{c})
	c.Account.Bound()
}

// buffers is a client's [memory.Stream].
type buffers struct{ *Client }

// far is nil while kegress itself answers.
func (b buffers) far() net.Conn {
	b.stall.mu.Lock()
	defer b.stall.mu.Unlock()
	return b.stall.far.Conn
}

func (b buffers) Bound(bytes int) {
	sock.Bound(b.Conn, bytes)
	sock.Bound(b.far(), bytes)
}

// Stuck counts a buffer for the read and one for TLS, and what two bounded sockets hold.
func (b buffers) Stuck() memory.Cost {
	far := sock.Unwrap(b.far())
	switch _, isSocket := far.(syscall.Conn); {
	case windowOf(b.Conn) != nil || windowOf(far) != nil: // its data is within the gateway's budget
		return memory.Cost{Kernel: 32 << 10}
	case isSocket:
		return memory.Cost{Process: 160 << 10, Kernel: 112 << 10}
	}
	return memory.Cost{Process: 640 << 10, Kernel: 80 << 10} // gRPC's window
}

// Cut wakes the writers itself, since the goroutine that closes may have a thousand before it.
// The far end is reset, or it would go on taking memory while it lingers.
func (b buffers) Cut() {
	b.noteAbort(errNoMemory)
	_ = b.SetWriteDeadline(deadline.Past)
	go b.Reset()
	if far := b.far(); far != nil {
		_ = far.SetWriteDeadline(deadline.Past)
		go sock.Reset(far)
	}
}
