package grpcmode

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/nettest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"
	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"

	"github.com/kegress/kegress/internal/base/packets"
	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/tunnel/linger"
	"github.com/kegress/kegress/internal/tunnel/server"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

const connectID = 7

// call is one stream as the server sees it, after its DIAL_REQ.
type call struct {
	client.ProxyService_ProxyServer
	random int64
	hangUp func()
}

func (c call) answer(failure string) {
	_ = c.Send(&client.Packet{Type: client.PacketType_DIAL_RSP, Payload: &client.Packet_DialResponse{
		DialResponse: &client.DialResponse{Random: c.random, ConnectID: connectID, Error: failure},
	}})
}

func (c call) Write(p []byte) (int, error) { return len(p), c.Send(packets.Data(connectID, p)) }

func (c call) closed(failure string) {
	_ = c.Send(&client.Packet{Type: client.PacketType_CLOSE_RSP, Payload: &client.Packet_CloseResponse{
		CloseResponse: &client.CloseResponse{ConnectID: connectID, Error: failure},
	}})
}

// copyTo reports whether the client's data was followed by its CLOSE_REQ.
func (c call) copyTo(w io.Writer) bool {
	for {
		packet, err := c.Recv()
		if err != nil || packet.GetCloseRequest() != nil {
			return err == nil
		}
		_, _ = w.Write(packet.GetData().GetData())
	}
}

// scripted is a gRPC server in memory, and a Client of it.
type scripted struct {
	client.UnimplementedProxyServiceServer
	*Client
	listener        *bufconn.Listener
	grpc            *grpc.Server
	play            func(call)
	channels, calls atomic.Int64 // those made, and those open
}

func newScripted(play func(call)) *scripted {
	s := &scripted{listener: bufconn.Listen(64 << 10), grpc: grpc.NewServer(), play: play}
	client.RegisterProxyServiceServer(s.grpc, s)
	go func() { _ = s.grpc.Serve(s.listener) }()
	s.Client = New(server.Unix("server", s), new(linger.Closing), time.Minute)
	return s
}

func (s *scripted) stop() {
	s.Close()
	s.grpc.Stop()
}

func (s *scripted) DialContext(ctx context.Context, _, _ string) (net.Conn, error) {
	s.channels.Add(1)
	return s.listener.DialContext(ctx)
}

func (s *scripted) Proxy(rpc client.ProxyService_ProxyServer) error {
	s.calls.Add(1)
	defer s.calls.Add(-1)
	dial, err := rpc.Recv()
	if err == nil {
		s.play(call{rpc, dial.GetDialRequest().GetRandom(), s.grpc.Stop})
	}
	return err
}

func withScript(t *testing.T, play func(call), test func(*testing.T, *scripted)) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(play)
		defer time.Sleep(time.Hour)
		defer s.stop()
		test(t, s)
	})
}

func TestAStreamIsANetConn(t *testing.T) {
	for _, swapped := range []bool{false, true} {
		nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
			agent, target := pipe.New()
			s := newScripted(func(c call) {
				c.answer("")
				go func() {
					_, _ = io.Copy(c, agent)
					c.closed("")
				}()
				c.copyTo(agent)
				_ = agent.CloseWrite()
			})
			conn, err := s.dial(context.Background(), "a:1", false, 0)
			stop := func() {
				_, _ = conn.Close(), target.Close()
				s.stop()
			}
			if swapped {
				return target, conn, stop, err
			}
			return conn, target, stop, err
		})
	}
}

func TestOnlyATargetsCloseIsAnEOF(t *testing.T) {
	for name, c := range map[string]struct {
		end   func(call)
		whole bool
	}{
		"the target closes":                  {func(c call) { c.closed(""); c.copyTo(io.Discard) }, true},
		"and the server then stays silent":   {func(c call) { c.closed(""); <-c.Context().Done() }, true},
		"the agent dies, which looks alike":  {func(c call) { c.closed(""); c.copyTo(io.Discard); c.closed("CLOSE_REQ to backend failed") }, false},
		"the server ends the stream":         {func(call) {}, false},
		"the tunnel breaks during the close": {func(c call) { c.closed(""); c.copyTo(io.Discard); c.hangUp() }, false},
		"the server names an error":          {func(c call) { c.closed("backend gone") }, false},
		"data of another connection arrives": {func(c call) { _ = c.Send(packets.Data(connectID+1, []byte("x"))) }, false},
	} {
		withScript(t, func(call call) {
			call.answer("")
			_, _ = io.WriteString(call, "hello")
			c.end(call)
		}, func(t *testing.T, s *scripted) {
			conn, err := s.Open(t.Context(), "a:1", false)
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			if got, err := io.ReadAll(conn); string(got) != "hello" || (err == nil) != c.whole {
				t.Errorf("%s: %q and %v", name, got, err)
			}
		})
	}
}

func TestAFailedDialIsNamed(t *testing.T) {
	for want, play := range map[error]func(call){
		wire.ErrRefused:     func(c call) { c.answer("connect: connection refused") },
		wire.ErrNoAgent:     func(c call) { c.answer("No agent available") },
		wire.ErrStale:       func(call) {},
		wire.ErrBadReply:    func(c call) { _, _ = io.WriteString(c, "too early") },
		wire.ErrAgentSilent: func(c call) { <-c.Context().Done() },
	} {
		withScript(t, play, func(t *testing.T, s *scripted) {
			for range 2 {
				if _, err := s.Open(t.Context(), "a:1", false); !errors.Is(err, want) {
					t.Errorf("got %v, want %v", err, want)
				}
			}
			// Another replica may do better, unless this one has answered for the target.
			if kept := errors.Is(want, wire.ErrRefused) || errors.Is(want, wire.ErrBadReply); (s.channels.Load() == 1) != kept {
				t.Errorf("%v: %d channels", want, s.channels.Load())
			}
		})
	}
}

func TestADialThatIsGivenUpIsClosedWhenItSucceeds(t *testing.T) {
	var closed atomic.Bool
	withScript(t, func(c call) {
		time.Sleep(3 * time.Second)
		c.answer("")
		closed.Store(c.copyTo(io.Discard))
	}, func(t *testing.T, s *scripted) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := s.Open(ctx, "a:1", false)
		if time.Sleep(3 * time.Second); err == nil || !closed.Load() {
			t.Errorf("it ended with %v; closed is %t", err, closed.Load())
		}
	})
}

func TestAFrozenAgentHoldsNothingForGood(t *testing.T) {
	for limit, connects := range map[time.Duration]bool{abandonTimeout: false, closeTimeout: true} {
		withScript(t, func(c call) {
			if connects {
				c.answer("")
			}
			<-c.Context().Done()
		}, func(t *testing.T, s *scripted) {
			if conn, err := s.Open(t.Context(), "a:1", false); err == nil {
				_ = conn.SetDeadline(time.Now().Add(time.Second))
				_, _ = conn.Write(make([]byte, 8<<20))
				_ = conn.Close()
			}
			if time.Sleep(limit + time.Second); s.calls.Load() != 0 {
				t.Errorf("connected %t: the stream is open after %s", connects, limit)
			}
		})
	}
}

func TestAClosedStreamIsStillRead(t *testing.T) {
	sent := make(chan struct{}, 1)
	withScript(t, func(c call) {
		c.answer("")
		c.copyTo(io.Discard)
		for range 1000 {
			if _, err := c.Write(make([]byte, 4096)); err != nil {
				return
			}
		}
		sent <- struct{}{}
	}, func(t *testing.T, s *scripted) {
		conn, err := s.Open(t.Context(), "a:1", false)
		if err != nil {
			t.Fatal(err)
		}
		_ = conn.Close()
		if time.Sleep(time.Second); len(sent) == 0 {
			t.Error("the server is held up, and would hold up its agent")
		}
	})
}
