//go:build guest

package guest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/labtest"
)

// ownBuffer keeps the test's own sockets from taking the bytes that should fill kegress's.
// The kernel doubles it. Less would not hold a segment of loopback's size.
const ownBuffer = 64 << 10

// stream is both ends of one, so that a test decides when each reads and writes.
type stream struct {
	client    *net.TCPConn
	target    *net.TCPConn
	byGateway bool
}

// target accepts streams, and gives the far end of each to whoever opened it.
type target struct {
	// The gateway dials address. An agent that is asked for it dials forAgents, which tells the two apart.
	address   string
	forAgents string
	opened    atomic.Int64
	// waiting has a chan stream for each name that a client has sent.
	waiting sync.Map
}

const nameFormat = "stream %08d\n"

func startTarget(t *testing.T) *target {
	g := new(target)
	g.address = g.listen(t, true)
	g.forAgents = g.listen(t, false)
	return g
}

func (g *target) listen(t *testing.T, byGateway bool) string {
	listener := labtest.Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			go g.greet(conn, byGateway)
		}
	}()
	return listener.Addr().String()
}

// greet echoes a stream's name. It closes a dial that sends none, as the loser of a race does.
func (g *target) greet(conn *net.TCPConn, byGateway bool) {
	name := fmt.Appendf(nil, nameFormat, 0)
	_, err := io.ReadFull(conn, name)
	waiting, ok := g.waiting.LoadAndDelete(string(name))
	if err != nil || !ok {
		_ = conn.Close()
		return
	}
	waiting.(chan stream) <- stream{target: conn, byGateway: byGateway}
	_, _ = conn.Write(name) // the client misses it if this fails
}

// open returns a stream that has carried a few bytes each way. It is closed when the test ends.
func (g *target) open(t *testing.T, sidecar string) (stream, error) {
	conn, err := client.OpenBy(time.Now().Add(patience), client.Connect, sidecar, g.address)
	if err != nil {
		return stream{}, err
	}
	t.Cleanup(func() { _ = conn.Close() })
	name := fmt.Sprintf(nameFormat, g.opened.Add(1))
	arrived := make(chan stream, 1)
	g.waiting.Store(name, arrived)
	if err := client.Exchange(conn, name, name); err != nil {
		return stream{}, fmt.Errorf("after it was admitted: %w", err)
	}
	s := <-arrived
	t.Cleanup(func() { _ = s.target.Close() })
	s.client = conn
	return s, errors.Join(holdLittle(s.client), holdLittle(s.target))
}

func holdLittle(conn *net.TCPConn) error {
	return errors.Join(conn.SetReadBuffer(ownBuffer), conn.SetWriteBuffer(ownBuffer))
}
