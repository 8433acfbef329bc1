//go:build e2e

package e2e

import (
	"net"
	"sync"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/labtest"
)

// sideBySide runs subtests that mostly wait, so that -parallel need not bound them.
func sideBySide(t *testing.T, tests map[string]func(t *testing.T)) {
	var wg sync.WaitGroup
	for name, test := range tests {
		wg.Go(func() { t.Run(name, test) })
	}
	wg.Wait()
}

// peer is a target or a proxy that the test plays itself. Agents refuse
// its address, so only a real gateway or a direct route reaches it.
type peer struct{ *net.TCPListener }

func startPeer(t *testing.T) peer {
	listener := labtest.Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	t.Cleanup(func() { _ = listener.Close() })
	return peer{listener}
}

func (p peer) accept(t *testing.T) *net.TCPConn {
	t.Helper()
	_ = p.SetDeadline(time.Now().Add(client.Timeout))
	conn := labtest.Must(p.AcceptTCP())(t)
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(client.Timeout))
	return conn
}

// connect returns both ends of a new stream to p, which has carried a few bytes each way.
func (p peer) connect(t *testing.T, sidecar string) (near, far *net.TCPConn) {
	t.Helper()
	near = open(t, sidecar, p.Addr().String())
	labtest.Check(t, client.Exchange(near, "hello", ""))
	far = p.accept(t)
	labtest.Check(t, client.Exchange(far, "hello", "hello"))
	labtest.Check(t, client.Exchange(near, "", "hello"))
	return near, far
}

// open returns a stream that is closed when the test ends.
func open(t *testing.T, sidecar, target string) *net.TCPConn {
	t.Helper()
	conn := labtest.Must(client.Open(client.Connect, sidecar, target))(t)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}
