package lab_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	konnectivity "sigs.k8s.io/apiserver-network-proxy/konnectivity-client/pkg/client"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/plain"
)

const controlPlaneAddress = "127.77.0.99"

// fleet dials as simply as can be, since kegress's retries would hide what the lab does.
type fleet struct {
	*testing.T
	*lab.Tunnel
	lab   *lab.Lab
	dials int
}

func eachFleet(t *testing.T, o lab.TunnelOptions, test func(f *fleet)) {
	labtest.EachVersion(t, func(t *testing.T, version string) {
		labtest.EachMode(t, func(t *testing.T, mode string) {
			t.Parallel()
			o := o
			o.Mode, o.Konnectivity = mode, labtest.Konnectivity(t, version)
			l, tunnel := labtest.Start(t, o)
			test(&fleet{T: t, Tunnel: tunnel, lab: l})
		})
	})
}

// stream echoes. Its error is a timeout if the echo takes longer than wait.
type stream func(wait time.Duration) error

func (f *fleet) open(server, target string) (stream, error) {
	ctx, hangUp := context.WithCancel(context.Background())
	dialling, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	f.Cleanup(hangUp)
	var conn net.Conn
	var err error
	if f.Mode == lab.HTTPConnect {
		conn, err = plain.Connect(dialling, server, f.lab.TunnelTLS(), target)
	} else {
		var tunnel konnectivity.Tunnel
		if tunnel, err = konnectivity.CreateSingleUseGrpcTunnelWithContext(dialling, ctx, server, grpc.WithTransportCredentials(credentials.NewTLS(f.lab.TunnelTLS()))); err == nil {
			conn, err = tunnel.DialContext(dialling, "tcp", target)
		}
	}
	if err != nil {
		return nil, err
	}
	f.Cleanup(func() { _ = conn.Close() })
	echo := func(wait time.Duration) error {
		done := make(chan error, 1) // konnectivity-client has no deadlines
		go func() { done <- client.Exchange(conn, "echo -\n", "echo -\n") }()
		select {
		case err := <-done:
			return err
		case <-time.After(wait):
			return os.ErrDeadlineExceeded
		}
	}
	return echo, echo(patience)
}

const patience = 10 * time.Second

// by opens a stream to a new address, and returns the agent that carries it.
func (f *fleet) by(server string) (string, stream) {
	f.Helper()
	f.dials++
	target := fmt.Sprintf("127.77.%d.%d:7", 2+f.dials/250, 1+f.dials%250)
	s := labtest.Must(f.open(server, target))(f)
	dial, _ := f.lab.Journal.Await(lab.AgentDial, target, patience)
	return dial.Agent, s
}

// everyAgentOn returns a stream by each of the workers.
func (f *fleet) everyAgentOn(server string) map[string]stream {
	f.Helper()
	streams := map[string]stream{}
	for range 100 {
		agent, s := f.by(server)
		if streams[agent] = s; len(streams) == len(f.Agents) {
			break
		}
	}
	for _, a := range f.Agents {
		if streams[a.Name] == nil {
			f.Fatalf("no dial at %s went to %s", server, a.Name)
		}
	}
	return streams
}

func (f *fleet) isCut(s stream, what string) {
	f.Helper()
	if err := s(patience); err == nil || os.IsTimeout(err) {
		f.Errorf("a stream through %s: %v", what, err)
	}
}

func TestFleetLosesOnlyWhatIsStruck(t *testing.T) {
	eachFleet(t, lab.TunnelOptions{Servers: 3, Agents: 2}, func(f *fleet) {
		first, second := f.everyAgentOn(f.Servers[0].Address), f.everyAgentOn(f.Servers[1].Address)
		f.Servers[0].Kill()
		f.isCut(first["worker-1"], "a killed server")
		for range 2 * len(f.Servers) {
			f.by(f.Address)
		}

		labtest.Check(f, f.Servers[0].ReplaceWithoutAgents())
		time.Sleep(time.Second) // in which the agents would have found it
		failed := 0
		for range 2 * len(f.Servers) {
			if _, err := f.open(f.Address, "127.77.1.1:7"); err != nil {
				failed++
			}
		}
		if failed != 2 {
			f.Errorf("%d of six dials met the replica without an agent", failed)
		}
		labtest.Check(f, f.Servers[0].Start())
		f.everyAgentOn(f.Servers[0].Address)

		labtest.Check(f, f.Agents[0].Freeze())
		if err := second["worker-1"](300 * time.Millisecond); !os.IsTimeout(err) {
			f.Errorf("a stream through a frozen agent: %v", err)
		}
		labtest.Check(f, f.Servers[2].Replace())
		for range 8 {
			if agent, _ := f.by(f.Servers[2].Address); agent != "worker-2" {
				f.Errorf("a new server has %q", agent)
			}
		}
		labtest.Check(f, f.Agents[0].Thaw())
		third := f.everyAgentOn(f.Servers[2].Address)

		labtest.Check(f, f.Agents[0].Replace())
		f.isCut(third["worker-1"], "a replaced agent")
		f.everyAgentOn(f.Address)
		labtest.Check(f, second["worker-2"](patience))
	})
}

func TestAgentChosenByAddress(t *testing.T) {
	eachFleet(t, lab.TunnelOptions{Servers: 2, ByAddress: []string{controlPlaneAddress}, NoAgent: true}, func(f *fleet) {
		served := func() {
			for _, server := range f.Servers {
				labtest.Must(f.open(server.Address, controlPlaneAddress+":7"))(f)
			}
		}
		served()
		if _, err := f.open(f.Address, "127.77.1.1:7"); err == nil || os.IsTimeout(err) {
			f.Errorf("without workers: %v", err)
		}
		labtest.Check(f, f.StartAgent())
		for range 8 {
			if agent, _ := f.by(f.Address); agent != "worker-1" {
				f.Errorf("another address went to %q", agent)
			}
		}
		served()
		if _, ok := f.lab.Journal.Await(lab.AgentDial, controlPlaneAddress, patience); !ok {
			f.Error("its dials are not in the journal")
		}
		for _, dial := range f.lab.Journal.Find(lab.AgentDial, controlPlaneAddress) {
			if dial.Agent != f.ControlPlaneAgent.Name {
				f.Errorf("its address went to %q", dial.Agent)
			}
		}
		labtest.Check(f, f.ControlPlaneAgent.Replace())
		served()
	})
}

func TestPodGatewayGoesWithItsAgent(t *testing.T) {
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect, PodGateways: true})
	reached := func() {
		conn := labtest.Must(plain.Connect(t.Context(), tunnel.Address, l.TunnelTLS(), lab.GatewayAddress))(t)
		labtest.Check(t, conn.Close())
	}
	reached()
	old := tunnel.Agents[0].Gateway()
	labtest.Check(t, tunnel.Agents[0].Replace())
	if reached(); !old.Exited(0) {
		t.Error("the gateway outlived its pod")
	}
}

func TestAgentThatExitsIsNamed(t *testing.T) {
	l := labtest.Must(lab.Start(lab.Options{}))(t)
	defer l.Close()
	if _, err := l.StartTunnel(lab.TunnelOptions{Mode: lab.GRPC, Konnectivity: lab.Binaries{Agent: "true"}}); err == nil || !strings.Contains(err.Error(), "worker-1 exited") {
		t.Errorf("got %v", err)
	}
}

func TestLinkPassesEachEndAsItIs(t *testing.T) {
	l := labtest.Must(lab.Start(lab.Options{}))(t)
	defer l.Close()
	gone := labtest.Must(l.StartLink(0))(t)
	gone.Stop()
	link := labtest.Must(l.StartLink(0, gone.Address, "127.0.0.1:"+l.DirectPort(lab.Raw)))(t)
	empty := labtest.Must(l.StartLink(0, gone.Address))(t)
	for _, c := range []struct {
		link *lab.Server
		send string
		want error
	}{{link, "late - 0\n", nil}, {link, "reset -\n", syscall.ECONNRESET}, {empty, "", syscall.ECONNRESET}} {
		conn, err := client.Dial(c.link.Address)
		if err == nil {
			if _, err = io.WriteString(conn, c.send); err == nil { // the dial, the write or the read may meet a reset
				_, err = io.ReadAll(conn)
			}
			_ = conn.Close()
		}
		if !errors.Is(err, c.want) {
			t.Errorf("%q: got %v, want %v", c.send, err, c.want)
		}
	}
}

func TestWatchCountsWhatATargetReceives(t *testing.T) {
	l := labtest.Must(lab.Start(lab.Options{}))(t)
	defer l.Close()
	const slow, size = 200 * time.Millisecond, 100_000
	watch, line := l.Watch(lab.Raw, slow), fmt.Sprintln("pause -", 0)
	silent := labtest.Must(client.Dial("127.0.0.1:" + l.DirectPort(lab.Raw)))(t)
	defer silent.Close()
	conn := labtest.Must(client.Dial(silent.RemoteAddr().String()))(t)
	defer conn.Close()
	began := time.Now()
	labtest.Must(io.Copy(conn, io.MultiReader(strings.NewReader(line), lab.Pattern(size))))(t)
	labtest.Check(t, conn.CloseWrite())
	if labtest.Must(io.ReadAll(conn))(t); time.Since(began) < slow {
		t.Error("the target was not slow")
	}
	got := watch.Connections()
	if len(got) != 2 || got[0].Bytes != 0 || got[0].Closed || got[1].Bytes != int64(len(line)+size) || !got[1].Closed || !strings.HasPrefix(string(got[1].Head), line) {
		t.Errorf("got %.20v", got)
	}
}
