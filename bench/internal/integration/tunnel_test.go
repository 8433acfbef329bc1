package integration

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/tunnel"
)

const somewhere = "127.77.1.1"

func konnectivity(t *testing.T, l *lab.Lab, server *lab.Tunnel, config tunnel.Config) *tunnel.Konnectivity {
	config.Mode = tunnel.Mode(server.Mode)
	if config.Address == "" {
		config.Address = server.Address
	}
	if config.TLS == nil {
		config.TLS = l.TunnelTLS()
	}
	k := labtest.Must(tunnel.NewKonnectivity(config))(t)
	t.Cleanup(func() { _ = k.Close() })
	return k
}

func greet(k *tunnel.Konnectivity) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := k.DialContext(ctx, "tcp", somewhere+":22")
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	return client.Exchange(conn, "", lab.Greeting)
}

// crowd runs f n times, width at a time.
func crowd(t *testing.T, n, width int, f func() error) {
	var left, failed atomic.Int64
	left.Store(int64(n))
	var wg sync.WaitGroup
	for range width {
		wg.Go(func() {
			for left.Add(-1) >= 0 {
				if err := f(); err != nil && failed.Add(1) == 1 {
					t.Error(err)
				}
			}
		})
	}
	if wg.Wait(); failed.Load() > 0 {
		t.Fatalf("%d of %d failed", failed.Load(), n)
	}
}

func TestSparesFollowDemandAndResume(t *testing.T) {
	l, server := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	var spares, most, full atomic.Int64
	secure := l.TunnelTLS()
	secure.VerifyConnection = func(state tls.ConnectionState) error {
		if !state.DidResume {
			full.Add(1)
		}
		return nil
	}
	k := konnectivity(t, l, server, tunnel.Config{TLS: secure, IdleTimeout: 2 * time.Second, OnSpares: func(delta int) {
		most.Store(max(most.Load(), spares.Add(int64(delta))))
	}})
	sparesAre := func(want int64) {
		t.Helper()
		labtest.Eventually(t, 10*time.Second, func() error {
			if spares.Load() != want {
				return fmt.Errorf("%d spares, want %d", spares.Load(), want)
			}
			return nil
		})
	}
	for range 5 {
		labtest.Check(t, greet(k))
		sparesAre(1)
	}
	if most.Load() != 1 {
		t.Errorf("one client at a time made %d spares", most.Load())
	}
	crowd(t, 64, 16, func() error { return greet(k) })
	sparesAre(4)
	sparesAre(0)
	dials := len(l.Journal.Find(lab.AgentDial, ""))
	if most.Load() != 4 || full.Load() != 1 || dials != 5+64 {
		t.Errorf("at most %d spares, %d full handshakes, %d dials by the agent; want 4, 1 and 69", most.Load(), full.Load(), dials)
	}
}

func TestGRPCLosesNoGreetingInABurst(t *testing.T) {
	// With the race detector, server and agent would need most of their time limits for such a burst.
	l, server := labtest.Start(t, lab.TunnelOptions{Mode: lab.GRPC, Program: labtest.Bench(t)})
	link := labtest.Must(l.StartLink(0, server.Address))(t)
	k := konnectivity(t, l, server, tunnel.Config{Address: link.Address})
	crowd(t, 5000, 5000, func() error { return greet(k) })
	// If the burst silences the server for a moment, each of 24 probes may ask another.
	if _, total := link.Count(); total > 1+4*24 {
		t.Errorf("%d connections to the server", total)
	}
}

func TestGRPCStreamIsANetConn(t *testing.T) {
	listener := labtest.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	l := labtest.Must(lab.Start(lab.Options{}))(t)
	defer l.Close()
	// One of nettest's cases fills a stream that nobody reads, which freezes
	// its agent, so each gets its own.
	nettest.TestConn(t, func() (near, far net.Conn, stop func(), err error) {
		server, err := l.StartTunnel(lab.TunnelOptions{Mode: lab.GRPC, Ports: map[string]string{"1000": listener.Addr().String()}})
		if err != nil {
			return nil, nil, nil, err
		}
		if near, err = konnectivity(t, l, server, tunnel.Config{}).DialContext(t.Context(), "tcp", somewhere+":1000"); err != nil {
			return nil, nil, nil, err
		}
		far, err = listener.Accept()
		return near, far, func() {
			_, _ = near.Close(), far.Close()
			server.Agent().Kill()
			server.StopServer()
		}, err
	})
}

func TestPausedReaderLosesNothing(t *testing.T) {
	labtest.EachMode(t, func(t *testing.T, mode string) {
		t.Parallel()
		l, server := labtest.Start(t, lab.TunnelOptions{Mode: mode})
		conn := labtest.Must(konnectivity(t, l, server, tunnel.Config{}).DialContext(t.Context(), "tcp", somewhere+":7"))(t)
		defer conn.Close()
		labtest.Must(io.WriteString(conn, "source - 1000000\n"))(t)
		time.Sleep(12 * time.Second) // longer than konnectivity-client's own connection survives
		if got, want := lab.Checksum(conn), lab.Checksum(lab.Pattern(1000000)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestBrokenStreamIsNoEOF(t *testing.T) {
	for _, c := range []struct{ mode, dies string }{{lab.HTTPConnect, "server"}, {lab.GRPC, "server"}, {lab.GRPC, "agent"}} {
		l, server := labtest.Start(t, lab.TunnelOptions{Mode: c.mode})
		conn := labtest.Must(konnectivity(t, l, server, tunnel.Config{}).DialContext(t.Context(), "tcp", somewhere+":22"))(t)
		labtest.Check(t, client.Exchange(conn, "", lab.Greeting))
		if c.dies == "agent" {
			labtest.Check(t, server.StopAgent())
		} else {
			server.StopServer()
		}
		_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
		if _, err := conn.Read(make([]byte, 1)); err == nil || errors.Is(err, io.EOF) || os.IsTimeout(err) {
			t.Errorf("%+v: got %v", c, err)
		}
		_ = conn.Close()
	}
}
