package grpcmode

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/packets"
	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/tunnel/server"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

const (
	// closeTimeout bounds the wait for the agent to confirm a close. The server deadlocks
	// with an agent that speaks of a stream it has forgotten, so this far outlasts a stall.
	closeTimeout = 2 * time.Minute
	// abandonTimeout is the same for a dial that was given up. It is shorter, since
	// each race that a frozen agent loses leaves one, with nothing to send yet.
	abandonTimeout = 15 * time.Second
	// eofTimeout bounds the wait to learn whether an EOF was the agent's death.
	eofTimeout = 5 * time.Second
)

// stream is one gRPC stream as a net.Conn. grpc has no deadlines. So its caller reads from a pipe,
// which a goroutine fills, and each packet is sent by a goroutine that an idle stream does not keep.
type stream struct {
	net.Conn
	inner   *pipe.Conn
	channel *channel
	life    context.Context
	cancel  context.CancelFunc

	// Set by the dial.
	rpc   client.ProxyService_ProxyClient
	order packetOrder

	writing       sync.Mutex
	turn          chan struct{} // full while a packet is being sent
	writeDeadline deadline.Deadline
	closeOnce     sync.Once
	closing       chan struct{} // closed once no more data is taken
	closeSent     chan struct{} // closed once CLOSE_REQ, the last packet, is sent
}

// dialStream opens a stream on l. It calls release when the stream is over,
// whether or not the dial succeeded. A dial that is given up is kept for abandoned.
func dialStream(ctx context.Context, l *channel, address string, abandoned time.Duration, release func()) (net.Conn, error) {
	s := &stream{channel: l, order: packetOrder{random: rand.Int64()}}
	s.turn, s.closing, s.closeSent = make(chan struct{}, 1), make(chan struct{}), make(chan struct{})
	s.turn <- struct{}{} // the dial's
	s.Conn, s.inner = pipe.New()
	s.life, s.cancel = context.WithCancel(context.Background())
	context.AfterFunc(s.life, release)
	dialled := make(chan error, 1)
	go func() { dialled <- s.dial(address) }()
	ticks := time.Tick(time.Second)
	var err error
	for start := time.Now(); err == nil; {
		select {
		case err = <-dialled:
			if err == nil {
				return s, nil
			}
			abandoned = 0
		case <-ticks:
			err = server.Overdue(l.conn.Conn, time.Since(start))
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	_ = s.Conn.Close()
	if errors.Is(err, wire.ErrStale) {
		abandoned = 0
	}
	s.sendClose()
	s.cancelAfter(abandoned)
	return nil, err
}

func (s *stream) cancelAfter(d time.Duration) {
	timeout := time.AfterFunc(d, s.cancel)
	context.AfterFunc(s.life, func() { timeout.Stop() })
}

func (s *stream) dial(address string) (err error) {
	var answer *client.Packet
	if s.rpc, err = client.NewProxyServiceClient(s.channel.client).Proxy(s.life); err == nil {
		_ = s.rpc.Send(packets.DialRequest(address, s.order.random)) // Recv reports a failure
		answer, err = s.rpc.Recv()
	}
	if err != nil {
		return server.Lost(err)
	}
	if _, err = s.order.next(answer); err == nil {
		<-s.turn
		go func() { // the dial has doubled this stack, and an open stream would keep it
			defer s.cancel()
			s.inner.CloseWithError(s.receive())
			s.sendClose()
		}()
	}
	return err
}

func (s *stream) Write(p []byte) (n int, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	for data := range slices.Chunk(p, packets.MaxData) {
		if err := s.awaitTurn(); err != nil {
			return n, err
		}
		packet, _ := packets.Encode(packets.Data(s.order.id, data)) // only text can be invalid
		go func() {
			_ = s.rpc.SendMsg(packet) // Recv reports a failure
			<-s.turn
		}()
		n += len(data)
	}
	return n, nil
}

func (s *stream) awaitTurn() error {
	expired := s.writeDeadline.Expired()
	if !deadline.IsClosed(s.closing) && !deadline.IsClosed(expired) {
		select {
		case s.turn <- struct{}{}:
			return nil
		case <-s.closing:
		case <-expired:
		}
	}
	if deadline.IsClosed(s.closing) {
		return syscall.EPIPE
	}
	return os.ErrDeadlineExceeded
}

// sendClose has CLOSE_REQ follow the last data, and keeps the turn.
func (s *stream) sendClose() {
	s.closeOnce.Do(func() {
		close(s.closing)
		s.writeDeadline.Set(time.Time{}) // stops its timer
		go func() {
			select {
			case s.turn <- struct{}{}:
				_ = s.rpc.Send(packets.CloseRequest(s.order.id))
				close(s.closeSent)
			case <-s.life.Done():
			}
		}()
	})
}

func (s *stream) SetWriteDeadline(t time.Time) error {
	s.writeDeadline.Set(t)
	return nil
}

func (s *stream) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

// receive returns nil for an orderly close.
func (s *stream) receive() error {
	for in := (&packets.Incoming{ID: s.order.id, Data: s.inner}); ; {
		if err := s.rpc.RecvMsg(in); err != nil {
			return brokenStream(err)
		} else if in.Other == nil {
			continue
		}
		data, err := s.order.next(in.Other)
		if errors.Is(err, io.EOF) {
			return s.confirmEOF()
		} else if err != nil {
			return err
		}
		_, _ = s.inner.Write(data)
	}
}

// confirmEOF tells a target that closed from an agent that died. The server
// reports both alike, but fails a CLOSE_REQ only if the agent is gone.
func (s *stream) confirmEOF() error {
	s.cancelAfter(eofTimeout)
	s.sendClose()
	go func() {
		// Only now: the server forgets the stream with this, and deadlocks with
		// an agent that is still sending on it.
		select {
		case <-s.closeSent:
			_ = s.rpc.CloseSend()
		case <-s.life.Done():
		}
	}()
	for {
		packet, err := s.rpc.Recv()
		// A server that is only held up by another stream's upload still acknowledges.
		if errors.Is(err, io.EOF) || status.Code(err) == codes.Canceled && !sock.Retransmitting(s.channel.conn.Conn) && s.channel.client.GetState() == connectivity.Ready {
			return nil
		} else if err != nil {
			return brokenStream(err)
		}
		if packet.GetCloseResponse().GetError() == "CLOSE_REQ to backend failed" {
			return brokenBy("the agent went away")
		}
	}
}

func (s *stream) WriteTo(w io.Writer) (int64, error) { return sock.Copy(w, s.Conn) }

// Close has CLOSE_REQ sent after the last data, without making the caller wait.
func (s *stream) Close() error {
	s.cancelAfter(closeTimeout)
	s.sendClose()
	return s.Conn.Close()
}

// Ended is closed once the agent has confirmed the close, or is no longer waited for.
func (s *stream) Ended() <-chan struct{} { return s.life.Done() }

func (s *stream) LocalAddr() net.Addr  { return s.channel.conn.LocalAddr() }
func (s *stream) RemoteAddr() net.Addr { return s.channel.conn.RemoteAddr() }
