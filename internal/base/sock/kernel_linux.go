package sock

import (
	"encoding/binary"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// Retransmitting reports whether sent data has gone unacknowledged twice,
// which tells a dead link from a peer that is slow to answer.
func Retransmitting(c net.Conn) (stuck bool) {
	Control(c, func(fd int) {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		stuck = err == nil && info.Retransmits > 0
	})
	return stuck
}

// Undelivered counts bytes written to c that the peer has not acknowledged.
func Undelivered(c net.Conn) int {
	var bytes uint32 // IoctlGetInt would have them in the upper half on a big-endian machine
	Control(c, func(fd int) { bytes, _ = unix.IoctlGetUint32(fd, unix.SIOCOUTQ) })
	return int(bytes)
}

// SetUserTimeout fails c once data has waited d to be acknowledged. Keepalives
// do not cover that case, and the kernel's own limit is a quarter of an hour.
func SetUserTimeout(c net.Conn, d time.Duration) {
	Control(c, func(fd int) {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(d.Milliseconds()))
	})
}

// socketPeer looks the other end of c up with sock_diag(7), which needs no privilege.
//
//	request: nlmsghdr(16) family protocol ext pad states(4) id(48)
//	id:      sport(2) dport(2) src(16) dst(16) if(4) cookie(8)
//	reply:   nlmsghdr(16) family state timer retrans id(48) expires rqueue wqueue uid inode
func socketPeer(c net.Conn) Peer {
	if _, isUnix := c.(*net.UnixConn); isUnix {
		return Peer{Known: true, Gone: poll(c)&unix.POLLHUP != 0}
	}
	if socketWasReset(c) {
		return Peer{Known: true, Gone: true}
	}
	local, ok := c.LocalAddr().(*net.TCPAddr)
	remote, ok2 := c.RemoteAddr().(*net.TCPAddr)
	if !ok || !ok2 {
		return Peer{}
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return Peer{}
	}
	defer unix.Close(fd)

	var req [72]byte
	native := binary.NativeEndian
	native.PutUint32(req[0:], uint32(len(req)))
	native.PutUint16(req[4:], unix.SOCK_DIAG_BY_FAMILY)
	native.PutUint16(req[6:], unix.NLM_F_REQUEST)
	src, dst := remote.AddrPort(), local.AddrPort()
	req[16], req[17] = unix.AF_INET6, unix.IPPROTO_TCP
	if src.Addr().Unmap().Is4() {
		req[16] = unix.AF_INET
	}
	native.PutUint32(req[20:], ^uint32(0))
	binary.BigEndian.PutUint16(req[24:], src.Port())
	binary.BigEndian.PutUint16(req[26:], dst.Port())
	copy(req[28:], src.Addr().Unmap().AsSlice())
	copy(req[44:], dst.Addr().Unmap().AsSlice())
	native.PutUint64(req[64:], ^uint64(0)) // any cookie
	if _, err := unix.Write(fd, req[:]); err != nil {
		return Peer{}
	}
	var reply [256]byte
	n, err := unix.Read(fd, reply[:])
	// Without an exact match the kernel may offer a listener on that port.
	if err != nil || n < 88 || native.Uint16(reply[4:]) != unix.SOCK_DIAG_BY_FAMILY || reply[17] == unix.BPF_TCP_LISTEN {
		return Peer{}
	}
	return Peer{Known: true, Unread: native.Uint32(reply[72:]), Gone: native.Uint32(reply[84:]) == 0}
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
