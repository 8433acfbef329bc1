package sock

import "golang.org/x/sys/unix"

// ShortenQueue has a TCP socket, or those that a listener accepts, hold little
// that the peer has no room for. The kernel would take megabytes, and ask for
// more in bursts as large.
func ShortenQueue(fd uintptr) {
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 16<<10)
}
