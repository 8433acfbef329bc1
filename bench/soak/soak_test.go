//go:build soak

// Package soak runs the real binary under traffic and faults for minutes. See "make soak".
package soak

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

var (
	duration = flag.Duration("duration", 10*time.Minute, "how long to run")
	seed     = flag.Uint64("seed", 1, "seed of the traffic")
	version  = flag.String("konnectivity", labtest.BuiltIn, "`version` of the server, such as "+labtest.EarlyOK)
)

func TestMain(m *testing.M) { labtest.Main(m) }

type soak struct {
	*testing.T
	lab   *lab.Lab
	proxy subject.Endpoint

	whole, cut, bytes atomic.Int64
}

func TestSoak(t *testing.T) {
	labtest.EachMode(t, func(t *testing.T, mode string) { run(t, mode, "") })
}

func TestSoakWithGateway(t *testing.T) {
	labtest.EachMode(t, func(t *testing.T, mode string) { run(t, mode, lab.GatewayAddress) })
}

func TestSoakWithTLSGateway(t *testing.T) {
	labtest.EachMode(t, func(t *testing.T, mode string) { run(t, mode, lab.TLSGatewayURL) })
}

func TestSoakWithAttachedGateway(t *testing.T) {
	labtest.EachMode(t, func(t *testing.T, mode string) { run(t, mode, lab.Attached) })
}

func run(t *testing.T, mode, gatewayAt string) {
	t.Parallel()
	l := labtest.Must(lab.Start(lab.Options{Quiet: true}))(t)
	defer l.Close()
	// With the built-in agent, which needs no relay.
	binaries := lab.Binaries{Server: labtest.Konnectivity(t, *version).Server}
	server := labtest.Must(l.StartTunnel(lab.TunnelOptions{Mode: mode, Konnectivity: binaries, Servers: 3, Agents: 3}))(t)
	link := labtest.Must(l.StartLink(0, server.Address))(t)
	settings := subject.Settings{CloudDirect: true, MgmtProxy: true, Flags: "--idle-timeout=2s --stall-timeout=2s --log-level=error --admin-address={admin}"}
	kegress, place := labtest.Must(subject.Kegress("../../bin/kegress"))(t), subject.Place{Lab: l, Mode: mode, Address: link.Address}
	gateway, withGateway := &gateway{tunnel: server, at: gatewayAt}, gatewayAt != ""
	if withGateway {
		kegress = kegress.WithGateway(gatewayAt)
		labtest.Check(t, gateway.start())
	}
	running := labtest.Must(kegress.Start(place, settings))(t)
	defer running.Stop()
	s := &soak{T: t, lab: l, proxy: running.Endpoints[client.Connect]}
	defer s.explainFailure(server)
	atRest := labtest.Must(s.proxy.Process.Usage())(t)

	ctx, cancel := context.WithTimeout(t.Context(), *duration)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	for i := range uint64(8) {
		wg.Go(func() {
			for rng := rand.New(rand.NewPCG(*seed, i)); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
				s.stream(rng)
			}
		})
	}
	var memory []int64
	faults := slices.Concat(s.faults(server, link), s.fleetFaults(server))
	if withGateway || mode == lab.GRPC || *version != labtest.BuiltIn { // docs/konnectivity.md has the rest
		faults = append(s.strains(kegress, subject.At(l, server)), faults...)
	}
	if withGateway {
		faults = append(faults, gateway.faults(s)...)
	}
	for i := 0; ctx.Err() == nil; i++ {
		fault := faults[i%len(faults)]
		endStream := func() error { return nil }
		if withGateway && fault.name != restartOfGateway {
			endStream = s.keepStream()
		}
		labtest.Check(t, fault.begin())
		time.Sleep(2 * time.Second)
		labtest.Check(t, fault.end())
		labtest.Eventually(t, 2*time.Second, func() error {
			if err := s.everyRouteWorks(); err != nil {
				return fmt.Errorf("after fault %d, of the %s: %w", i, fault.name, err)
			}
			return nil
		})
		time.Sleep(2 * time.Second)
		if err := endStream(); err != nil {
			t.Errorf("fault %d, of the %s, cut a stream through the gateway: %v", i, fault.name, err)
		}
		if withGateway {
			labtest.Eventually(t, 5*time.Second, s.gatewayIsUsed)
		}
		memory = append(memory, labtest.Must(s.proxy.Process.Usage())(t).Private)
	}
	wg.Wait()

	third := max(1, len(memory)/3)
	early, late := median(memory[:third]), median(memory[len(memory)-third:])
	t.Logf("%d faults; %d streams whole, %d failed or cut; %d MB checked; private memory %.1f MB early, %.1f MB late",
		len(memory), s.whole.Load(), s.cut.Load(), s.bytes.Load()/1e6, float64(early)/1e6, float64(late)/1e6)
	if late > early*5/4 || s.whole.Load() < s.cut.Load() {
		t.Error("memory grew, or most streams failed")
	}
	labtest.Eventually(t, 45*time.Second, func() error {
		if now := labtest.Must(s.proxy.Process.Usage())(t); now.Descriptors > atRest.Descriptors {
			sockets, _ := exec.Command("sh", "-c", fmt.Sprintf("ss -Htanpi | grep -A1 pid=%d,", s.proxy.Process.PID())).Output()
			return fmt.Errorf("%d descriptors, from %d:\n%s", now.Descriptors, atRest.Descriptors, sockets)
		}
		return nil
	})
}

// explainFailure shows the agents' goroutines, which tell a frozen agent from a fault of kegress's.
func (s *soak) explainFailure(server *lab.Tunnel) {
	if !s.Failed() {
		return
	}
	s.Logf("kegress logged:\n%s", s.proxy.Process.Log())
	for _, agent := range server.Agents {
		if p := agent.Process(); p != nil {
			p.Signal(syscall.SIGQUIT)
			p.Exited(5 * time.Second)
			s.Logf("%s logged:\n%s", agent.Name, p.Log())
		}
	}
}

func median(values []int64) int64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

type fault struct {
	name       string
	begin, end func() error
}

func always(f func()) func() error {
	return func() error {
		f()
		return nil
	}
}

func (s *soak) faults(server *lab.Tunnel, link *lab.Server) []fault {
	var stalled net.Conn
	return []fault{
		{"agents", server.StopAgent, server.StartAgent},
		{"servers", always(server.StopServer), server.StartServer},
		{"DNS", always(s.lab.DNS.Stop), s.lab.DNS.Start},
		{"proxy", always(s.lab.Proxy.Stop), s.lab.Proxy.Start},
		{"API server", always(s.lab.API.Stop), s.lab.API.Start},
		{"link", func() error { return link.DropPackets(true) }, func() error { return link.DropPackets(false) }},
		{"certificate", func() error { return s.lab.TunnelCA.Issue("next").Write(s.lab.Path("next")) }, s.rotate},
		{"stalled client", func() (err error) {
			if stalled, err = client.Open(client.SOCKS5, s.proxy.Address, "stall.corp.test:7"); err == nil {
				_, err = io.WriteString(stalled, "source - 30000000\n")
			}
			return err
		}, func() error { return stalled.Close() }},
	}
}

// rotate gives kegress a new identity, and with it new sessions and spares.
func (s *soak) rotate() error {
	defer s.proxy.Process.Signal(syscall.SIGHUP)
	return errors.Join(os.Rename(s.lab.Path("next.key"), s.lab.Path("client.key")), os.Rename(s.lab.Path("next.crt"), s.lab.Path("client.crt")))
}

// targets has one for each route. n varies the names, so that caches turn over.
func (s *soak) targets(n int) map[lab.Way]string {
	raw := s.lab.DirectPort(lab.Raw)
	tunnel := fmt.Sprintf("n%d.%s:6443", n, lab.ClusterZone)
	if n%4 == 0 {
		s.lab.API.Set(lab.ServiceNamespace, fmt.Sprint("n", n), lab.ServiceSpec{ClusterIP: "127.77.1.1"})
		tunnel = fmt.Sprintf("n%d.%s.svc:6443", n, lab.ServiceNamespace)
	}
	return map[lab.Way]string{
		lab.ViaTunnel: tunnel, lab.ViaTunnelProxy: fmt.Sprintf("n%d.%s:6443", n, lab.SharedZone),
		lab.ViaMgmtProxy: "lab.amazonaws.com:" + raw, lab.ViaDirect: "lab.private.amazonaws.com:" + raw,
	}
}

func (s *soak) everyRouteWorks() error {
	for way, target := range s.targets(1) {
		conn, err := client.Open(client.Connect, s.proxy.Address, target)
		if err != nil {
			return err
		}
		if err := errors.Join(client.Exchange(conn, "way\n", string(way)+"\n"), conn.Close()); err != nil {
			return err
		}
	}
	return nil
}

// stream sends its handshake and payload as one, in random pieces. A fault may
// fail or cut it, but what does come back must be the right way and the right bytes.
func (s *soak) stream(rng *rand.Rand) {
	way := []lab.Way{lab.ViaTunnel, lab.ViaTunnel, lab.ViaTunnelProxy, lab.ViaMgmtProxy, lab.ViaDirect}[rng.IntN(5)]
	front := []client.Front{client.SOCKS5, client.Connect}[rng.IntN(2)]
	payload := make([]byte, rng.IntN(1<<rng.IntN(20)))
	_, _ = rand.NewChaCha8([32]byte{byte(rng.Uint32()), byte(rng.Uint32())}).Read(payload)
	wire := append([]byte(client.Request(front, s.targets(rng.IntN(500))[way])+"way\n"), payload...)
	if front == client.SOCKS5 {
		wire = append([]byte(client.SOCKSGreeting), wire...)
	}
	conn, err := client.Dial(s.proxy.Address)
	if err != nil {
		s.Errorf("the proxy did not accept: %v", err)
		return
	}
	defer conn.Close()
	go func(rng *rand.Rand) {
		for len(wire) > 0 {
			n, err := conn.Write(wire[:min(len(wire), 1+rng.IntN(1<<rng.IntN(17)))])
			if wire = wire[n:]; err != nil {
				return
			}
		}
	}(rand.New(rand.NewPCG(rng.Uint64(), 0)))
	if front == client.SOCKS5 && client.ReadMethod(conn) != nil || client.ReadAnswer(front, conn) != nil {
		s.cut.Add(1)
		return
	}
	want := append([]byte(way+"\n"), payload...)
	got := make([]byte, len(want))
	n, err := io.ReadFull(conn, got)
	s.bytes.Add(int64(n))
	switch {
	case !bytes.Equal(got[:n], want[:n]):
		s.Errorf("a stream meant for %s came back corrupt or by another way; it starts %.20q", way, got)
	case err != nil:
		s.cut.Add(1)
	default:
		s.whole.Add(1)
	}
}
