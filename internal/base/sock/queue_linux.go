package sock

import (
	"net"
	"sync"

	"golang.org/x/sys/unix"
)

// ShortenQueue has a TCP socket, or those that a listener accepts, hold little
// that the peer has no room for. The kernel would take megabytes, and ask for
// more in bursts as large.
func ShortenQueue(fd uintptr) {
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 16<<10)
}

// Bound shortens c's queue, and fixes its receive buffer at so many bytes.
func Bound(c net.Conn, bytes int) {
	if !canStartSmall() {
		bytes = max(bytes, 128<<10) // it has offered the kernel's own, and would drop packets with less
	}
	Control(c, func(fd int) {
		ShortenQueue(uintptr(fd))
		// The kernel doubles it, for its overhead.
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, bytes/2)
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_WINDOW_CLAMP, bytes/2)
	})
}

// canStartSmall holds from Linux 5.15 on. Before, a socket that starts small can never have a large window.
var canStartSmall = sync.OnceValue(func() bool {
	fd, _ := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	defer unix.Close(fd)
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, 0) == nil
})

// StartSmall is for a new socket or a listener, in a [Frugal] program. The kernel may grow the buffer until Bound is called.
func StartSmall(fd int) {
	if Frugal.Load() && canStartSmall() {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, SmallBuffer/2)
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, 0)
	}
}
