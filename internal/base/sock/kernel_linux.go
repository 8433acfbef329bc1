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
func Undelivered(c net.Conn) int {
	var bytes uint32 // IoctlGetInt would have them in the upper half on a big-endian machine
	Control(c, func(fd int) { bytes, _ = unix.IoctlGetUint32(fd, unix.SIOCOUTQ) })
	return int(bytes)
}

// WindowClosed reports that the peer has no room for what waits in c, and still answers when it is asked.
func WindowClosed(c net.Conn) bool {
	info := tcpInfo(c)
	return info.Notsent_bytes > 0 && info.Unacked == 0 && info.Probes < 2
}

// Age is how long ago c was connected, if nothing has been written to it. It is zero unless c is TCP.
func Age(c net.Conn) time.Duration {
	return time.Duration(tcpInfo(c).Last_data_sent) * time.Millisecond
}

func tcpInfo(c net.Conn) (info unix.TCPInfo) {
	Control(c, func(fd int) {
		if got, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			info = *got
		}
	})
	return info
}

// Prepare has a new TCP socket, or those that a listener accepts, take little that the
// peer has no room for. The kernel would take megabytes.
func Prepare(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, Piece) }

// ReceiveBuffer is the most that c may hold unread, with the kernel's overhead. It grows while c is read fast.
func ReceiveBuffer(c net.Conn) int { return bufferSize(c, unix.SO_RCVBUF) }

// SendBuffer is the same for what was written.
func SendBuffer(c net.Conn) int { return bufferSize(c, unix.SO_SNDBUF) }

// FixReceiveBuffer sets that size for good. The kernel may allow less.
func FixReceiveBuffer(c net.Conn, size int) { fixBufferSize(c, unix.SO_RCVBUF, size) }

// FixSendBuffer is the same for the other.
func FixSendBuffer(c net.Conn, size int) { fixBufferSize(c, unix.SO_SNDBUF, size) }

func bufferSize(c net.Conn, which int) (size int) {
	Control(c, func(fd int) { size, _ = unix.GetsockoptInt(fd, unix.SOL_SOCKET, which) })
	return size
}

func fixBufferSize(c net.Conn, which, size int) {
	Control(c, func(fd int) { _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, which, size/2) }) // the kernel doubles it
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
