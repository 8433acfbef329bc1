package httpconnect

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/tunnel/server"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

// Servers before August 2025, OpenShift's up to 4.22 among them, answer 200
// before they look for an agent. What follows tells the outcome:
//
//	no agent                      EOF
//	the dial failed               lateRefusal, the agent's error, EOF
//	connected, or a frozen agent  nothing
//
// They read none of the client's bytes until the dial has ended.
const lateRefusal = "HTTP/0.0 503 Service Unavailable\r\n\r\n"

// noReadAhead announces a body that is never sent. Without one, the server's
// net/http reads on while it sends the 200, and may swallow the client's first
// bytes. The close of a server without an agent would then bring no reset.
const noReadAhead = "Expect: 100-continue\r\nContent-Length: 1\r\n"

const (
	// Bytes that may be the start of lateRefusal are held for pieceWait. Once there
	// are surelyRefusal of them they are no target's, and the rest has restWait.
	pieceWait     = 200 * time.Millisecond
	surelyRefusal = len("HTTP/0.0 503")
	restWait      = 2 * time.Second
)

// answeredEarly tells such a server by the fields that net/http adds to its 200.
func answeredEarly(r *wire.Reply) bool {
	return r.Head.Get("Transfer-Encoding") != "" || r.Head.Get("Date") != ""
}

// earlyStream is a stream that has had such a 200. It is an agents.Early.
type earlyStream struct {
	*stream
	spares *spares
	// screened is set once what is pending is known to be the target's.
	screened atomic.Bool
	// reset is a Unix socket's. It takes the place of the EOF, or fails a write that comes after the close.
	reset atomic.Bool

	mu           sync.Mutex
	readDeadline time.Time // the caller's
}

func (s *earlyStream) Await(ctx context.Context) error {
	// Not at once: a replica without an agent is about to close, and doomed dials should cost no spares.
	refill := time.AfterFunc(refillDelay, s.spares.refillSoon)
	err := s.screen(ctx)
	_ = s.Conn.SetReadDeadline(time.Time{})
	if errors.Is(err, wire.ErrStale) {
		s.spares.drop()
	}
	if refill.Stop() && err == nil {
		s.spares.refillSoon()
	}
	return err
}

func (s *earlyStream) Confirmed() bool { return s.screened.Load() }

func (s *earlyStream) WasReset() bool { return s.reset.Load() || sock.WasReset(s.Conn) }

func (s *earlyStream) Write(p []byte) (int, error) {
	n, err := s.stream.Write(p)
	if n == 0 && errors.Is(err, syscall.EPIPE) {
		s.reset.Store(true)
	}
	return n, err
}

// screen waits for the first bytes, and fails unless they are the target's. The stream outlives ctx.
func (s *earlyStream) screen(ctx context.Context) error {
	if s.screened.Load() {
		return nil
	}
	if len(s.Pending) > 0 {
		return s.judge()
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = s.Conn.SetReadDeadline(deadline.Past)
		close(interrupted)
	})
	err := s.Fill()
	if !stop() {
		<-interrupted
	}
	switch {
	case err == nil:
		return s.judge()
	case errors.Is(err, os.ErrDeadlineExceeded):
		return cmp.Or(ctx.Err(), err)
	case errors.Is(err, io.EOF), errors.Is(err, net.ErrClosed):
		return err
	case errors.Is(err, syscall.ECONNRESET) && s.LocalAddr().Network() == "unix":
		s.reset.Store(true)
		return io.EOF
	}
	return server.Lost(err)
}

func (s *earlyStream) fillWithin(wait time.Duration) error {
	_ = s.Conn.SetReadDeadline(time.Now().Add(wait))
	return s.Fill()
}

// judge reads on until it can tell whose the pending bytes are. It leaves a read deadline set.
func (s *earlyStream) judge() error {
	for len(s.Pending) < len(lateRefusal) && strings.HasPrefix(lateRefusal, string(s.Pending)) {
		if len(s.Pending) < surelyRefusal {
			if s.fillWithin(pieceWait) != nil {
				break
			}
		} else if s.fillWithin(restWait) != nil {
			s.Pending = nil
			_ = s.Close()
			return fmt.Errorf("%w: the server's account of it breaks off", wire.ErrNoRoute)
		}
	}
	if !bytes.HasPrefix(s.Pending, []byte(lateRefusal)) {
		s.screened.Store(true)
		return nil
	}
	end := time.Now().Add(restWait)
	for len(s.Pending) < wire.MaxReplyBody {
		if s.fillWithin(time.Until(end)) != nil {
			break
		}
	}
	text := string(s.Pending[len(lateRefusal):])
	s.Pending = nil
	_ = s.Close()
	return dial.Unread{Err: wire.DialFailure(text)}
}

// screenLate covers an agent that has thawed after the stream was taken for connected.
func (s *earlyStream) screenLate() error {
	if s.screened.Load() {
		return nil
	}
	if err := s.Fill(); err != nil {
		if errors.Is(err, io.EOF) {
			s.screened.Store(true)
			return nil // the next read meets it again
		}
		return err
	}
	err := s.judge()
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.Conn.SetReadDeadline(s.readDeadline)
	return err
}

// SetReadDeadline keeps t, for screenLate to put back.
func (s *earlyStream) SetReadDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readDeadline = t
	return s.Conn.SetReadDeadline(t)
}

func (s *earlyStream) Read(p []byte) (int, error) {
	if err := s.screenLate(); err != nil {
		return 0, err
	}
	return s.stream.Read(p)
}

func (s *earlyStream) WriteTo(w io.Writer) (int64, error) {
	if err := s.screenLate(); err != nil {
		return 0, err
	}
	return s.stream.WriteTo(w)
}
