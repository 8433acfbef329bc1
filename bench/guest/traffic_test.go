//go:build guest

package guest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
)

const piece = 32 << 10

// sizes is what each stream moves, and the most that it offers to a paused reader.
type sizes struct{ busy, paused int }

var (
	// few is enough to have sockets grow.
	few = sizes{busy: 256 << 10, paused: 1 << 20}
	// thousands still fills kegress's sockets. The emulator moves under 2 MB a second.
	thousands = sizes{busy: 100_000, paused: 16 * piece}
)

// payload is shared, since emulation makes every copy slow.
var payload, _ = io.ReadAll(lab.Pattern(int64(few.paused)))

// traffics are what all of a node's streams do at once.
var traffics = []struct {
	name         string
	sidecarFlags string
	run          func(t *testing.T, n *node, streams []stream)
}{
	{"send", "", allSend},
	{"receive", "", allReceive},
	// Filling takes an emulator longer than plain Konnectivity lets a client pause.
	{"pause", "--stall-timeout=" + patience.String(), allPause},
}

func allSend(t *testing.T, n *node, streams []stream) {
	labtest.All(t, "uploads", len(streams), 0, func(i int) error { return transfer(streams[i].client, streams[i].target, n.busy) })
}

func allReceive(t *testing.T, n *node, streams []stream) {
	labtest.All(t, "downloads", len(streams), 0, func(i int) error { return transfer(streams[i].target, streams[i].client, n.busy) })
}

// allPause fills both directions while nobody reads. Then all that was sent must arrive.
func allPause(t *testing.T, n *node, streams []stream) {
	var clients, targets []*net.TCPConn
	for _, s := range streams {
		clients = append(clients, s.client)
		targets = append(targets, s.target)
	}
	down := fill(t, targets, n.paused)
	server := n.tunnel.Servers[0].Process()
	if n.gatewayLimit == 0 {
		// An agent takes megabytes for a paused target, so only a server that pauses fills the sidecar.
		labtest.Check(t, server.Freeze())
	}
	up := fill(t, clients, n.paused)
	server.Signal(syscall.SIGCONT)
	// Both at once, since on plain Konnectivity either direction can hold up the other.
	var reading sync.WaitGroup
	reading.Go(func() {
		labtest.All(t, "paused downloads", len(streams), 0, func(i int) error { return receive(clients[i], down[i]) })
	})
	labtest.All(t, "paused uploads", len(streams), 0, func(i int) error { return receive(targets[i], up[i]) })
	reading.Wait()
}

// fill writes to each until none has taken anything for two seconds, and returns what each has taken.
func fill(t *testing.T, conns []*net.TCPConn, most int) []int {
	sent := make([]int, len(conns))
	var total atomic.Int64
	var writing sync.WaitGroup
	for _, conn := range conns {
		_ = conn.SetWriteDeadline(time.Time{})
	}
	writing.Go(func() {
		labtest.All(t, "senders to a paused reader", len(conns), 0, func(i int) error {
			for sent[i] < most {
				n, err := conns[i].Write(payload[sent[i] : sent[i]+piece])
				sent[i] += n
				total.Add(int64(n))
				if errors.Is(err, os.ErrDeadlineExceeded) {
					break
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	})
	for before := int64(-1); total.Load() > before; {
		before = total.Load()
		time.Sleep(2 * time.Second)
	}
	for _, conn := range conns {
		_ = conn.SetWriteDeadline(time.Now())
	}
	writing.Wait()
	t.Logf("%d streams took %.0f MiB that nobody read", len(conns), mib(total.Load()))
	return sent
}

func transfer(from, to *net.TCPConn, size int) error {
	_ = from.SetWriteDeadline(time.Now().Add(patience))
	written := make(chan error, 1)
	go func() {
		_, err := from.Write(payload[:size])
		written <- err
	}()
	if err := receive(to, size); err != nil {
		return err
	}
	return <-written
}

// receive requires the first size bytes of payload.
func receive(conn *net.TCPConn, size int) error {
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	buf := make([]byte, piece)
	for got := 0; got < size; {
		n, err := conn.Read(buf[:min(piece, size-got)])
		if err != nil {
			return fmt.Errorf("after %d of %d bytes: %w", got, size, err)
		}
		if !bytes.Equal(buf[:n], payload[got:got+n]) {
			return fmt.Errorf("other bytes than were sent came after %d", got)
		}
		got += n
	}
	return nil
}

// stillWork requires a few more bytes each way, which a stream that was cut after its last byte would not carry.
func stillWork(t *testing.T, streams []stream) {
	labtest.All(t, "last exchanges", len(streams), 0, func(i int) error {
		if err := transfer(streams[i].client, streams[i].target, 100); err != nil {
			return err
		}
		return transfer(streams[i].target, streams[i].client, 100)
	})
}
