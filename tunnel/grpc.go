package tunnel

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"

	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/trace"
)

// grpcCarrier is grpc mode: streams share one link. It replaces a failed link
// itself, at the next dial. grpc's own reconnection would back off for longer
// than a login can wait, and could not leave a replica that has no agent.
type grpcCarrier struct {
	server      *server
	idleTimeout time.Duration
	closing     *closing

	mu      sync.Mutex
	current *link // takes new streams; nil if there is none
	closed  bool
}

// link is one connection to the server.
type link struct {
	cancel context.CancelFunc
	// withAgent ends when the server says that it has no agent.
	withAgent context.Context
	agentGone context.CancelFunc

	ready  chan struct{} // closed once the next three are set
	conn   *linkConn
	client *grpc.ClientConn
	err    error

	// Under the carrier's mu.
	users int
	idle  *time.Timer
}

func (c *grpcCarrier) open(ctx context.Context, address string) (net.Conn, error) {
	l := c.acquire(ctx)
	if l == nil {
		return nil, errStale // the identity has just changed
	}
	var err error
	select {
	case <-l.ready:
		err = l.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		c.release(l)
		return nil, err
	}
	start := time.Now()
	conn, err := dialStream(ctx, l, address, func() { c.release(l) })
	trace.Note(ctx, trace.Agent, address, start, err)
	if errors.Is(err, ErrNoAgent) {
		l.agentGone()
	}
	if errors.Is(err, errStale) || errors.Is(err, ErrNoAgent) || errors.Is(err, ErrAgentSilent) {
		c.retire(l)
	}
	if err != nil {
		return nil, err
	}
	return &stream{Conn: conn, closing: c.closing}, nil
}

func (c *grpcCarrier) acquire(ctx context.Context) *link {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil
	}
	if c.current == nil {
		// Others will wait for this link too, so it outlives its first caller.
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		c.current = &link{cancel: cancel, ready: make(chan struct{})}
		c.current.withAgent, c.current.agentGone = context.WithCancel(context.Background())
		go c.connect(ctx, c.current)
	}
	c.current.users++
	return c.current
}

func (c *grpcCarrier) connect(ctx context.Context, l *link) {
	defer close(l.ready)
	conn, err := c.server.dial(ctx)
	if err == nil {
		l.conn = &linkConn{Prefixed: sock.Prefixed{Conn: conn}, ended: func() { c.retire(l) }}
		err = l.conn.awaitSettings(ctx)
	}
	if err == nil {
		l.client, err = grpc.NewClient("passthrough:///konnectivity",
			grpc.WithContextDialer(l.conn.handOver),
			grpc.WithTransportCredentials(insecure.NewCredentials()), // conn has done its own TLS
			grpc.WithUserAgent("kegress"),
			grpc.WithDisableRetry(),
			grpc.WithDefaultCallOptions(grpc.ForceCodecV2(newPacketCodec())),
			experimental.WithBufferPool(frameBuffers),
			grpc.WithIdleTimeout(0),
			// A fixed window bounds each stream's buffer and saves the probing pings.
			grpc.WithStaticStreamWindowSize(512<<10),
			grpc.WithStaticConnWindowSize(16<<20),
			grpc.WithWriteBufferSize(64<<10),
		)
	}
	if l.err = err; err != nil {
		c.retire(l)
	}
}

// retire gives l no more streams, and closes it after its last.
func (c *grpcCarrier) retire(l *link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retireLocked(l)
}

func (c *grpcCarrier) retireLocked(l *link) {
	if l == nil || c.current != l {
		return
	}
	c.current = nil
	if l.idle != nil {
		l.idle.Stop()
	}
	if l.users == 0 {
		go l.close()
	}
}

func (c *grpcCarrier) release(l *link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch l.users--; {
	case l.users > 0:
	case c.current != l:
		go l.close()
	case l.idle != nil:
		l.idle.Reset(c.idleTimeout)
	default:
		l.idle = time.AfterFunc(c.idleTimeout, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			if l.users == 0 {
				c.retireLocked(l)
			}
		})
	}
}

func (c *grpcCarrier) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.retireLocked(c.current)
}

func (l *link) close() {
	l.cancel()
	<-l.ready
	if l.client != nil {
		_ = l.client.Close()
	}
	if l.conn != nil {
		_ = l.conn.Close()
	}
}

// linkConn lets grpc use one connection once, and tells when it has ended.
type linkConn struct {
	sock.Prefixed
	ended func()
	taken atomic.Bool
}

// awaitSettings waits for the server's first frame. A rejected certificate
// shows in its place, and grpc would flatten that to "unavailable".
func (c *linkConn) awaitSettings(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	_ = c.SetReadDeadline(time.Now().Add(handshakeTimeout))
	first := make([]byte, 1)
	switch n, err := c.Conn.Read(first); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%w: the server does not speak (is it in http-connect mode?)", ErrBadReply)
	case n == 0:
		return lost(err)
	}
	c.Pending = first
	return c.SetReadDeadline(time.Time{})
}

func (c *linkConn) handOver(context.Context, string) (net.Conn, error) {
	if c.taken.Swap(true) {
		c.ended()
		return nil, errStale
	}
	return c, nil
}

func (c *linkConn) Read(p []byte) (int, error) {
	n, err := c.Prefixed.Read(p)
	if err != nil {
		c.ended()
	}
	return n, err
}
