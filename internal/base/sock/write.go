package sock

import (
	"errors"
	"net"
	"os"
	"syscall"
)

// Write is c.Write, at less cost if c is a TCP socket.
func Write(c net.Conn, p []byte) (written int, err error) {
	socket, isTCP := c.(*net.TCPConn)
	if !isTCP {
		return c.Write(p)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	var failure error
	err = raw.Write(func(fd uintptr) (done bool) {
		for failure = nil; written < len(p) && failure == nil; {
			var n int
			n, failure = writeNow(fd, p[written:])
			written += max(n, 0)
		}
		return !errors.Is(failure, syscall.EAGAIN)
	})
	if err == nil && failure != nil {
		err = &net.OpError{Op: "write", Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError("write", failure)}
	}
	return written, err
}
