package sock

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// Retransmitting reports whether sent data has gone unacknowledged twice,
// which tells a dead link from a peer that is slow to answer.
func Retransmitting(c net.Conn) bool { return tcpInfo(c).Retransmits > 0 }

// Undelivered counts bytes written to c that the peer has not acknowledged.
func Undelivered(c net.Conn) int { return queued(c, unix.SIOCOUTQ) }

func unsent(c net.Conn) int { return queued(c, unix.SIOCOUTQNSD) }

// Held counts the bytes in both of c's queues.
func Held(c net.Conn) int { return Undelivered(c) + queued(c, unix.SIOCINQ) }

func queued(c net.Conn, which uint) int {
	var bytes uint32 // IoctlGetInt would have them in the upper half on a big-endian machine
	Control(c, func(fd int) { bytes, _ = unix.IoctlGetUint32(fd, which) })
	return int(bytes)
}

// WindowClosed reports that the peer has no room for what waits in c, and still answers when it is asked.
func WindowClosed(c net.Conn) bool {
	info := tcpInfo(c)
	return info.Notsent_bytes > 0 && info.Unacked == 0 && info.Probes < 2
}

func tcpInfo(c net.Conn) (info unix.TCPInfo) {
	Control(c, func(fd int) {
		if got, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			info = *got
		}
	})
	return info
}

// Prepare has a new TCP socket, or those that a listener accepts, hold little that the
// peer has no room for. The kernel would take megabytes. Its receive buffer starts
// at 16 KiB and grows as it is read. That needs Linux 5.15: before, it could not grow.
func Prepare(fd int) {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, Sip)
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, 0) == nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, Sip/2) // which the kernel doubles
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, 0)
	}
}

// HoldWindow keeps c's receive buffer from growing, or lets it again. It never shrinks it. That is
// only for a peer nearby, which needs no more, and would fill more before memory is next measured.
func HoldWindow(c net.Conn, hold bool) {
	const nearby = 1000 // microseconds
	if tcpInfo(c).Min_rtt > nearby {
		return
	}
	Control(c, func(fd int) {
		size, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
		if hold {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, max(size/2, Sip))
		} else if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, 0) != nil {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, max(size/2, 256<<10))
		}
	})
}

// SetUserTimeout fails c once data has waited d to be acknowledged. Keepalives
// do not cover that case, and the kernel's own limit is a quarter of an hour.
func SetUserTimeout(c net.Conn, d time.Duration) {
	Control(c, func(fd int) {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(d.Milliseconds()))
	})
}

func socketWasReset(c net.Conn) bool {
	events := poll(c)
	if _, isUnix := Unwrap(c).(*net.UnixConn); isUnix {
		return events&unix.POLLERR != 0
	}
	return events&(unix.POLLERR|unix.POLLHUP) != 0
}

// poll returns the conditions that poll(2) reports unasked.
func poll(c net.Conn) (events int16) {
	Control(c, func(fd int) {
		fds := []unix.PollFd{{Fd: int32(fd)}}
		if _, err := unix.Poll(fds, 0); err == nil {
			events = fds[0].Revents
		}
	})
	return events
}
