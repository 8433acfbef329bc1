package sock

import (
	"net"
	"syscall"
)

// Peer is the state of the other end of a connection within one network
// namespace, as between a pod's containers. It is zero if that is unknown.
type Peer struct {
	// Unread counts bytes that have arrived but that the peer has not read.
	Unread uint32
	// Gone is set if the peer closed its socket rather than half-closing it,
	// which looks the same on the wire.
	Gone bool
}

// Control runs f on c's descriptor, if it has one.
func Control(c net.Conn, f func(fd int)) {
	if sc, ok := c.(syscall.Conn); ok {
		if raw, err := sc.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { f(int(fd)) })
		}
	}
}
