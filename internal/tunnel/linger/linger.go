// Package linger keeps a stream's last bytes from being lost: to a pause of its target, or to its own close.
package linger

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/tunnel/server"
)

const (
	// A closed stream is read until it has been quiet for lingerQuiet, but for at most lingerLimit.
	lingerQuiet = 250 * time.Millisecond
	lingerLimit = 2 * time.Second
	// A reply that has filled one of the agent's packets may have more queued there.
	longReply = 4 << 10
	// longUpload may be more than the server has room for.
	longUpload = 32 << 10
)

// Closing counts the closes under way.
type Closing struct{ count atomic.Int64 }

// Wait gives them a few seconds, since a process that exits makes them all at once.
func (c *Closing) Wait() {
	for end := time.Now().Add(2 * lingerLimit); c.count.Load() > 0 && time.Now().Before(end); {
		time.Sleep(10 * time.Millisecond)
	}
}

// stream closes at once for its caller, but lets data in motion settle before
// the agent hears of it. Told to close, the agent drops what it has not yet written.
type stream struct {
	net.Conn
	closing *Closing

	unanswered atomic.Bool  // the caller spoke last
	reply      atomic.Int64 // bytes received since it last did
	sent       atomic.Int64 // since its socket was last seen empty

	readMu, writeMu sync.Mutex

	// mu keeps a late SetDeadline from undoing Close.
	mu     sync.Mutex
	closed atomic.Bool
	// whenGone is called at the end of lingering.
	lingering bool
	whenGone  []func()
}

// Wrap returns conn with such a Close.
func (c *Closing) Wrap(conn net.Conn) net.Conn { return &stream{Conn: conn, closing: c} }

// NetConn lets package sock ask the kernel about the connection.
func (s *stream) NetConn() net.Conn { return s.Conn }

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
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if s.closed.Load() {
		return 0, net.ErrClosed
	}
	if sent := s.sent.Add(int64(len(p))); sent >= longUpload && sent-int64(len(p)) < longUpload {
		time.AfterFunc(server.LinkTimeout/4, s.outlastPause)
	}
	s.unanswered.Store(true)
	s.reply.Store(0)
	n, err := s.Conn.Write(p)
	return n, s.explain(err)
}

// outlastPause lifts the link's timeout while the server lives and only has no room. The kernel counts that too.
func (s *stream) outlastPause() {
	if sock.WindowClosed(s.Conn) {
		sock.SetUserTimeout(s.Conn, 0)
	} else {
		sock.SetUserTimeout(s.Conn, server.LinkTimeout)
	}
	if sock.Undelivered(s.Conn) > 0 && !sock.WasReset(s.Conn) {
		time.AfterFunc(server.LinkTimeout/4, s.outlastPause)
	} else {
		s.sent.Store(0)
	}
}

type replyWriter struct {
	s *stream
	w io.Writer
}

func (r replyWriter) Room() int { return sock.Room(r.w) }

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

func (s *stream) set(setter func(time.Time) error, t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return net.ErrClosed
	}
	return setter(t)
}

func (s *stream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Swap(true) {
		return net.ErrClosed
	}
	if !s.unanswered.Load() && s.reply.Load() < longReply && s.sent.Load() < longUpload {
		return s.Conn.Close()
	}
	s.closing.count.Add(1)
	s.lingering = true
	defer func() { go s.linger() }()
	return s.Conn.SetDeadline(deadline.Past) // ends the caller's reads and writes
}

// WhenGone implements sock.Lingerer.
func (s *stream) WhenGone(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lingering {
		s.whenGone = append(s.whenGone, f)
	} else {
		f()
	}
}

func (s *stream) gone() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lingering = false
	for _, f := range s.whenGone {
		f()
	}
	s.closing.count.Add(-1)
}

func (s *stream) linger() {
	defer s.gone()
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.readMu.Lock()
	defer s.readMu.Unlock()
	limit := time.AfterFunc(lingerLimit, func() { _ = s.Conn.Close() })
	defer limit.Stop()
	sock.Drain(s.Conn, lingerQuiet)
	_ = s.Conn.Close()
	if confirmed, ok := s.Conn.(interface{ Ended() <-chan struct{} }); ok {
		<-confirmed.Ended()
	}
}
