package tunnel

import (
	"bytes"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"net/http/httptest"
	"testing"
	"time"
)

type countedWrites struct {
	net.Conn
	writes int
}

func (c *countedWrites) Write(p []byte) (int, error) {
	c.writes++
	return c.Conn.Write(p)
}

// Each size is read before the next is written, so a record that was held back for good would hang.
func TestAWritesRecordsLeaveTogetherAndAtOnce(t *testing.T) {
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	for _, fullRecords := range []bool{true, false} {
		near, far := net.Pipe()
		_ = far.SetDeadline(time.Now().Add(20 * time.Second))
		server, counted := tls.Server(far, &tls.Config{Certificates: certified.TLS.Certificates, SessionTicketsDisabled: true}), &countedWrites{Conn: near}
		go func() { _ = server.Handshake() }()
		conn, err := handshake(t.Context(), counted, &tls.Config{InsecureSkipVerify: true, DynamicRecordSizingDisabled: fullRecords}) //nolint:gosec // its own server
		if err != nil {
			t.Fatal(err)
		}
		for _, size := range []int{1, 16 << 10, 16<<10 + 1, 64 << 10, 64<<10 + 1, 1, 1 << 20, 1} {
			want, got, before := make([]byte, size), make([]byte, size), counted.writes
			_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(want)
			written := make(chan error, 1)
			go func() {
				_, err := conn.Write(want)
				written <- err
			}()
			if _, err := io.ReadFull(server, got); err != nil || <-written != nil || !bytes.Equal(got, want) {
				t.Fatalf("%d bytes did not arrive: %v", size, err)
			}
			// A pipe has no writev, so a batch takes two writes.
			if writes := counted.writes - before; fullRecords && size == 64<<10 && writes != 2 {
				t.Errorf("four records took %d writes", writes)
			}
		}
		_, _ = near.Close(), far.Close()
	}
}
