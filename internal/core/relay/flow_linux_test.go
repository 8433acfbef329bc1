package relay

import (
	"io"
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/core/path"
)

func TestAWindowIsHeldOnlyUntilTheClientHasProvenToRead(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	far, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer far.Close()
	held := func() bool {
		var lock int
		if sock.Control(far, func(fd int) { lock, err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK) }); err != nil {
			t.Skip("the kernel has no SO_BUF_LOCK")
		}
		return lock != 0
	}
	reader, accepted := pipe.New()
	go func() { _, _ = io.Copy(io.Discard, reader) }()
	c := NewClient(accepted, 0)
	defer c.Close()
	c.HoldsUp(path.NewConn(far, direct))
	var info *unix.TCPInfo
	if sock.Control(far, func(fd int) { info, err = unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO) }); err != nil || info.Min_rtt > 1000 {
		t.Skip("the connection was too slow to count as nearby")
	}
	if c.HoldWindow(far); !held() {
		t.Fatal("it is not held")
	}
	if _, err := c.Write(make([]byte, proven)); err != nil || held() {
		t.Errorf("it is still held; %v", err)
	}
	if c.HoldWindow(far); held() {
		t.Error("it is held again, and nothing would release it")
	}
}
