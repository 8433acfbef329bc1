package sock

import (
	"bytes"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

// tap keeps each write, or fails it.
type tap struct {
	net.Conn
	writes [][]byte
	err    error
	closed bool
}

func (t *tap) Write(p []byte) (int, error) {
	if t.err != nil {
		return 0, t.err
	}
	t.writes = append(t.writes, slices.Clone(p))
	return len(p), nil
}

func (t *tap) Close() error {
	t.closed = true
	return nil
}

// records cuts writes as TLS does, and says goodbye.
type records struct{ io.WriteCloser }

func (r records) Write(p []byte) (int, error) {
	for record := range slices.Chunk(p, 16<<10) {
		if _, err := r.WriteCloser.Write(record); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func (r records) Close() error {
	_, err := r.Write([]byte("goodbye"))
	return errors.Join(err, r.WriteCloser.Close())
}

func TestCorkedJoinsRecords(t *testing.T) {
	below := new(tap)
	c, data := &Corked{Conn: below}, bytes.Repeat([]byte("1234567"), 50_000)
	n, err := c.WriteThrough(records{c}, data)
	if err := errors.Join(err, c.CloseThrough(records{c})); err != nil || n != len(data) {
		t.Fatal(n, err)
	}
	if len(below.writes) != 3 || string(slices.Concat(below.writes...)) != string(data)+"goodbye" {
		t.Errorf("%d writes of %d bytes", len(below.writes), len(slices.Concat(below.writes...)))
	}
}

// TLS believes that the records have gone, so anything after them would be garbage to its peer.
func TestCorkedWritesNothingAfterAnError(t *testing.T) {
	below := &tap{err: os.ErrDeadlineExceeded}
	c := &Corked{Conn: below}
	for _, size := range []int{100_000, 1} {
		if n, err := c.WriteThrough(records{c}, make([]byte, size)); n != 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%d, %v", n, err)
		}
		below.err = nil
	}
	if err := c.CloseThrough(records{c}); err != nil || !below.closed || len(below.writes) > 0 {
		t.Errorf("%v, closed %t, after %q", err, below.closed, below.writes)
	}
}

func TestALongChainOfCertificatesIsRefusedUnparsed(t *testing.T) {
	_, key, _ := ed25519.GenerateKey(nil)
	for size, want := range map[int]string{50 << 10: "failed to parse", 70 << 10: errLongHandshake.Error()} {
		near, far := net.Pipe()
		served := make(chan error)
		go func() {
			served <- tls.Server(far, &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{make([]byte, size)}, PrivateKey: key}}}).Handshake()
		}()
		_ = near.SetWriteDeadline(time.Now().Add(time.Second)) // the alert meets a server that is still writing
		c := &Corked{Conn: near}
		if err := c.Handshake(t.Context(), tls.Client(c, &tls.Config{ServerName: "a.test"})); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%d bytes: %v", size, err)
		}
		_ = near.Close()
		<-served
	}
}
