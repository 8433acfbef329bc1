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

// Healthy, busy traffic under a memory limit. None of it may be cut.

var ways = []struct{ name, mode, gateway string }{
	{"plain", lab.HTTPConnect, ""},
	{"grpc", lab.GRPC, ""},
	{"gateway", lab.HTTPConnect, lab.TLSGatewayURL},
}

// fillUp asks for more streams than the sidecar has room for, and requires exactly that many.
func fillUp(t *testing.T, s pressure.Sidecar) []*net.TCPConn {
	t.Helper()
	conns := pressure.Open(t, s.Endpoint, pressure.Echo, s.Room+20, 10)
	if len(conns) != s.Room {
		t.Fatalf("it took %d streams, want %d", len(conns), s.Room)
	}
	return conns
}

// The burst leaves nothing behind that takes a later stream's place.
func TestABurstOfLoginsFitsASmallLimit(t *testing.T) {
	onEachKernel(t, func(t *testing.T, rhel9 bool) {
		for _, way := range ways {
			t.Run(way.name, func(t *testing.T) {
				s := pressure.Start(t, shipped, pressure.Options{Limit: container.SmallLimit, Mode: way.mode, Gateway: way.gateway, RHEL9: rhel9})
				labtest.All(t, "logins", 800, 2*time.Millisecond, func(int) error { return s.LogIn() })
				conns := fillUp(t, s)
				for _, text := range []string{"echo -\n", pressure.Message, "8 bytes."} {
					labtest.All(t, "pooled streams", len(conns), 0, func(i int) error { return client.Exchange(conns[i], text, text) })
				}
				s.KeptToLimit(t)
			})
		}
	})
}

// The first logins take over 2 s, since there is no session yet. The last wait for over 10 s.
func TestABurstOfLoginsToDistantWorkersFitsASmallLimit(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	distant := pressure.Options{Limit: container.SmallLimit, Mode: lab.HTTPConnect, Gateway: lab.TLSGatewayURL, RTT: 200 * time.Millisecond}
	s := pressure.Start(t, shipped, distant)
	labtest.All(t, "logins", 800, 2*time.Millisecond, func(int) error { return s.LogInWithin(pressure.BurstTimeout) })
	s.KeptToLimit(t)
}

// It takes no more streams than can all speak at once.
func TestAFullSidecarServesAllItsStreams(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	for _, way := range ways {
		t.Run(way.name, func(t *testing.T) {
			s := pressure.Start(t, shipped, pressure.Options{Limit: container.SidecarLimit, Mode: way.mode, Gateway: way.gateway, RHEL9: true})
			conns := fillUp(t, s)
			text := "echo -\n" + strings.Repeat(pressure.Message, 4)
			labtest.All(t, "streams", len(conns), 0, func(i int) error { return client.Exchange(conns[i], text, text) })
			s.KeptToLimit(t)
		})
	}
}

func TestAGatewayServesThousandsThatMoveAtOnce(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	const sidecars = 25
	confined := labtest.Confine(t, shipped, container.GatewayLimit)
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	gateway := labtest.Must(l.StartRealGateways(confined.Program, lab.GatewayAddress))(t)[0]
	var conns []*net.TCPConn
	for range sidecars {
		s := startSidecar(t, shipped, subject.At(l, tunnel), "--log-level=warn --gateway="+lab.GatewayAddress)
		conns = append(conns, pressure.Open(t, s, "127.0.0.1:"+l.TunnelPort(lab.Raw), container.GatewayPromise/sidecars, 1)...)
	}
	if len(conns) != container.GatewayPromise {
		t.Fatalf("it took %d streams", len(conns))
	}
	if open := labtest.Must(gateway.Usage())(t).Descriptors; open < len(conns)*9/10 {
		t.Fatalf("the gateway has only %d descriptors", open)
	}
	echo := func(what string, n int, text string) {
		labtest.All(t, what, n, 0, func(i int) error {
			_ = conns[i].SetDeadline(time.Now().Add(time.Minute))
			return client.Exchange(conns[i], text, text)
		})
	}
	echo("first messages", len(conns), "echo -\n"+pressure.Message)
	// These wait for the gateway, so all are under way at once however slow this client is.
	labtest.Check(t, gateway.Freeze())
	labtest.All(t, "requests", len(conns), 0, func(i int) error { return client.Exchange(conns[i], "ping", "") })
	gateway.Signal(syscall.SIGCONT)
	labtest.All(t, "replies", len(conns), 0, func(i int) error { return client.Exchange(conns[i], "", "ping") })
	echo("transfers", 3000, string(labtest.Must(io.ReadAll(lab.Pattern(70_000)))(t)))
	if peak := confined.TakePeak(); peak > container.GatewayLimit {
		t.Errorf("it used %d MiB", peak>>20)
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
		s := startSidecar(t, labtest.Confine(t, shipped, container.SmallLimit).Program, subject.At(l, tunnel), "--gateway="+gateway)
		wg.Go(func() {
			labtest.All(t, "uploads by gateway "+gateway, len(sizes), 0, func(i int) error {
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

func TestGOMEMLIMITIsOnlyGos(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	const limit = 1 << 30
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	program := labtest.Confine(t, shipped, limit).Program
	start := func(value string) (s subject.Endpoint, softLimit float64) {
		s = startSidecar(t, program, subject.At(l, tunnel), "--metrics-address={admin} GOMEMLIMIT="+value)
		page := sh(t, "curl", "-fsS", "--retry", "3", "--retry-connrefused", "--noproxy", "*", s.Admin+"/metrics")
		_, figure, _ := strings.Cut(page, "\ngo_gc_gomemlimit_bytes ")
		labtest.Must(fmt.Sscan(figure, &softLimit))(t)
		return s, softLimit
	}
	if _, got := start(""); got <= 0 || got >= limit {
		t.Errorf("without it, Go's limit is %v", got)
	}
	if _, got := start("off"); got != math.MaxInt64 {
		t.Errorf("with off, Go's limit is %v", got)
	}
	s, got := start("24MiB")
	if got != 24<<20 {
		t.Errorf("with 24MiB, Go's limit is %v", got)
	}
	conns := pressure.Open(t, s, pressure.Echo, 600, 10)
	if len(conns) != 600 {
		t.Errorf("with 24MiB, it took %d streams", len(conns))
	}
	pressure.EchoAndClose(t, conns)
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
