package conformance

import (
	"fmt"
	"io"
	"net"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/subject"
	"github.com/kegress/kegress/internal/base/sock"
)

func gatewayStrainCases() []Case {
	return []Case{
		gatewayCase("paused-client", "A client that pauses delays no other stream, is not reset, and loses nothing.", "--stall-timeout=1s", func(t *T) {
			const size = 40 << 20
			paused := t.open(t.corp("7"))
			t.send(paused, fmt.Sprintf("source %s %d\n", t.token(), size))
			t.othersGoOn()
			_ = paused.SetDeadline(time.Now().Add(time.Minute))
			t.sameAsPattern(lab.Checksum(paused), size)
		}).inBulk(),
		gatewayCase("paused-target", "Nor does a target that pauses.", "", func(t *T) {
			const size = 40 << 20
			paused := t.open(t.corp("7"))
			_ = paused.SetDeadline(time.Now().Add(time.Minute))
			t.send(paused, fmt.Sprintf("pause %s 4000\n", t.token()))
			go func() {
				_, _ = io.Copy(paused, lab.Pattern(size)) // the checksum tells
				_ = paused.CloseWrite()
			}()
			t.othersGoOn()
			t.exchange(paused, "", lab.Checksum(lab.Pattern(size)))
		}).inBulk(),
		gatewayCase("many-paused", "300 clients that pause are not reset, and hold up no login.", "", func(t *T) {
			const size = 2 << 20
			paused := t.downloads(300, size)
			t.othersGoOn()
			t.goes(lab.ViaTunnel, client.HTTPS, t.corp("443"))
			t.metricIs("kegress_open_connections", 300)
			for _, conn := range paused[:10] {
				t.sameAsPattern(lab.Checksum(conn), size)
			}
		}).inBulk(),
		gatewayCase("abandoned-uploads", "An upload to a target that has paused is freed when its client resets it.", "", func(t *T) {
			uploads := make([]net.Conn, 20)
			for i := range uploads {
				uploads[i] = t.open("127.77.1.1:7")
				t.send(uploads[i], "pause - 60000\n")
			}
			_ = together(len(uploads), func(i int) error {
				_ = uploads[i].SetWriteDeadline(time.Now().Add(2 * time.Second))
				_, _ = io.Copy(uploads[i], lab.Pattern(1<<40))
				sock.Reset(uploads[i])
				return nil
			})
			t.metricIs("kegress_open_connections", 0)
			t.carriedByGateway(true)
		}),
		gatewayCase("stopped-sidecar", "A sidecar that hangs in the middle of 40 downloads does not freeze the agent.", "", func(t *T) {
			first := t.secondProxy("")
			for _, conn := range t.downloads(40, 1<<40) {
				go func() { _, _ = io.Copy(io.Discard, conn) }()
			}
			time.Sleep(time.Second)
			t.ok(t.proxy.Process.Freeze(), "the sidecar to hang")
			t.proxy = first
			t.othersGoOn()
		}).inBulk(),
		gatewayCase("frozen-by-neighbour", "A sidecar without the gateway that freezes the agent for 12 s delays a stream, and does not cut it.", "", func(t *T) {
			conn, _ := t.echoing()
			t.secondProxy("--gateway= --stall-timeout=1m")
			paused := t.downloads(1, 1<<40)[0]
			time.Sleep(longSilence)
			_ = paused.Close()
			t.goesOn(conn)
		}),
	}
}

// secondProxy points the case at a new proxy with further flags, and returns the first.
func (t *T) secondProxy(flags string) (first subject.Endpoint) {
	first = t.proxy
	t.useProxy(subject.Settings{Flags: t.flags + " " + flags}, ownProcess)
	return first
}

// downloads starts n, and reads none.
func (t *T) downloads(n int, size int64) []net.Conn {
	conns := make([]net.Conn, n)
	for i := range conns {
		conns[i] = t.open("127.77.1.1:7")
		_ = conns[i].SetDeadline(time.Now().Add(2 * time.Minute))
	}
	for _, conn := range conns {
		t.send(conn, fmt.Sprintln("source -", size))
	}
	return conns
}

// othersGoOn requires visits to work for three seconds, which a frozen agent would not let them.
func (t *T) othersGoOn() {
	for start := time.Now(); time.Since(start) < 3*time.Second; time.Sleep(100 * time.Millisecond) {
		t.carriedByGateway(true)
	}
}
