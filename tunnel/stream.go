package tunnel

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/sock"
)

// closeDelay gives the agent time to write out a stream's last bytes. Told to
// close, it drops whatever it still holds.
const closeDelay = 250 * time.Millisecond

// stream makes Write followed by Close safe: if the last bytes are unanswered,
// it closes at once for the caller and a moment later for the agent.
type stream struct {
	net.Conn
	unanswered atomic.Bool

	// mu keeps a late SetDeadline from undoing Close.
	mu     sync.Mutex
	closed atomic.Bool
}

func (s *stream) Read(p []byte) (int, error) {
	if s.closed.Load() {
		return 0, net.ErrClosed
	}
	n, err := s.Conn.Read(p)
	if n > 0 {
		s.unanswered.Store(false)
	}
	return n, s.explain(err)
}

func (s *stream) Write(p []byte) (int, error) {
	s.unanswered.Store(true)
	n, err := s.Conn.Write(p)
	return n, s.explain(err)
}

type answerWriter struct {
	s *stream
	w io.Writer
}

func (a answerWriter) Write(p []byte) (int, error) {
	a.s.unanswered.Store(false)
	return a.w.Write(p)
}

func (s *stream) WriteTo(w io.Writer) (int64, error) {
	n, err := sock.Copy(answerWriter{s, w}, s.Conn)
	if err == nil {
		s.unanswered.Store(false) // the far end has closed already
	}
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
	if !s.unanswered.Load() {
		return s.Conn.Close()
	}
	time.AfterFunc(closeDelay, func() { _ = s.Conn.Close() })
	return s.Conn.SetDeadline(past)
}
