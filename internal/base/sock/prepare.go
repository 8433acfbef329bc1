package sock

import (
	"net"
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

// PrepareDial is a net.Dialer's Control, which calls [Prepare]. It fails a dial rather than take a descriptor ForRefusals.
func PrepareDial(_, _ string, raw syscall.RawConn) (err error) {
	_ = raw.Control(func(fd uintptr) {
		Prepare(int(fd))
		if amongLast(int(fd), ForRefusals) {
			err = syscall.EMFILE
		}
	})
	return err
}
