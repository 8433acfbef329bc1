package integration

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/subject"
)

func TestBlockedLogStopsNothing(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	command := labtest.Must(subject.Kegress(labtest.Kegress(t)))(t).Commands[0]
	e := labtest.Must(command.Fill(subject.At(l, server), subject.Settings{Flags: "--admin-address={admin} --shutdown-delay=0s --rule=.denied.test=deny"}))(t)
	unread, stderr, err := os.Pipe()
	labtest.Check(t, err)
	defer unread.Close()
	defer stderr.Close()
	cmd := exec.CommandContext(t.Context(), e.Argv[0], e.Argv[1:]...)
	cmd.Env, cmd.Stderr = e.Env, stderr
	labtest.Check(t, cmd.Start())
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	labtest.Eventually(t, patience, process.Listening("tcp", e.Admin))

	s, long := sidecar{e, t, l}, strings.Repeat(strings.Repeat("x", 59)+".", 4)+"denied.test:7"
	for records := 0; !t.Failed(); records += 200 {
		for i := 0; i < 200 && !t.Failed(); i++ {
			s.fails(client.SOCKS5, long, "")
		}
		if dropped, _ := s.metric("kegress_log_records_dropped_total"); dropped > 0 {
			break
		} else if records > 20_000 {
			t.Fatalf("none of %d records was counted as dropped", records)
		}
	}
	s.goes(lab.ViaTunnel, client.SOCKS5, client.LDAPS, "dc.corp.test:636")
	labtest.Check(t, cmd.Process.Signal(syscall.SIGTERM))
	select {
	case err := <-exited:
		labtest.Check(t, err)
	case <-time.After(patience):
		t.Error("SIGTERM did not end it")
	}
}

func TestNoAgentCostsFewConnections(t *testing.T) {
	t.Parallel()
	atOnce(t, generations, func(t *testing.T, version string) {
		labtest.EachMode(t, func(t *testing.T, mode string) {
			options := serverOf(t, version, mode)
			options.NoAgent = true
			l, server := labtest.Start(t, options)
			link := labtest.Must(l.StartLink(0, server.Address))(t)
			s := startSidecar(t, subject.Place{Lab: l, Mode: mode, Address: link.Address}, "serve", subject.Settings{})
			var names atomic.Int64
			cost := func(dials int) int {
				_, before := link.Count()
				crowd(t, dials, dials, func() error {
					s.fails(client.SOCKS5, fmt.Sprintf("n%d.corp.test:7", names.Add(1)), "")
					return nil
				})
				_, after := link.Count()
				return after - before
			}
			first, second, start := cost(1), cost(1), time.Now()
			many := cost(50)
			// A verdict takes some dials and 24 probes, and one more each second. It stands for 2 s, in which all dials share eight attempts a second.
			const verdict = 36
			seconds := time.Since(start).Seconds()
			if shared := 10 + int(8*seconds) + verdict*int(seconds+0.5); first > verdict || second > verdict || many > shared {
				t.Errorf("the first dial made %d connections, the second %d, and 50 more %d; want at most %d, %[4]d and %d", first, second, many, verdict, shared)
			}
		})
	})
}

func TestSeriesOfA407StartsAtZero(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	s := startSidecar(t, subject.At(l, server), "serve --https-proxy={https_proxy}", subject.Settings{Proxy: subject.ProxyWrongAuth})
	const series = `kegress_connections_total{class="https",result="proxy-407",route="tunnel-proxy"}`
	s.metricIs(series, 0)
	s.fails(client.Connect, "idp.public.test:443", "")
	s.metricIs(series, 1)
}

// In http-connect mode the server ends each stream as its target would.
func TestServerThatIsTerminated(t *testing.T) {
	t.Parallel()
	atOnce(t, generations, func(t *testing.T, version string) {
		labtest.EachMode(t, func(t *testing.T, mode string) {
			options := serverOf(t, version, mode)
			options.Servers = 3
			l, fleet := labtest.Start(t, options)
			s := startSidecar(t, subject.At(l, fleet), "serve", subject.Settings{})
			streams := make([]net.Conn, 47)
			for i := range streams {
				streams[i] = s.command("echo", 0)
				labtest.Check(t, client.Exchange(streams[i], "", "echo - 0\n"))
			}
			time.Sleep(1500 * time.Millisecond)
			for _, server := range fleet.Servers {
				server.Process().Signal(syscall.SIGTERM)
				server.Process().Exited(time.Second)
				labtest.Check(t, server.Replace())
			}
			for i, conn := range streams {
				if err := readFailure(t, conn, ""); !errors.Is(err, syscall.ECONNRESET) {
					t.Errorf("stream %d ended with %v", i, err)
				}
			}
		})
	})
}
