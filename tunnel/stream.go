package tunnel

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
)

const (
	// A closed stream is read until it has been quiet for lingerQuiet, but for at most lingerLimit.
	lingerQuiet = 250 * time.Millisecond
	lingerLimit = 2 * time.Second
	// A reply longer than this may still have packets queued in the agent.
	longReply = 64 << 10
)

// stream closes at once for its caller, but lets data in motion settle before
// the agent hears of it. Told to close, the agent drops what it has not yet
// written. And if it is still sending while another stream uploads, it and the
// server (v0.37.2) wait for each other until one of them is restarted.
type stream struct {
	net.Conn
	unanswered atomic.Bool  // the caller spoke last
	reply      atomic.Int64 // bytes received since it last did
	readMu     sync.Mutex

	// mu keeps a late SetDeadline from undoing Close.
	mu     sync.Mutex
	closed atomic.Bool
}

func (s *stream) received(n int, ended bool) {
	s.reply.Add(int64(n))
	if n > 0 || ended {
		s.unanswered.Store(false)
	}
	if ended {
		s.reply.Store(0)
	}
}

func (s *stream) Read(p []byte) (int, error) {
	if s.closed.Load() {
		return 0, net.ErrClosed
	}
	s.readMu.Lock()
	defer s.readMu.Unlock()
	n, err := s.Conn.Read(p)
	s.received(n, errors.Is(err, io.EOF))
	return n, s.explain(err)
}

func (s *stream) Write(p []byte) (int, error) {
	s.unanswered.Store(true)
	s.reply.Store(0)
	n, err := s.Conn.Write(p)
	return n, s.explain(err)
}

type replyWriter struct {
	s *stream
	w io.Writer
}

func (r replyWriter) Write(p []byte) (int, error) {
	r.s.received(len(p), false)
	return r.w.Write(p)
}

func (s *stream) WriteTo(w io.Writer) (int64, error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	n, err := sock.Copy(replyWriter{s, w}, s.Conn)
	s.received(0, err == nil)
	return n, s.explain(err)
}

func (s *stream) explain(err error) error {
	if err != nil && s.closed.Load() {
		return net.ErrClosed
	}
	return err
}

func (s *stream) SetDeadline(t time.Time) error      { return s.set(s.Conn.SetDeadline, t) }
func (s *stream) SetReadDeadline(t time.Time) error  { return s.set(s.Conn.SetReadDeadline, t) }
func (s *stream) SetWriteDeadline(t time.Time) error { return s.set(s.Conn.SetWriteDeadline, t) }

func (s *stream) set(deadline func(time.Time) error, t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return net.ErrClosed
	}
	return deadline(t)
}

func (s *stream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Swap(true) {
		return net.ErrClosed
	}
	if !s.unanswered.Load() && s.reply.Load() < longReply {
		return s.Conn.Close()
	}
	err := s.Conn.SetDeadline(past) // ends the caller's reads and writes
	go s.linger()
	return err
}

func (s *stream) linger() {
	defer s.Conn.Close()
	s.readMu.Lock()
	defer s.readMu.Unlock()
	limit := time.AfterFunc(lingerLimit, func() { _ = s.Conn.Close() })
	defer limit.Stop()
	_, _ = quietTimer{s.Conn}.Write(nil)
	_, _ = sock.Copy(quietTimer{s.Conn}, s.Conn)
}

// quietTimer discards what it is given, and moves the read deadline on.
type quietTimer struct{ conn net.Conn }

func (q quietTimer) Write(p []byte) (int, error) {
	return len(p), q.conn.SetReadDeadline(time.Now().Add(lingerQuiet))
}
