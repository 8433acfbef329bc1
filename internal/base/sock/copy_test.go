package sock

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pair returns both ends of a socket, each with a deadline.
func pair(t *testing.T, network string) (near, far net.Conn) {
	l, err := net.Listen(network, map[string]string{"tcp": "127.0.0.1:0", "unix": t.TempDir() + "/s"}[network])
	check(t, err)
	defer l.Close()
	far, err = net.DialTimeout(network, l.Addr().String(), 10*time.Second)
	check(t, err)
	near, err = l.Accept()
	check(t, err)
	for _, conn := range []net.Conn{near, far} {
		check(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
		t.Cleanup(func() { _ = conn.Close() })
	}
	return near, far
}

type failing struct{}

func (failing) Write([]byte) (int, error) { return 1, io.ErrShortWrite }

func TestCopy(t *testing.T) {
	data := make([]byte, 1<<20+1)
	_, _ = rand.Read(data)
	for name, wrap := range map[string]func(net.Conn) net.Conn{
		"socket": func(c net.Conn) net.Conn { return c },
		"reader": func(c net.Conn) net.Conn { return struct{ net.Conn }{c} },
		"prefixed": func(c net.Conn) net.Conn {
			p := &Prefixed{Conn: c}
			check(t, p.Fill())
			return p
		},
	} {
		for ending, c := range map[string]struct {
			end  func(near, far net.Conn)
			want func(error) bool
		}{
			"FIN":      {func(_, far net.Conn) { CloseWrite(far) }, func(err error) bool { return err == nil }},
			"reset":    {func(_, far net.Conn) { Reset(&Prefixed{Conn: far}) }, func(err error) bool { return err != nil && !os.IsTimeout(err) }},
			"deadline": {func(near, _ net.Conn) { _ = near.SetReadDeadline(time.Now()) }, func(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }},
		} {
			near, far := pair(t, "tcp")
			go func() {
				_, _ = far.Write(data)
				_, _ = far.Read(make([]byte, 1))
				c.end(near, far)
			}()
			got := &acknowledging{to: near, after: len(data)}
			if n, err := Copy(got, wrap(near)); !c.want(err) || n != int64(len(data)) || !bytes.Equal(got.data, data) {
				t.Errorf("%s, %s: copied %d, %v", name, ending, n, err)
			}
		}
		near, far := pair(t, "tcp")
		_, _ = io.WriteString(far, "hello")
		if n, err := Copy(failing{}, wrap(near)); n != 1 || !errors.Is(err, io.ErrShortWrite) {
			t.Errorf("%s to a writer that fails: copied %d, %v", name, n, err)
		}
	}
}

// acknowledging tells the sender when it has all the data.
type acknowledging struct {
	data  []byte
	to    io.Writer
	after int
}

func (a *acknowledging) Write(p []byte) (int, error) {
	if a.data = append(a.data, p...); len(a.data) == a.after {
		_, _ = a.to.Write([]byte{0})
	}
	return len(p), nil
}

func TestPrefixedLetsGoOfItsBuffer(t *testing.T) {
	near, far := pair(t, "tcp")
	c := &Prefixed{Conn: near, Pending: []byte("abc")}
	_, _ = io.WriteString(far, "d")
	CloseWrite(far)
	c.Discard(1)
	if got, err := io.ReadAll(c); string(got) != "bcd" || err != nil || c.Pending != nil || CloseWrite(c) {
		t.Errorf("got %q, %v, with %q pending", got, err, c.Pending)
	}
}

func TestDrain(t *testing.T) {
	near, far := pair(t, "tcp")
	Drain(near, time.Millisecond)
	_, _ = io.WriteString(far, "rest")
	CloseWrite(far)
	Drain(near, 30*time.Second)
	if rest, err := io.ReadAll(near); len(rest) > 0 || err != nil {
		t.Errorf("it left %q, %v", rest, err)
	}
}
