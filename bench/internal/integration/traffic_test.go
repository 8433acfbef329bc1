package integration

import (
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/tunnel"
)

// endless is more bytes than any test moves.
const endless = 1 << 40

// command opens a stream to the lab's raw origin, and gives it a command.
func (s sidecar) command(name string, n int64) *net.TCPConn {
	s.t.Helper()
	conn := labtest.Must(client.Open(client.SOCKS5, s.Address, somewhere+":7"))(s.t)
	s.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(2 * time.Minute))
	labtest.Must(fmt.Fprintln(conn, name, "-", n))(s.t)
	return conn
}

// download starts one of n bytes, and reads the first megabyte.
func (s sidecar) download(n int64) *net.TCPConn {
	s.t.Helper()
	conn := s.command("source", n)
	labtest.Must(io.CopyN(io.Discard, conn, 1e6))(s.t)
	return conn
}

// upload sends 64 KiB after each pause, until the test ends.
func (s sidecar) upload(pause time.Duration) {
	conn := s.command("sink", endless)
	var wg sync.WaitGroup
	wg.Go(func() {
		for piece := make([]byte, 64<<10); ; time.Sleep(pause) {
			if _, err := conn.Write(piece); err != nil {
				return
			}
		}
	})
	s.t.Cleanup(func() {
		abort(conn)
		wg.Wait()
	})
}

func abort(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

// agentLives asks for a greeting, past any sidecar.
func agentLives(t *testing.T, l *lab.Lab, server *lab.Tunnel) error {
	k := konnectivity(t, l, server, tunnel.Config{})
	for end := time.Now().Add(deadlockAfter); ; time.Sleep(50 * time.Millisecond) {
		if err := greet(k); err == nil || time.Now().After(end) {
			return err
		}
	}
}
