// Package pressure is load that would get a sidecar in a small container killed. The soak and the e2e tests share it.
package pressure

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/container"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

// Limit is the container's.
const Limit = container.SidecarLimit

// socketStart is what the kernel takes for a stream that begins to move bulk.
const socketStart = 48 << 10

// Sidecar runs in a container of Limit bytes.
type Sidecar struct {
	subject.Endpoint
	Lab       *lab.Lab
	Place     subject.Place
	container labtest.Container
	rhel9     bool
}

// Start skips the test where the machine allows no memory limit. gateway may be empty.
func Start(t *testing.T, program, mode, gateway string, rhel9 bool) Sidecar {
	confined := labtest.Confine(t, program, Limit)
	l := labtest.Must(lab.Start(lab.Options{Quiet: true}))(t)
	t.Cleanup(l.Close)
	// Streams cost most with the server that OpenShift ships.
	server := lab.Binaries{Server: labtest.Konnectivity(t, labtest.EarlyOK).Server}
	tunnel := labtest.Must(l.StartTunnel(lab.TunnelOptions{Mode: mode, Konnectivity: server}))(t)
	if gateway != "" {
		labtest.Must(l.StartGateways(gateway))(t)
	}
	settings := subject.Settings{CloudDirect: true, Flags: "--log-level=warn --metrics-address={admin} --gateway=" + gateway}
	s := Sidecar{Lab: l, Place: subject.At(l, tunnel), container: confined, rhel9: rhel9}
	start := func() {
		running := labtest.Must(labtest.Must(subject.Kegress(confined.Program))(t).Start(s.Place, settings))(t)
		t.Cleanup(running.Stop)
		s.Endpoint = running.Endpoints[client.Connect]
	}
	if rhel9 {
		labtest.AsOnRHEL9(t, start)
	} else {
		start()
	}
	return s
}

// Withstand applies a pattern at so many times its size. A quiet stream must live through it, probes
// must be answered during it, and logins work after it. It returns the sidecar's CPU time for all that.
func (s Sidecar) Withstand(t *testing.T, p Pattern, times int) time.Duration {
	t.Helper()
	before := labtest.Must(s.Process.Usage())(t)
	quiet := Open(t, s.Endpoint, Echo, 1, 1)
	conns := p.apply(t, s, p.size*times)
	time.Sleep(time.Second) // for buffers to fill
	probes := http.Client{Timeout: client.Timeout, Transport: &http.Transport{DisableKeepAlives: true}}
	for _, path := range []string{"/healthz", "/metrics"} {
		resp := labtest.Must(probes.Get("http://" + s.Admin + path))(t)
		if _ = resp.Body.Close(); resp.StatusCode != http.StatusOK {
			t.Errorf("%s: %s gave %s", p.Name, path, resp.Status)
		}
	}
	var leaving sync.WaitGroup
	for _, conn := range conns {
		leaving.Go(func() {
			if p.Name == PausedInTunnel { // a server can deadlock with its agent when hundreds of downloads are aborted at once
				_, _ = io.Copy(io.Discard, conn)
			}
			_, _ = conn.SetLinger(0), conn.Close()
		})
	}
	leaving.Wait()
	labtest.Eventually(t, time.Minute, func() error {
		if s.Process.Exited(0) {
			t.Fatalf("%s, %d times: the sidecar was killed; its log ends:\n%s", p.Name, times, s.Process.LogEnd())
		}
		return client.Visit{Protocol: client.HTTPS, Target: "sso.corp.test:443", Roots: s.Lab.OriginCA.Pool}.Through(client.SOCKS5, s.Address)
	})
	if EchoAndClose(t, quiet); len(quiet) == 0 {
		t.Errorf("%s: there was no room before it", p.Name)
	}
	cpu, peak := labtest.Must(s.Process.Usage())(t).CPU-before.CPU, s.container.TakePeak()
	t.Logf("%s, %d times: %d taken, %d MiB, %s of CPU", p.Name, times, len(conns), peak>>20, cpu)
	// The container itself holds the process to the limit. Sockets fill before it can act, as docs/limits.md states.
	most := int64(Limit)
	if times > 1 || s.rhel9 {
		most = max(Limit*3/2, Limit+int64(len(conns))*socketStart)
	}
	if peak > most {
		t.Error("that is over the limit")
	}
	return cpu
}

// Message is as long as a request with a token.
var Message = strings.Repeat("x", 2000)

// Echo is a target that the tunnel reaches without a lookup.
const Echo = "127.77.1.1:7"

// Open asks for n streams, so many at a time, and returns those that it got. The others must be told why,
// but for a few beyond the number that a sidecar refuses at once.
func Open(t *testing.T, sidecar subject.Endpoint, target string, n, atOnce int) (held []*net.TCPConn) {
	var mu sync.Mutex
	var unexplained atomic.Int64
	var wg sync.WaitGroup
	for range atOnce {
		wg.Go(func() {
			for range n / atOnce {
				conn, err := client.Open(client.Connect, sidecar.Address, target)
				if refusal, ok := errors.AsType[*client.Refusal](err); ok && strings.Contains(refusal.Reason, "kegress: overloaded") {
					continue
				}
				if err != nil {
					if unexplained.Add(1) > int64(n/100) {
						t.Error(err)
						return
					}
					continue
				}
				_ = conn.SetDeadline(time.Now().Add(5 * time.Minute))
				mu.Lock()
				held = append(held, conn)
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	return held
}

// EchoAndClose requires that streams to Echo work.
func EchoAndClose(t *testing.T, conns []*net.TCPConn) {
	t.Helper()
	for _, conn := range conns {
		labtest.Check(t, errors.Join(client.Exchange(conn, "echo -\n", "echo -\n"), conn.Close()))
	}
}

// Pattern is one kind of load.
type Pattern struct {
	Name string
	size int
	// apply returns the connections that keep it up.
	apply func(t *testing.T, s Sidecar, n int) []*net.TCPConn
}

// PausedInTunnel names the one pattern whose cost depends on the tunnel's mode.
const PausedInTunnel = "paused readers in the tunnel"

// Patterns are all of them.
var Patterns = []Pattern{
	{"idle streams", 4000, idle},
	{"replies of 42,000 fields", 40, replies("slow-fields")},
	{"long heads before slow bodies", 300, replies("slow-body")},
	{"long heads without an end", 300, replies("slow-head")},
	{"paused readers, direct", 300, paused(Sidecar.direct, "source - 1000000000000", 0)},
	{"paused targets, direct", 300, paused(Sidecar.direct, "late - 3000", 4<<20)},
	{PausedInTunnel, 300, paused(func(Sidecar) string { return Echo }, "source - 400000", 0)},
}

func (s Sidecar) direct() string { return "lab.private.amazonaws.com:" + s.Lab.DirectPort(lab.Raw) }

func idle(t *testing.T, s Sidecar, n int) []*net.TCPConn {
	var conns []*net.TCPConn
	for range n / 100 {
		more := Open(t, s.Endpoint, Echo, 100, 100)
		for _, conn := range more {
			labtest.Check(t, client.Exchange(conn, "echo -\n"+Message, "echo -\n"+Message))
		}
		conns = append(conns, more...)
	}
	if len(conns) < 1000 {
		t.Errorf("it holds only %d", len(conns))
	}
	return conns
}

func replies(script string) func(*testing.T, Sidecar, int) []*net.TCPConn {
	return func(t *testing.T, s Sidecar, n int) (conns []*net.TCPConn) {
		var readers sync.WaitGroup
		t.Cleanup(readers.Wait)
		for range n {
			conn := labtest.Must(client.Dial(s.Address))(t)
			t.Cleanup(func() { _ = conn.Close() })
			_ = conn.SetDeadline(time.Now().Add(5 * time.Minute))
			// It may be refused at any point.
			_, _ = fmt.Fprintf(conn, "GET http://lab.private.amazonaws.com:%s/ HTTP/1.1\r\nHost: lab\r\n%s: %s\r\n\r\n", s.Lab.DirectPort(lab.HTTP), lab.DoField, script)
			readers.Go(func() { _, _ = io.Copy(io.Discard, conn) })
			conns = append(conns, conn)
		}
		return conns
	}
}

// paused opens all its streams while they are cheap. Each then sends a command and so many bytes, and reads nothing.
func paused(target func(Sidecar) string, command string, upload int) func(*testing.T, Sidecar, int) []*net.TCPConn {
	return func(t *testing.T, s Sidecar, n int) []*net.TCPConn {
		var writers sync.WaitGroup
		t.Cleanup(writers.Wait)
		conns, data := Open(t, s.Endpoint, target(s), n, 10), append([]byte(command+"\n"), make([]byte, upload)...)
		for _, conn := range conns {
			t.Cleanup(func() { _ = conn.Close() })
			_ = conn.SetWriteBuffer(64 << 10) // or the machine's own sockets would take gigabytes
			writers.Go(func() { _, _ = conn.Write(data) })
		}
		return conns
	}
}
