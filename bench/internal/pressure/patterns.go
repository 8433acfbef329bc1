package pressure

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
)

// Pattern is one kind of load.
type Pattern struct {
	Name string
	// apply returns the connections that keep it up.
	apply func(t *testing.T, s Sidecar, times int) []*net.TCPConn
	// resume, if set, requires that one of those goes on after its pause.
	resume func(conn *net.TCPConn) error
}

// PausedInTunnel names the one pattern whose cost depends on the tunnel's mode.
const PausedInTunnel = "paused readers in the tunnel"

// tunnelDownload has an end, since a server can deadlock with its agent when many downloads are aborted at once.
const tunnelDownload = 1 << 20

// Patterns are all of them.
var Patterns = []Pattern{
	{Name: "idle streams", apply: idle},
	{Name: "replies of 42,000 fields", apply: replies(40, "slow-fields")},
	{Name: "long heads before slow bodies", apply: replies(300, "slow-body")},
	{Name: "long heads without an end", apply: replies(300, "slow-head")},
	{Name: "paused readers, direct", apply: paused(Sidecar.Direct, "source - 1000000000000", 0), resume: readOn},
	{Name: "paused targets, direct", apply: paused(Sidecar.Direct, "late - 3000", 4<<20)},
	{Name: PausedInTunnel, apply: paused(Sidecar.tunnelled, fmt.Sprint("source - ", tunnelDownload), 0), resume: readOn},
}

// Direct is a target like Echo, which the sidecar dials itself.
func (s Sidecar) Direct() string { return "lab.private.amazonaws.com:" + s.Lab.DirectPort(lab.Raw) }

func (Sidecar) tunnelled() string { return Echo }

// places is the room beside Withstand's quiet stream.
func (s Sidecar) places() int { return s.Room - 1 }

func idle(t *testing.T, s Sidecar, times int) []*net.TCPConn {
	conns := Open(t, s.Endpoint, Echo, 4000*times, 100)
	for _, conn := range conns {
		labtest.Check(t, client.Exchange(conn, "echo -\n"+Message, "echo -\n"+Message))
	}
	if len(conns) != s.places() {
		t.Errorf("it holds %d, want %d", len(conns), s.places())
	}
	return conns
}

func replies(n int, script string) func(*testing.T, Sidecar, int) []*net.TCPConn {
	return func(t *testing.T, s Sidecar, times int) (conns []*net.TCPConn) {
		var readers sync.WaitGroup
		t.Cleanup(readers.Wait)
		request := fmt.Sprintf("GET http://lab.private.amazonaws.com:%s/ HTTP/1.1\r\nHost: lab\r\n%s: %s\r\n\r\n",
			s.Lab.DirectPort(lab.HTTP), lab.DoField, script)
		for range n * times {
			conn := labtest.Must(client.Dial(s.Address))(t)
			t.Cleanup(func() { _ = conn.Close() })
			_ = conn.SetDeadline(time.Now().Add(5 * time.Minute))
			_, _ = io.WriteString(conn, request) // it may be refused
			readers.Go(func() { _, _ = io.Copy(io.Discard, conn) })
			conns = append(conns, conn)
		}
		return conns
	}
}

// paused asks for every place. Each stream then sends a command and so many bytes, and reads nothing.
func paused(target func(Sidecar) string, command string, upload int) func(*testing.T, Sidecar, int) []*net.TCPConn {
	return func(t *testing.T, s Sidecar, times int) []*net.TCPConn {
		var writers sync.WaitGroup
		t.Cleanup(writers.Wait)
		conns := Open(t, s.Endpoint, target(s), s.places()*times, 10)
		if len(conns) != s.places() {
			t.Errorf("it holds %d, want %d", len(conns), s.places())
		}
		data := append([]byte(command+"\n"), make([]byte, upload)...)
		for _, conn := range conns {
			_ = conn.SetWriteBuffer(64 << 10) // or the test's own sockets would take the upload
			writers.Go(func() { _, _ = conn.Write(data) })
		}
		return conns
	}
}

// readOn requires more of a download than the client's own socket can have held.
func readOn(conn *net.TCPConn) error {
	got := lab.Checksum(io.LimitReader(conn, tunnelDownload))
	if got != lab.Checksum(lab.Pattern(tunnelDownload)) {
		return fmt.Errorf("a reader that went on got %s", got)
	}
	return nil
}
