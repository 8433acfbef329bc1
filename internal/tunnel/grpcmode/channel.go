package grpcmode

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"

	"github.com/kegress/kegress/internal/base/packets"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/tunnel/server"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

// streamWindow is what a stream whose reader has paused takes from the server. gRPC may keep a quarter of it closed.
// The rest must hold all that a gateway has on its way through an agent, or a lost sidecar would freeze that agent.
const streamWindow = 352 << 10

// channelWindow bounds what waits in a channel's socket. The server is nearby, so that
// costs no speed. It holds what several gateways have on their way.
const channelWindow = 2 << 20

// channel is one connection to the server.
type channel struct {
	cancel context.CancelFunc
	began  time.Time
	heard  atomic.Int64 // when the server last sent anything, as time since began

	ready  chan struct{} // closed once the next three are set
	conn   *channelConn
	client *grpc.ClientConn
	err    error

	// Under the Client's mu.
	retired bool
	users   int
	idle    *time.Timer
}

// newChannel starts to connect. ended is called if that fails, or when the connection does.
func newChannel(ctx context.Context, to *server.Server, ended func(*channel)) *channel {
	// Others will wait for this channel too, so it outlives its first caller.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	l := &channel{cancel: cancel, began: time.Now(), ready: make(chan struct{})}
	go l.connect(ctx, to, func() { ended(l) })
	return l
}

// silentSince reports that the server has sent nothing after t.
func (l *channel) silentSince(t time.Time) bool {
	heard := time.Duration(l.heard.Load())
	return heard == 0 || !l.began.Add(heard).After(t)
}

func (l *channel) connect(ctx context.Context, to *server.Server, ended func()) {
	defer close(l.ready)
	conn, err := to.Dial(ctx)
	if err == nil {
		l.conn = &channelConn{Prefixed: sock.Prefixed{Conn: conn}, channel: l, ended: ended}
		err = l.conn.awaitSettings(ctx)
	}
	if err == nil {
		l.client, err = grpc.NewClient("passthrough:///konnectivity",
			grpc.WithContextDialer(l.conn.handOver),
			grpc.WithTransportCredentials(insecure.NewCredentials()), // conn has done its own TLS
			grpc.WithUserAgent("kegress"),
			grpc.WithDisableRetry(),
			grpc.WithDefaultCallOptions(grpc.ForceCodecV2(packets.NewCodec())),
			grpc.WithIdleTimeout(0),
			// A fixed window bounds each stream's buffer and saves the probing pings.
			grpc.WithStaticStreamWindowSize(streamWindow),
			grpc.WithStaticConnWindowSize(channelWindow),
			grpc.WithWriteBufferSize(64<<10),
			experimental.WithBufferPool(packets.Buffers), // its own gives 16 KiB to each of an agent's packets
		)
	}
	l.err = err
	if err != nil {
		ended()
	}
}

func (l *channel) close() {
	l.cancel()
	<-l.ready
	if l.client != nil {
		_ = l.client.Close()
	}
	if l.conn != nil {
		_ = l.conn.Close()
	}
}

// channelConn lets grpc use one connection once, and tells when it has ended.
type channelConn struct {
	sock.Prefixed
	channel *channel
	ended   func()
	taken   atomic.Bool
}

// awaitSettings waits for the server's first frame. A rejected certificate
// shows in its place, and grpc would flatten that to "unavailable".
func (c *channelConn) awaitSettings(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	_ = c.SetReadDeadline(time.Now().Add(server.HandshakeTimeout))
	first := make([]byte, 1)
	switch n, err := c.Conn.Read(first); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%w: the server does not speak (is it in http-connect mode?)", wire.ErrBadReply)
	case n == 0:
		return server.Lost(err)
	}
	c.Pending = first
	return c.SetReadDeadline(time.Time{})
}

func (c *channelConn) handOver(context.Context, string) (net.Conn, error) {
	if c.taken.Swap(true) {
		c.ended()
		return nil, wire.ErrStale
	}
	return c, nil
}

func (c *channelConn) Read(p []byte) (int, error) {
	n, err := c.Prefixed.Read(p)
	if err != nil {
		c.ended()
	} else {
		c.channel.heard.Store(max(1, int64(time.Since(c.channel.began))))
	}
	return n, err
}
