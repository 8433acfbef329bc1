package attach

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/apiserver-network-proxy/proto/agent"
	"sigs.k8s.io/apiserver-network-proxy/proto/header"

	"github.com/kegress/kegress/internal/base/packets"
)

const (
	lookTimeout = 10 * time.Second
	// maxServers is far more than a control plane has, with those of a rollout.
	maxServers = 16
	// linkWindow is more than a session has on its way. A transport is always read, so it holds nothing.
	linkWindow = 16 << 20
)

// server is a connection to one, which all its links share.
type server struct {
	*Listener
	id     string
	conn   *grpc.ClientConn
	shared *link // has the shared doors; nil if it came after Withdraw
	// These are under the Listener's mu. shed is set once it has given the gateway another client's dial.
	links map[*link]struct{}
	shed  bool
}

// look dials the servers' address once, and keeps the connection if it leads to a new one.
func (l *Listener) look() error {
	l.mu.Lock()
	rest := l.shedding() || time.Since(l.refusedAt) < refusedLook && len(l.servers) == 0
	if l.mu.Unlock(); rest {
		return nil
	}
	ctx, cancel := context.WithTimeout(l.life, lookTimeout)
	defer cancel()
	below, err := l.Dial(ctx)
	if err != nil {
		return err
	}
	s := &server{Listener: l, links: map[*link]struct{}{}}
	count, err := s.greet(ctx, below)
	if err != nil || !s.adopt(count) {
		_ = below.Close()
		if s.conn != nil {
			_ = s.conn.Close()
		}
	}
	if code := status.Code(err); code == codes.Unknown || code == codes.Unauthenticated {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.refusedAt = time.Now()
		return fmt.Errorf("the server refuses the gateway, as one does that asks agents for a token: %w", err)
	}
	return err
}

// greet learns who the server is, and how many there are.
func (s *server) greet(ctx context.Context, below net.Conn) (count int, err error) {
	var taken atomic.Bool
	if s.conn, err = grpc.NewClient("passthrough:///konnectivity-server",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if taken.Swap(true) { // another would lead to any server
				return nil, net.ErrClosed
			}
			return below, nil
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // below has done its own TLS
		grpc.WithUserAgent("kegress-gateway"), grpc.WithDisableRetry(), grpc.WithIdleTimeout(0),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(packets.NewCodec())),
		grpc.WithStaticStreamWindowSize(linkWindow), grpc.WithStaticConnWindowSize(4*linkWindow),
		grpc.WithWriteBufferSize(128<<10), experimental.WithBufferPool(packets.Buffers),
		// The server ends a connection whose pings are under 30 s apart.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 35 * time.Second, Timeout: 20 * time.Second}),
	); err != nil {
		return 0, err
	}
	// This link has no name, and ends as it begins. So it is given no dial, whatever the server's strategy.
	rpc, err := s.connect(ctx, "")
	if err != nil {
		return 0, err
	}
	_ = rpc.CloseSend()
	answer, _ := rpc.Header()
	for err == nil {
		_, err = rpc.Recv()
	}
	ids, counts := answer.Get(header.ServerID), answer.Get(header.ServerCount)
	if !errors.Is(err, io.EOF) {
		return 0, err
	} else if len(ids) != 1 || len(counts) != 1 {
		return 0, errors.New("it does not answer as a Konnectivity server's port for agents does")
	}
	s.id = ids[0]
	count, _ = strconv.Atoi(counts[0])
	return min(max(count, 1), maxServers), nil
}

var linkNumber atomic.Int64

// connect gives each link an agent ID of its own, since the server knows streams by that.
func (s *server) connect(ctx context.Context, identifiers string) (agent.AgentService_ConnectClient, error) {
	id := fmt.Sprintf("kegress-%x-%d", s.Listener.id, linkNumber.Add(1))
	return agent.NewAgentServiceClient(s.conn).Connect(metadata.AppendToOutgoingContext(ctx, header.AgentID, id, header.AgentIdentifiers, identifiers))
}

// adopt opens the doors, unless the server is known.
func (s *server) adopt(count int) bool {
	l := s.Listener
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.count = count; l.servers[s.id] != nil || len(l.servers) >= maxServers || l.life.Err() != nil {
		return false
	}
	l.servers[s.id] = s
	own := s.open(nil, l.id.Door())
	if !l.withdrawn {
		s.shared = s.open(nil, l.id.SharedDoors()...)
	}
	l.running.Go(func() {
		if <-own.registered; own.life.Err() == nil {
			l.Log.Info("attached to a server", "server", s.id, "servers", count)
		}
		<-own.life.Done()
		s.drop(context.Cause(own.life))
	})
	return true
}

func (s *server) drop(cause error) {
	l := s.Listener
	_ = s.conn.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	if delete(l.servers, s.id); l.life.Err() == nil {
		l.Log.Info("lost a server", "server", s.id, "cause", cause)
	}
	select {
	case l.lost <- struct{}{}:
	default:
	}
}

// shedding runs with mu held.
func (l *Listener) shedding() bool {
	for _, s := range l.servers {
		if s.shed {
			return true
		}
	}
	return false
}

// startShedding is for a server with the strategy "default", which gives any link anybody's dials. A link
// that closed there would strand those on their way. So all stay, serve what comes, and ask for no more.
func (l *Listener) startShedding() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.shedding() {
		l.Log.Warn("the server gives this gateway other clients' dials, so it needs --proxy-strategies=destHost,defaultRoute; until then the gateway serves those as an agent, and takes no session")
	}
	for _, s := range l.servers {
		if !s.shed {
			for k := range s.links {
				go k.drain()
			}
		}
		s.shed = true
	}
}
