package sock

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"
)

func TestWriteIsAsASocketsOwn(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	near, _ := net.Dial("tcp", l.Addr().String())
	defer near.Close()
	far, _ := l.Accept()

	data := make([]byte, 32<<20) // more than both sockets hold
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	_ = near.SetWriteDeadline(time.Now().Add(50 * time.Millisecond))
	first, err := Write(near, data)
	if first == len(data) || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("with no reader: %d bytes, %v", first, err)
	}

	read := make(chan []byte)
	go func() {
		got, _ := io.ReadAll(io.LimitReader(far, int64(len(data))))
		Reset(far)
		read <- got
	}()
	_ = near.SetWriteDeadline(time.Time{})
	rest, err := Write(near, data[first:])
	if got := <-read; err != nil || first+rest != len(data) || !bytes.Equal(got, data) {
		t.Fatalf("%d of %d bytes arrived, after %v", len(got), first+rest, err)
	}
	if _, err := Write(near, data); !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
		t.Errorf("after a reset: %v", err)
	}
}
