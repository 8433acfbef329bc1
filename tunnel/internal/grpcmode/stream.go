package grpcmode

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/tunnel/internal/server"
	"github.com/kegress/kegress/tunnel/internal/wire"
)

const (
	// queuedPackets lets several of the agent's packets leave in one write.
	queuedPackets = 16
	// closeTimeout bounds the wait for the agent to confirm a close. The server deadlocks
	// with an agent that speaks of a stream it has forgotten, so this far outlasts a stall.
	closeTimeout = 2 * time.Minute
	// abandonTimeout is the same for a dial that was given up. It is shorter, since
	// each race that a frozen agent loses leaves one, with nothing to send yet.
	abandonTimeout = 15 * time.Second
	// eofTimeout bounds the wait to learn whether an EOF was the agent's death.
	eofTimeout = 5 * time.Second
)

// stream is one gRPC stream as a net.Conn. One goroutine receives from
// before the dial is sent until the end, so no greeting can slip past it.
type stream struct {
	link   *link
	cancel context.CancelFunc
	// Set by receive before it reports the dial.
	rpc      client.ProxyService_ProxyClient
	order    packetOrder
	dialEnds atomic.Int32

	packets chan payload  // closed at the end of the data, after readErr is set
	readErr error         // io.EOF for an orderly close
	ended   chan struct{} // closed together with packets

	// Holding sending's one slot gives the right to use rpc's sending side and writeErr.
	sending        chan struct{}
	writeErr       error
	closeRequested sync.Once
	closeSent      chan struct{} // closed once CLOSE_REQ, the last packet, is sent

	closed    chan struct{}
	closeOnce sync.Once

	readMu, writeMu             sync.Mutex
	unread                      payload // under readMu
	readDeadline, writeDeadline deadline.Deadline
}

// dialStream opens a stream on l. It calls release when the stream is over,
// whether or not the dial succeeded. A dial that is given up is kept for abandoned.
func dialStream(ctx context.Context, l *link, address string, abandoned time.Duration, release func()) (net.Conn, error) {
	life, cancel := context.WithCancel(context.Background())
	s := &stream{
		link: l, cancel: cancel,
		order:     packetOrder{random: rand.Int64()},
		packets:   make(chan payload, queuedPackets),
		ended:     make(chan struct{}),
		closeSent: make(chan struct{}),
		sending:   make(chan struct{}, 1),
		closed:    make(chan struct{}),
	}
	dialled := make(chan error, 1)
	go func() {
		err := s.dial(life, address)
		if err == nil {
			go s.run(release) // the dial has doubled this stack, and an open stream would keep it
		} else {
			defer release()
			defer cancel()
		}
		dialled <- err
	}()
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var err error
	for start := time.Now(); err == nil; {
		select {
		case err = <-dialled:
			if err == nil {
				return s, nil
			}
		case <-ticker.C:
			err = server.Overdue(l.conn.Conn, time.Since(start))
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	s.abandon()
	if errors.Is(err, wire.ErrStale) {
		cancel()
	} else {
		s.cancelAfter(life, abandoned)
		s.closeIfAbandoned()
	}
	return nil, err
}

// closeIfAbandoned is called when the dial has succeeded, and when it is given up. The later of the two closes.
func (s *stream) closeIfAbandoned() {
	if s.dialEnds.Add(1) == 2 {
		s.requestClose()
	}
}

func (s *stream) cancelAfter(life context.Context, d time.Duration) {
	timeout := time.AfterFunc(d, s.cancel)
	context.AfterFunc(life, func() { timeout.Stop() })
}

func (s *stream) dial(ctx context.Context, address string) error {
	rpc, err := client.NewProxyServiceClient(s.link.client).Proxy(ctx)
	var answer *client.Packet
	if err == nil {
		_ = rpc.Send(dialPacket(address, s.order.random)) // Recv reports a failure
		answer, err = rpc.Recv()
	}
	if err != nil {
		return server.Lost(err)
	}
	s.rpc = rpc
	_, err = s.order.next(answer)
	return err
}

func (s *stream) run(release func()) {
	defer release()
	defer s.cancel()
	s.closeIfAbandoned()
	s.readErr = s.receive()
	close(s.ended)
	close(s.packets)
}

func (s *stream) receive() error {
	for in := (&incoming{id: s.order.id}); ; {
		err := s.rpc.RecvMsg(in)
		if err != nil {
			return brokenStream(err)
		}
		if in.other != nil {
			in.data.bytes, err = s.order.next(in.other)
		}
		if errors.Is(err, io.EOF) {
			return s.confirmEOF()
		}
		if err != nil {
			return err
		}
		if len(in.data.bytes) > 0 {
			select {
			case s.packets <- in.data:
			case <-s.closed: // keep draining: a full stream freezes the agent
				in.data.release()
			}
			if deadline.IsClosed(s.closed) {
				s.dropQueued()
			}
		}
	}
}

// confirmEOF tells a target that closed from an agent that died. The server
// reports both alike, but fails a CLOSE_REQ only if the agent is gone.
func (s *stream) confirmEOF() error {
	s.cancelAfter(s.rpc.Context(), eofTimeout)
	s.requestClose()
	go func() {
		// Only now: the server forgets the stream with this, and deadlocks with
		// an agent that is still sending on it.
		<-s.closeSent
		_ = s.rpc.CloseSend()
	}()
	for {
		packet, err := s.rpc.Recv()
		// A server that is only held up by another stream's upload still acknowledges.
		if errors.Is(err, io.EOF) || status.Code(err) == codes.Canceled && !sock.Retransmitting(s.link.conn.Conn) && s.link.client.GetState() == connectivity.Ready {
			return io.EOF
		} else if err != nil {
			return brokenStream(err)
		}
		if packet.GetCloseResponse().GetError() == "CLOSE_REQ to backend failed" {
			return brokenBy("the agent went away")
		}
	}
}

// requestClose sends CLOSE_REQ after the last data, without making the caller wait.
func (s *stream) requestClose() {
	s.closeRequested.Do(func() {
		s.cancelAfter(s.rpc.Context(), closeTimeout)
		go func() {
			s.sending <- struct{}{}
			defer func() { <-s.sending }()
			s.writeErr = io.ErrClosedPipe
			_ = s.rpc.Send(closePacket(s.order.id))
			close(s.closeSent)
		}()
	})
}

func (s *stream) Close() error {
	s.abandon()
	s.requestClose()
	return nil
}

// abandon fails reads and writes, and has receive drop what still comes.
func (s *stream) abandon() {
	s.closeOnce.Do(func() { close(s.closed) })
	s.dropQueued()
	_ = s.SetDeadline(time.Time{})
}

// Ended is closed once the agent has confirmed the close, or is no longer waited for.
func (s *stream) Ended() <-chan struct{} { return s.ended }

func (s *stream) LocalAddr() net.Addr  { return s.link.conn.LocalAddr() }
func (s *stream) RemoteAddr() net.Addr { return s.link.conn.RemoteAddr() }
