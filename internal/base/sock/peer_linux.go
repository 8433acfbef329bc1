package sock

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

func socketPeer(c net.Conn) Peer {
	if _, isUnix := c.(*net.UnixConn); isUnix {
		return Peer{Known: true, Gone: poll(c)&unix.POLLHUP != 0}
	}
	local, ok := c.LocalAddr().(*net.TCPAddr)
	remote, ok2 := c.RemoteAddr().(*net.TCPAddr)
	switch {
	case socketWasReset(c):
		return Peer{Known: true, Gone: true}
	case !ok || !ok2:
		return Peer{}
	case DiagRefused() != nil:
		return table.lookUp(remote.AddrPort(), local.AddrPort())
	}
	peer, _ := diagnose(remote.AddrPort(), local.AddrPort())
	return peer
}

// DiagRefused says why sock_diag(7) cannot be used, as under container-selinux before 2.242.
var DiagRefused = sync.OnceValue(func() error {
	_, err := diagnose(netip.AddrPort{}, netip.AddrPort{})
	return err
})

// diagnose looks up the socket at src with sock_diag.
//
//	request: nlmsghdr(16) family protocol ext pad states(4) id(48)
//	id:      sport(2) dport(2) src(16) dst(16) if(4) cookie(8)
//	reply:   nlmsghdr(16) family state timer retrans id(48) expires rqueue wqueue uid inode
func diagnose(src, dst netip.AddrPort) (Peer, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return Peer{}, err
	}
	defer unix.Close(fd)
	var req [72]byte
	native := binary.NativeEndian
	native.PutUint32(req[0:], uint32(len(req)))
	native.PutUint16(req[4:], unix.SOCK_DIAG_BY_FAMILY)
	native.PutUint16(req[6:], unix.NLM_F_REQUEST)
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
		return Peer{}, err
	}
	var reply [256]byte
	n, err := unix.Read(fd, reply[:])
	// Without an exact match the kernel may offer a listener on that port.
	if err != nil || n < 88 || native.Uint16(reply[4:]) != unix.SOCK_DIAG_BY_FAMILY || reply[17] == unix.BPF_TCP_LISTEN {
		return Peer{}, err
	}
	return Peer{Known: true, Unread: native.Uint32(reply[72:]), Gone: native.Uint32(reply[84:]) == 0}, nil
}

// socketTable is /proc/net/tcp, which says the same but can only be read whole.
type socketTable struct {
	mu sync.Mutex
	// began and ended are those of the last reading.
	began, ended time.Time
	peers        map[[2]netip.AddrPort]Peer
}

var table socketTable

// tableRest is the least time between two readings.
const tableRest = 100 * time.Millisecond

// lookUp waits for the next reading, which all who ask meanwhile share. An older one would miss a close that has just come.
func (t *socketTable) lookUp(src, dst netip.AddrPort) Peer {
	asked := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.began.Before(asked) {
		time.Sleep(time.Until(t.ended.Add(tableRest)))
		t.began = time.Now()
		t.peers = map[[2]netip.AddrPort]Peer{}
		t.add("/proc/net/tcp")
		t.add("/proc/net/tcp6")
		t.ended = time.Now()
	}
	plain := func(a netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(a.Addr().Unmap(), a.Port()) }
	return t.peers[[2]netip.AddrPort{plain(src), plain(dst)}]
}

// add reads lines of "N: ADDRESS:PORT ADDRESS:PORT STATE SENDING:UNREAD TIMER RETRANSMITS UID PROBES INODE".
func (t *socketTable) add(path string) {
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	const timeWait = " 06 " // most lines, after a busy minute
	for lines := bufio.NewScanner(file); lines.Scan(); {
		if bytes.Contains(lines.Bytes(), []byte(timeWait)) {
			continue
		}
		if f := strings.Fields(lines.Text()); len(f) > 9 {
			_, text, _ := strings.Cut(f[4], ":")
			unread, _ := strconv.ParseUint(text, 16, 32)
			t.peers[[2]netip.AddrPort{parseEnd(f[1]), parseEnd(f[2])}] = Peer{Known: true, Unread: uint32(unread), Gone: f[9] == "0"}
		}
	}
}

// parseEnd reads an address as the kernel prints it: in words of the machine's own order.
func parseEnd(text string) netip.AddrPort {
	host, port, _ := strings.Cut(text, ":")
	words, _ := hex.DecodeString(host)
	for at := 0; at+4 <= len(words); at += 4 {
		binary.NativeEndian.PutUint32(words[at:], binary.BigEndian.Uint32(words[at:]))
	}
	addr, _ := netip.AddrFromSlice(words)
	number, _ := strconv.ParseUint(port, 16, 16)
	return netip.AddrPortFrom(addr.Unmap(), uint16(number))
}
