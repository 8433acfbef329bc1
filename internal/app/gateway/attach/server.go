package attach

import (
	"cmp"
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
	"github.com/kegress/kegress/internal/base/sock"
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
	id    string
	below *heardConn
	conn  *grpc.ClientConn

	// The rest is under the Listener's mu.
	links  map[*link]struct{}
	shared *link // has the shared doors, while they are offered
	// shed is set once it has given the gateway other clients' dials, and silent while it does not answer.
	shed, silent bool
}

// look dials the servers' address once, and keeps the connection if it leads to a new one.
func (l *Listener) look() error {
	l.mu.Lock()
	shedding := l.shedding()
	l.mu.Unlock()
	if shedding {
		return nil
	}
	ctx, cancel := context.WithTimeout(l.life, lookTimeout)
	defer cancel()
	below, err := l.Dial(ctx)
	if err != nil {
		return err
	}
	s := &server{Listener: l, below: &heardConn{Prefixed: sock.Prefixed{Conn: below}}, links: map[*link]struct{}{}}
	count, err := s.greet(ctx)
	if err != nil || !s.adopt(count) {
		s.close()
	}
	if code := status.Code(err); isStatus(err) && (code == codes.Unknown || code == codes.Unauthenticated) {
		return Refusal(fmt.Errorf("the server refuses the gateway, as one does that asks agents for a token: %w", err))
	}
	return err
}

func isStatus(err error) bool {
	_, is := status.FromError(err)
	return is
}

func (s *server) close() {
	_ = s.below.Close()
	if s.conn != nil {
		_ = s.conn.Close()
	}
}

// awaitAcceptance waits for the server's first bytes. In TLS 1.3 a refusal of the certificate comes in their
// place, and a write would meet the close that follows it.
func (s *server) awaitAcceptance(ctx context.Context) error {
	stop := context.AfterFunc(ctx, func() { _ = s.below.Close() })
	defer stop()
	err := s.below.Fill()
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return Refusal(fmt.Errorf("the server refuses the certificate in --agent-cert, which must be from the agents' CA: %w", err))
	}
	if err != nil {
		return fmt.Errorf("the server has said nothing: %w", cmp.Or(ctx.Err(), err))
	}
	return nil
}

// greet learns who the server is, and how many there are.
func (s *server) greet(ctx context.Context) (count int, err error) {
	if err := s.awaitAcceptance(ctx); err != nil {
		return 0, err
	}
	var taken atomic.Bool
	if s.conn, err = grpc.NewClient("passthrough:///konnectivity-server",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if taken.Swap(true) { // another would lead to any server
				return nil, net.ErrClosed
			}
			return s.below, nil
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

// adopt opens the doors, unless the server is known by a connection that works.
func (s *server) adopt(count int) bool {
	l := s.Listener
	l.mu.Lock()
	defer l.mu.Unlock()
	l.count = count
	old := l.servers[s.id]
	if old != nil && !old.silent || old == nil && len(l.servers) >= maxServers || l.life.Err() != nil {
		return false
	}
	if old != nil {
		go old.close()
	}
	l.servers[s.id] = s
	own := s.open(nil, l.id.Door(), l.Place.Door())
	s.followOffering()
	l.running.Go(func() {
		<-own.registered
		if own.life.Err() == nil {
			l.Log.Info("attached to a server", "server", s.id, "servers", count)
		}
		s.watch(own.life)
		s.drop(context.Cause(own.life))
	})
	return true
}

// followOffering runs with the Listener's mu held.
func (s *server) followOffering() {
	switch {
	case s.Offering && s.shared == nil:
		s.shared = s.open(nil, s.Listener.id.SharedDoors()...)
	case !s.Offering && s.shared != nil:
		go s.shared.retire()
		s.shared = nil
	}
}

func (s *server) drop(cause error) {
	s.close()
	l := s.Listener
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.servers[s.id] != s {
		return
	}
	delete(l.servers, s.id)
	if l.life.Err() == nil {
		l.Log.Info("lost a server", "server", s.id, "cause", cause)
	}
	l.noteLoss()
}
