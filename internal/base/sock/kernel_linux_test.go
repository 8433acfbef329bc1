package sock

import (
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func eventually(holds func() bool) bool {
	for limit := time.Now().Add(10 * time.Second); !holds() && time.Now().Before(limit); {
		time.Sleep(time.Millisecond)
	}
	return holds()
}

func TestPeerOf(t *testing.T) {
	halfClose := func(_, far net.Conn) { CloseWrite(far) }
	closes := func(_, far net.Conn) { _ = far.Close() }
	for name, c := range map[string]struct {
		network string
		act     func(near, far net.Conn)
		want    Peer
		reset   bool
	}{
		"half-closed":       {"tcp", halfClose, Peer{Known: true}, false},
		"closed":            {"tcp", closes, Peer{Known: true, Gone: true}, false},
		"reset":             {"tcp", func(_, far net.Conn) { Reset(far) }, Peer{Known: true, Gone: true}, true},
		"Unix, half-closed": {"unix", halfClose, Peer{Known: true}, false},
		"Unix, closed":      {"unix", closes, Peer{Known: true, Gone: true}, false},
		"has read a part": {"tcp", func(near, far net.Conn) {
			_, _ = io.WriteString(near, "hello")
			_, _ = io.ReadFull(far, make([]byte, 2))
		}, Peer{Known: true, Unread: 3}, false},
	} {
		if fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM, unix.NETLINK_SOCK_DIAG); err == nil {
			_ = unix.Close(fd)
		} else if c.network == "tcp" && !c.reset {
			t.Log(name, "needs sock_diag, which qemu-user lacks:", err)
			continue
		}
		near, far := pair(t, c.network)
		c.act(near, far)
		if wrapped := (&Prefixed{Conn: near}); !eventually(func() bool { return PeerOf(wrapped) == c.want && WasReset(wrapped) == c.reset }) {
			t.Errorf("%s: got %+v, reset %t", name, PeerOf(near), WasReset(near))
		}
	}
	if other, _ := net.Pipe(); PeerOf(other).Known {
		t.Error("what is no socket is known")
	}
}

func TestUndelivered(t *testing.T) {
	near, far := pair(t, "tcp")
	check(t, near.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
	n, _ := near.Write(make([]byte, 32<<20))
	if waiting := Undelivered(near); waiting == 0 || waiting > n {
		t.Errorf("%d of %d bytes wait for a peer that does not read", waiting, n)
	}
	_, err := io.CopyN(io.Discard, far, int64(n))
	if check(t, err); !eventually(func() bool { return Undelivered(near) == 0 && !Retransmitting(near) }) {
		t.Errorf("%d bytes wait after all were read", Undelivered(near))
	}
}

func TestSetUserTimeout(t *testing.T) {
	near, _ := pair(t, "tcp")
	SetUserTimeout(&Prefixed{Conn: near}, 30*time.Second)
	var got int
	if Control(near, func(fd int) { got, _ = unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT) }); got != 30000 {
		t.Errorf("got %d ms", got)
	}
}

func TestTheTableOfSocketsTellsWhatSockDiagDoes(t *testing.T) {
	near, far := pair(t, "tcp")
	shows := func(want Peer) {
		t.Helper()
		if !eventually(func() bool {
			return new(socketTable).lookUp(near.RemoteAddr().(*net.TCPAddr).AddrPort(), near.LocalAddr().(*net.TCPAddr).AddrPort()) == want
		}) {
			t.Errorf("it does not show %+v", want)
		}
	}
	_, _ = io.WriteString(near, "hello")
	shows(Peer{Known: true, Unread: 5})
	_, _ = io.ReadFull(far, make([]byte, 5))
	CloseWrite(far)
	shows(Peer{Known: true})
}

func TestTheTableOfSocketsIsNeverOlderThanTheQuestion(t *testing.T) {
	near, far := pair(t, "tcp")
	var table socketTable
	lookUp := func() Peer {
		return table.lookUp(near.RemoteAddr().(*net.TCPAddr).AddrPort(), near.LocalAddr().(*net.TCPAddr).AddrPort())
	}
	if peer := lookUp(); peer != (Peer{Known: true}) {
		t.Fatalf("at first it shows %+v", peer)
	}
	_ = far.Close()
	if peer := lookUp(); !peer.Gone {
		t.Errorf("after a close it shows %+v", peer)
	}
}
