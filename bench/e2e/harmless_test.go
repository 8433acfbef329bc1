//go:build e2e

package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/container"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/pressure"
	"github.com/kegress/kegress/bench/internal/subject"
	"github.com/kegress/kegress/internal/base/sock"
)

// Healthy, busy traffic under the limits that deploy/ sets. No safeguard may act on it.

// all runs n at once, or so far apart, and reports how many have failed.
func all(t *testing.T, what string, n int, apart time.Duration, do func(i int) error) {
	t.Helper()
	errs, start := make([]error, n), time.Now()
	var wg sync.WaitGroup
	for i := range n {
		time.Sleep(time.Until(start.Add(time.Duration(i) * apart)))
		wg.Go(func() { errs[i] = do(i) })
	}
	wg.Wait()
	if errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil }); len(errs) > 0 {
		t.Errorf("%d of %d %s failed; the first: %v", len(errs), n, what, errs[0])
	}
}

func pool(t *testing.T, s subject.Endpoint, n int, first string) []*net.TCPConn {
	t.Helper()
	conns := pressure.Open(t, s, pressure.Echo, n, 10)
	for _, conn := range conns {
		t.Cleanup(func() { _ = conn.Close() })
		labtest.Check(t, client.Exchange(conn, "echo -\n"+first, "echo -\n"+first))
	}
	if len(conns) < n {
		t.Fatalf("it took %d of %d streams", len(conns), n)
	}
	return conns
}

var ways = []struct{ name, mode, gateway string }{{"plain", lab.HTTPConnect, ""}, {"grpc", lab.GRPC, ""}, {"gateway", lab.HTTPConnect, lab.TLSGatewayURL}}

func TestBusyTrafficFitsTheLimit(t *testing.T) {
	onEachKernel(t, func(t *testing.T, rhel9 bool) {
		for _, way := range ways {
			t.Run(way.name, func(t *testing.T) {
				s := pressure.Start(t, shipped, way.mode, way.gateway, rhel9)
				all(t, "logins", 800, 2*time.Millisecond, func(int) error {
					return client.Visit{Protocol: client.HTTPS, Target: "sso.corp.test:443", Roots: s.Lab.OriginCA.Pool}.Through(client.SOCKS5, s.Address)
				})
				conns := pool(t, s.Endpoint, 900, pressure.Message)
				time.Sleep(2 * time.Second)
				for _, text := range []string{"twenty bytes of text", pressure.Message, "8 bytes."} {
					all(t, "pooled streams", len(conns), 0, func(i int) error { return client.Exchange(conns[i], text, text) })
				}
			})
		}
	})
}

// It takes no more streams than can all speak at once.
func TestAFullSidecarServesAllItsStreams(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	for _, way := range ways {
		t.Run(way.name, func(t *testing.T) {
			s := pressure.Start(t, shipped, way.mode, way.gateway, true)
			conns := pressure.Open(t, s.Endpoint, pressure.Echo, 3500, 10)
			if len(conns) < 900 || len(conns) == 3500 {
				t.Fatalf("it took %d streams", len(conns))
			}
			text := "echo -\n" + strings.Repeat(pressure.Message, 4)
			all(t, "streams", len(conns), 0, func(i int) error { return client.Exchange(conns[i], text, text) })
			for _, conn := range conns {
				_ = conn.Close()
			}
		})
	}
}

func TestAGatewayServesThousandsThatMoveAtOnce(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	const sidecars, each = 30, 160
	confined := labtest.Confine(t, shipped, container.GatewayLimit)
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	gateway := labtest.Must(l.StartRealGateways(confined.Program, lab.GatewayAddress))(t)[0]
	var conns []*net.TCPConn
	for range sidecars {
		s := startSidecar(t, shipped, subject.At(l, tunnel), "--log-level=warn --gateway="+lab.GatewayAddress)
		conns = append(conns, pressure.Open(t, s, "127.0.0.1:"+l.TunnelPort(lab.Raw), each, 1)...)
	}
	if open := labtest.Must(gateway.Usage())(t).Descriptors; open < len(conns)*9/10 {
		t.Fatalf("the gateway has only %d descriptors", open)
	}
	echo := func(what string, n int, text string) {
		all(t, what, n, 0, func(i int) error {
			_ = conns[i].SetDeadline(time.Now().Add(time.Minute))
			return client.Exchange(conns[i], text, text)
		})
	}
	echo("first messages", len(conns), "echo -\n"+pressure.Message)
	// These wait for the gateway, so all are under way at once however slow this client is.
	labtest.Check(t, gateway.Freeze())
	all(t, "requests", len(conns), 0, func(i int) error { return client.Exchange(conns[i], "ping", "") })
	gateway.Signal(syscall.SIGCONT)
	all(t, "replies", len(conns), 0, func(i int) error { return client.Exchange(conns[i], "", "ping") })
	echo("transfers", min(3000, len(conns)), string(labtest.Must(io.ReadAll(lab.Pattern(70_000)))(t)))
	for _, conn := range conns {
		_ = conn.Close()
	}
	if len(conns) != sidecars*each {
		t.Errorf("it took %d streams", len(conns))
	}
}

// The clients are gone long before their targets read. The longest pause outlasts every timeout on the way.
func TestAnUploadOutlastsItsTargetsPause(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	t.Parallel()
	const pause = 40 * time.Second
	var wg sync.WaitGroup
	defer wg.Wait()
	for gateway, sizes := range map[string][]int64{lab.GatewayAddress: {200_000, 500_000, 1e6, 2e6, 3e6, 4e6, 6e6, 20e6}, "": {100e6}} {
		l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
		labtest.Must(l.StartGateways(lab.GatewayAddress))(t)
		s := startSidecar(t, labtest.Confine(t, shipped, container.SidecarLimit).Program, subject.At(l, tunnel), "--gateway="+gateway)
		wg.Go(func() {
			all(t, "uploads by gateway "+gateway, len(sizes), 0, func(i int) error {
				conn, err := client.OpenBy(time.Now().Add(2*pause), client.SOCKS5, s.Address, pressure.Echo)
				if err != nil {
					return err
				}
				_, err = io.Copy(conn, io.MultiReader(strings.NewReader(fmt.Sprintln("pause", i, pause.Milliseconds())), lab.Pattern(sizes[i])))
				if gateway == "" {
					time.Sleep(3 * time.Second) // an agent that is told to close drops what it holds
					_ = conn.SetLinger(0)
				}
				_ = conn.Close()
				if got, _ := l.Journal.Await(lab.Departure, fmt.Sprint(i), pause+client.Timeout); got.Detail != lab.Checksum(lab.Pattern(sizes[i])) {
					return errors.Join(fmt.Errorf("of %d bytes, the target got %q", sizes[i], got.Detail), err)
				}
				return nil
			})
		})
	}
}

func TestWithoutALimitPausedReadersAreBounded(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	confined := labtest.Confine(t, shipped, -1)
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	s := startSidecar(t, confined.Program, subject.At(l, tunnel), "--rule=127.0.0.1=direct")
	paused := pressure.Open(t, s, "127.0.0.1:"+l.DirectPort(lab.Raw), 1500, 10)
	for _, conn := range paused {
		defer conn.Close()
		labtest.Must(fmt.Fprintln(conn, "source -", int64(1)<<40))(t)
	}
	time.Sleep(time.Second)
	labtest.Eventually(t, client.Timeout, func() error {
		if used := confined.Used(); used > 128<<20 || !strings.Contains(s.Process.Log(), "this stream's reader had stopped") {
			return fmt.Errorf("it uses %d MiB", used>>20)
		}
		return nil
	})
	labtest.Check(t, logInFor(l, s, time.Second))
}

func TestGOMEMLIMITIsOnlyGos(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	program := labtest.Confine(t, shipped, 1<<30).Program
	for value, want := range map[string]float64{"24MiB": 24 << 20, "off": math.MaxInt64, "": 13 << 26} {
		s := startSidecar(t, program, subject.At(l, tunnel), "--metrics-address={admin} GOMEMLIMIT="+value)
		if value == "24MiB" {
			pool(t, s, 600, "")
		}
		if text := sh(t, "curl", "-fsS", "--retry", "3", "--retry-connrefused", "--noproxy", "*", s.Admin+"/metrics"); !strings.Contains(text, fmt.Sprintf("\ngo_gc_gomemlimit_bytes %v\n", want)) {
			t.Errorf("with %q, Go's limit is not %v:\n%s", value, want, text)
		}
	}
}

func TestClientsAreUnderstoodWithoutSockDiag(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	t.Parallel()
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	var s subject.Endpoint
	labtest.AsOnRHEL9(t, func() {
		s = startSidecar(t, shipped, subject.At(l, tunnel), "--stall-timeout=2s --rule=127.0.0.1=direct")
	})
	endsWell := func(target string, use func(conn *net.TCPConn) error) {
		t.Helper()
		conn := labtest.Must(client.Open(client.SOCKS5, s.Address, target))(t)
		labtest.Check(t, errors.Join(use(conn), conn.Close()))
		labtest.Eventually(t, 5*time.Second, func() error {
			if log := s.Process.Log(); !regexp.MustCompile(`"target":"` + target + `".*"result":"ok"`).MatchString(log) {
				return errors.New(log)
			}
			return nil
		})
	}
	endsWell("tls.corp.test:443", func(conn *net.TCPConn) error { // without close_notify
		secured := tls.Client(conn, &tls.Config{RootCAs: l.OriginCA.Pool, ServerName: "tls.corp.test"})
		err := client.Exchange(secured, "GET / HTTP/1.1\r\nHost: a\r\n\r\n", "HTTP/1.1 200")
		sock.Drain(secured, 200*time.Millisecond)
		return err
	})
	endsWell("plain.corp.test:7", func(conn *net.TCPConn) error { return client.Exchange(conn, "echo -\n", "echo -\n") })
	endsWell("127.0.0.1:"+l.DirectPort(lab.Raw), func(conn *net.TCPConn) error { // whose target ignores the FIN
		_, err := io.WriteString(conn, "late - 8000\n")
		return err
	})
	slow := download(t, s, 1)[0]
	for range 16 {
		time.Sleep(250 * time.Millisecond)
		labtest.Must(io.CopyN(io.Discard, slow, 1000))(t)
	}
	if log := s.Process.Log(); strings.Contains(log, "stalled") || strings.Count(log, "sock_diag is refused") != 1 {
		t.Error(log)
	}
}
