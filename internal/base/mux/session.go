package mux

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/kegress/kegress/internal/base/deadline"
)

const (
	// maxFrame is the most that is accepted, and frameSize what is sent.
	maxFrame  = 64 << 10
	frameSize = 32 << 10
	// heartbeat is how often each side pings.
	heartbeat = time.Second
	// A sidecar gives a silent gateway up after deadAfter. The gateway waits longer, since nobody waits for it.
	deadAfter        = 9 * time.Second
	gatewayDeadAfter = 30 * time.Second
	helloTimeout     = 3 * time.Second
	closeTimeout     = 2 * time.Second
	// A session that a ping has not answered for so long, or for four round trips, takes no new stream.
	minPatience = 400 * time.Millisecond
)

// ErrSilent means that the peer has stopped answering.
var ErrSilent = errors.New("it does not answer")

// Session is one connection between a sidecar and the gateway.
type Session struct {
	mux  *yamux.Session
	link *link
	// silentAt is one more than link.frames when the peer was last found silent.
	silentAt atomic.Uint64
	dead     atomic.Bool
	// releasing counts the closed streams whose last frames are not queued yet.
	releasing atomic.Int32
}

// Client starts a sidecar's session. It owns conn, also if it fails.
func Client(ctx context.Context, conn net.Conn, budget *Budget) (*Session, error) {
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(deadline.Past) })()
	return start(conn, budget, true)
}

// Server starts the gateway's. It owns conn, also if it fails.
func Server(conn net.Conn, budget *Budget) (*Session, error) { return start(conn, budget, false) }

func start(conn net.Conn, budget *Budget, client bool) (*Session, error) {
	if err := exchangeHellos(conn, client); err != nil {
		_ = conn.Close()
		return nil, err
	}
	s := &Session{link: newLink(conn, client)}
	config := &yamux.Config{
		AcceptBacklog: 1024, PingBacklog: 1, MaxIncomingStreams: math.MaxUint32 - 1, ConnectionWriteTimeout: deadAfter, LogOutput: io.Discard,
		InitialStreamWindowSize: BaseWindow, MaxStreamWindowSize: maxWindow, MaxMessageSize: frameSize,
		// Windows grow by the round trip. Measured under load, that would include the queue which they cause.
		MeasureRTTInterval: math.MaxInt64,
	}
	newSession, limit := yamux.Server, gatewayDeadAfter
	if client {
		newSession, limit = yamux.Client, deadAfter
	}
	var err error
	if s.mux, err = newSession(s.link, config, budget.newShare); err != nil {
		_ = s.link.Close()
		return nil, err
	}
	go s.watch(limit)
	return s, nil
}

func exchangeHellos(conn net.Conn, client bool) (err error) {
	limit := helloTimeout
	if !client {
		limit, err = gatewayDeadAfter, writeHello(conn)
	}
	_ = conn.SetDeadline(time.Now().Add(limit))
	if err == nil {
		err = readHello(conn)
	}
	if err == nil && client {
		err = writeHello(conn)
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return ErrSilent
	}
	_ = conn.SetDeadline(time.Time{})
	return err
}

// watch pings, and ends a session on which nothing has arrived for limit.
func (s *Session) watch(limit time.Duration) {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	var seen uint64
	for silent := time.Duration(0); silent < limit; {
		select {
		case <-s.Done():
			return
		case <-ticker.C:
		}
		if silent += heartbeat; s.link.frames.Load() != seen {
			seen, silent = s.link.frames.Load(), 0
		}
		s.link.ping()
	}
	s.dead.Store(true)
	s.Abort()
}

// Done is closed when the session has ended.
func (s *Session) Done() <-chan struct{} { return s.mux.CloseChan() }

// Usable reports whether the session is open, and the peer has spoken since it was last found silent.
func (s *Session) Usable() bool {
	return !s.mux.IsClosed() && s.silentAt.Load() != s.link.frames.Load()+1
}

// Abort ends the session at once, and cuts its streams.
func (s *Session) Abort() { _ = s.mux.Close() }

// Close has the peer end the session, behind all that was sent. Konnectivity
// loses no byte, and cannot deadlock, if the agent's side closes first.
func (s *Session) Close() {
	giveUp := time.AfterFunc(closeTimeout, s.Abort)
	defer giveUp.Stop()
	for s.releasing.Load() > 0 && !s.mux.IsClosed() {
		time.Sleep(time.Millisecond)
	}
	_ = s.mux.GoAway()
	<-s.Done()
}

// Open has the gateway connect to address. If that fails there, the error is a [*Refusal].
func (s *Session) Open(ctx context.Context, address string) (*Stream, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer s.watchOpen(func() { cancel(ErrSilent) })()
	opened, err := s.mux.OpenStream(ctx)
	if err == nil {
		stream := s.newStream(opened, false)
		stop := context.AfterFunc(ctx, func() { _ = stream.SetDeadline(deadline.Past) })
		if err = stream.request(address); stop() && err == nil {
			return stream, nil
		}
		stream.Reset()
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return nil, err
}

// watchOpen tells a slow target from a hung gateway, which answers no ping either.
func (s *Session) watchOpen(hung func()) (stop func()) {
	patience := max(minPatience, 4*s.mux.RTT())
	stopped := make(chan struct{})
	first := time.AfterFunc(patience/4, func() {
		for {
			seen := s.link.frames.Load()
			s.link.ping()
			select {
			case <-stopped:
				return
			case <-time.After(patience):
			}
			if s.link.frames.Load() == seen {
				s.silentAt.Store(seen + 1)
				hung()
				return
			}
		}
	})
	return func() {
		first.Stop()
		close(stopped)
	}
}

// Accept returns the next stream. The caller reads its address with [Stream.Request], and answers.
func (s *Session) Accept() (*Stream, error) {
	accepted, err := s.mux.AcceptStream()
	if err != nil {
		return nil, err
	}
	return s.newStream(accepted, true), nil
}

func (s *Session) newStream(stream *yamux.Stream, atGateway bool) *Stream {
	s.link.credit.add(stream.StreamID())
	return &Stream{mux: stream, session: s, atGateway: atGateway}
}

// lost explains why a stream has gone with its session.
func (s *Session) lost(err error) error {
	if s.dead.Load() {
		return fmt.Errorf("%w: %w", ErrSessionLost, ErrSilent)
	}
	// Not wrapped: an EOF in it must not pass for the stream's.
	return fmt.Errorf("%w: %v", ErrSessionLost, err) //nolint:errorlint // see above
}
