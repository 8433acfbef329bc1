package sock

import (
	"net"
	"syscall"
)

// Peer is the state of the other end of a connection.
type Peer struct {
	// Known is set within one network namespace, as between a pod's containers,
	// and for a connection that was reset.
	Known bool
	// Unread counts bytes that have arrived but that the peer has not read.
	Unread uint32
	// Gone is set if the peer closed its socket rather than half-closing it,
	// which looks the same on the wire.
	Gone bool
}

// PeerOf asks about the other end of c.
func PeerOf(c net.Conn) Peer {
	c = Unwrap(c)
	if own, ok := c.(interface{ Peer() Peer }); ok {
		return own.Peer()
	}
	return socketPeer(c)
}

// WasReset reports whether c, which this side has not half-closed, was reset.
// That is what a peer's close does if it leaves bytes unread. Of a socket it is known on Linux only.
func WasReset(c net.Conn) bool {
	if own, ok := Unwrap(c).(interface{ WasReset() bool }); ok {
		return own.WasReset()
	}
	return socketWasReset(c)
}

// Unwrap returns the connection below TLS and its like.
func Unwrap(c net.Conn) net.Conn {
	for {
		wrapper, ok := c.(interface{ NetConn() net.Conn })
		if !ok {
			return c
		}
		c = wrapper.NetConn()
	}
}

// Control runs f on c's descriptor, if it has one.
func Control(c net.Conn, f func(fd int)) {
	if sc, ok := Unwrap(c).(syscall.Conn); ok {
		if raw, err := sc.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { f(int(fd)) })
		}
	}
}
