package sock

import "net"

// ResetIfKilled has c's peer see a reset if the process dies. Without it, the kernel would
// send an EOF that passes for the stream's own. Only [CloseInOrder] undoes it.
func ResetIfKilled(c net.Conn) { setLinger(c, 0) }

// CloseInOrder closes c behind all that was written to it.
func CloseInOrder(c net.Conn) {
	setLinger(c, -1)
	_ = c.Close()
}

func setLinger(c net.Conn, seconds int) {
	if socket, ok := Unwrap(c).(*net.TCPConn); ok {
		_ = socket.SetLinger(seconds)
	}
}

// Reset closes c so that its peer sees an error rather than an end, where c can show one.
func Reset(c net.Conn) {
	below := Unwrap(c)
	if own, ok := below.(interface{ Reset() }); ok {
		own.Reset()
	} else {
		setLinger(below, 0)
		_ = below.Close() // before TLS can send its close_notify
	}
	_ = c.Close()
}

// Lingerer is a connection that holds memory for a while after its Close.
type Lingerer interface {
	// WhenGone calls f once that is over, perhaps at once. f must not wait.
	WhenGone(f func())
}

// WhenGone calls f once c, which has been closed, holds nothing more.
func WhenGone(c net.Conn, f func()) {
	for {
		switch layer := c.(type) {
		case Lingerer:
			layer.WhenGone(f)
			return
		case interface{ NetConn() net.Conn }:
			c = layer.NetConn()
		default:
			f()
			return
		}
	}
}
