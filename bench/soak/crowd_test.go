//go:build soak

package soak

import (
	"context"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/subject"
)

// starve lets p run for 15 ms of each 100, as a CPU limit would, until ctx ends.
func starve(ctx context.Context, p *process.Process) {
	for ctx.Err() == nil {
		p.Signal(syscall.SIGSTOP)
		time.Sleep(85 * time.Millisecond)
		p.Signal(syscall.SIGCONT)
		time.Sleep(15 * time.Millisecond)
	}
}

func TestFiftySidecarsResumeOnServersThatAreShortOfCPU(t *testing.T) {
	const sidecars = 50
	l := labtest.Must(lab.Start(lab.Options{Quiet: true, RSA: true}))(t)
	defer l.Close()
	binaries := lab.Binaries{Server: labtest.Konnectivity(t, *version).Server}
	tunnel := labtest.Must(l.StartTunnel(lab.TunnelOptions{Mode: lab.HTTPConnect, Konnectivity: binaries, Servers: 3}))(t)
	labtest.Must(tunnel.StartGateways("", lab.Attached))(t)
	kegress := labtest.Must(subject.Kegress("../../bin/kegress"))(t).WithGateway(lab.Attached)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var wg sync.WaitGroup
	pauses := make([]time.Duration, sidecars)
	for i := range pauses {
		running := labtest.Must(kegress.Start(subject.At(l, tunnel), subject.Settings{}))(t)
		defer running.Stop()
		conn := labtest.Must(client.Open(client.SOCKS5, running.Endpoints[client.SOCKS5].Address, "127.77.1.1:7"))(t)
		labtest.Check(t, client.Exchange(conn, "echo -\n", "echo -\n"))
		wg.Go(func() {
			defer conn.Close()
			for ; ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
				start := time.Now()
				_ = conn.SetDeadline(start.Add(2 * time.Minute))
				if err := client.Exchange(conn, "still here", "still here"); err != nil {
					t.Errorf("a stream was cut: %v", err)
					return
				}
				pauses[i] = max(pauses[i], time.Since(start))
			}
		})
	}
	for _, server := range tunnel.Servers {
		labtest.Check(t, server.ReplaceWithoutAgents())
		wg.Go(func() { starve(ctx, server.Process()) })
		labtest.Check(t, server.Start())
		time.Sleep(5 * time.Second)
	}
	time.Sleep(10 * time.Second)
	stop()
	wg.Wait()

	abandoned := 0
	for _, server := range tunnel.Servers {
		abandoned += strings.Count(server.Process().Log(), "TLS handshake error")
	}
	longest := slices.Max(pauses)
	t.Logf("the longest pause was %s, and %d handshakes were abandoned", longest.Round(time.Millisecond), abandoned)
	if longest >= 10*time.Second {
		t.Error("that is not under 10 s")
	}
}
