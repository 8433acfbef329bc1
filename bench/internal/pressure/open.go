package pressure

import (
	"errors"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

// Message is as long as a request with a token.
var Message = strings.Repeat("x", 2000)

// Echo is a target that the tunnel reaches without a lookup.
const Echo = "127.77.1.1:7"

// Open asks for n streams, so many at a time, and returns those that it got. The others must be refused as overloaded.
func Open(t *testing.T, sidecar subject.Endpoint, target string, n, atOnce int) (held []*net.TCPConn) {
	t.Helper()
	var mu sync.Mutex
	var asked atomic.Int64
	labtest.All(t, "clients that ask for streams", atOnce, 0, func(int) error {
		for asked.Add(1) <= int64(n) {
			conn, err := client.Open(client.Connect, sidecar.Address, target)
			if Overloaded(err) {
				continue
			}
			if err != nil {
				return err
			}
			t.Cleanup(func() { _ = conn.Close() })
			_ = conn.SetDeadline(time.Now().Add(5 * time.Minute))
			mu.Lock()
			held = append(held, conn)
			mu.Unlock()
		}
		return nil
	})
	return held
}

// Overloaded reports whether err is a sidecar's answer to a CONNECT that it has no room.
func Overloaded(err error) bool {
	refusal, ok := errors.AsType[*client.Refusal](err)
	return ok && refusal.Code == http.StatusServiceUnavailable && strings.Contains(refusal.Reason, "kegress: overloaded")
}

// EchoAndClose requires that streams to Echo work.
func EchoAndClose(t *testing.T, conns []*net.TCPConn) {
	t.Helper()
	for _, conn := range conns {
		labtest.Check(t, errors.Join(client.Exchange(conn, "echo -\n", "echo -\n"), conn.Close()))
	}
}
