package pipe

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/net/nettest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConn(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		a, b := New()
		return a, b, func() { _, _ = a.Close(), b.Close() }, nil
	})
}

func TestEnds(t *testing.T) {
	for name, c := range map[string]struct {
		end         func(*Conn)
		read, write error
	}{
		"half-close":          {func(c *Conn) { _ = c.CloseWrite() }, nil, os.ErrDeadlineExceeded},
		"close":               {func(c *Conn) { _ = c.Close() }, nil, syscall.EPIPE},
		"reset":               {(*Conn).Reset, syscall.ECONNRESET, syscall.EPIPE},
		"reset after a close": {func(c *Conn) { _ = c.Close(); c.Reset() }, nil, syscall.EPIPE},
	} {
		synctest.Test(t, func(t *testing.T) {
			a, b := New()
			_ = b.SetDeadline(time.Now().Add(time.Second))
			_, _ = io.WriteString(a, "last")
			time.AfterFunc(time.Millisecond, func() { c.end(a) })
			if n, err := b.Write(make([]byte, Capacity+1)); n != Capacity || !errors.Is(err, c.write) {
				t.Errorf("%s: wrote %d, %v", name, n, err)
			}
			_ = b.SetDeadline(time.Now().Add(time.Second))
			if got, err := io.ReadAll(b); string(got) != "last" || !errors.Is(err, c.read) || b.Peer().Gone != (name != "half-close") {
				t.Errorf("%s: read %q, %v from %+v", name, got, err, b.Peer())
			}
		})
	}
}
