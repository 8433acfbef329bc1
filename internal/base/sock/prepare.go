package sock

import (
	"net"
	"sync/atomic"
	"syscall"
)

// The kernel hands out the lowest free descriptor, so a high one shows that few are left.
const (
	// ForRefusals are the last descriptors, which no stream gets.
	ForRefusals = 24
	// ForProbes are the last of those, which only probes, metrics and files get.
	ForProbes = 12
)

func amongLast(fd int, n uint64) bool {
	var limit syscall.Rlimit
	return syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil && uint64(fd)+n >= uint64(limit.Cur) //nolint:unconvert // it is signed on some systems
}

// AmongLast reports whether c has one of the process's last n descriptors.
func AmongLast(c net.Conn, n uint64) (last bool) {
	Control(c, func(fd int) { last = amongLast(fd, n) })
	return last
}

// SmallBuffer is a receive buffer that takes the first flight of a TLS handshake.
const SmallBuffer = 16 << 10

// Frugal is set by a program whose memory is limited. Its sockets start with a SmallBuffer,
// since a peer can fill one before anything is read.
var Frugal atomic.Bool

// PrepareDial is a net.Dialer's Control. It fails a dial rather than take a descriptor ForRefusals.
func PrepareDial(_, _ string, raw syscall.RawConn) (err error) {
	_ = raw.Control(func(fd uintptr) {
		if amongLast(int(fd), ForRefusals) {
			err = syscall.EMFILE
		} else {
			StartSmall(int(fd))
		}
	})
	return err
}
