// Package linger closes a stream without losing its last bytes or deadlocking its agent.
package linger

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/early"
	"github.com/kegress/kegress/internal/base/sock"
)

const (
	// A closed stream is read until it has been quiet for lingerQuiet, but for at most lingerLimit.
	lingerQuiet = 250 * time.Millisecond
	lingerLimit = 2 * time.Second
	// A reply that has filled one of the agent's packets may have more queued there.
	longReply = 4 << 10
)

// stream closes at once for its caller, but lets data in motion settle before
// the agent hears of it. Told to close, the agent drops what it has not yet
// written; and if it is still sending, see closing.go.
type stream struct {
	net.Conn
	closing *Closing
	probe   func(context.Context) error
	paced   bool // its writes wait for no hold

	unanswered atomic.Bool  // the caller spoke last
	reply      atomic.Int64 // bytes received since it last did
	uploading  atomic.Bool
	readMu     sync.Mutex

	writeMu       sync.Mutex
	hold          *hold // the last one met, and the bytes sent since it began or the last reply
	sent          int
	writeDeadline deadline.Deadline

	// mu keeps a late SetDeadline from undoing Close.
	mu     sync.Mutex
	closed atomic.Bool
}

// Wrap returns conn with such a Close. probe asks an agent for a sign of life; it
// is nil where no close needs a hold. ctx is the dial's, and only looked at.
func (c *Closing) Wrap(ctx context.Context, conn net.Conn, probe func(context.Context) error) net.Conn {
	return &stream{Conn: conn, closing: c, probe: probe, paced: early.IsPaced(ctx)}
}

// confirming is a connection whose close the agent confirms.
type confirming interface{ Ended() <-chan struct{} }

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
	if err := s.awaitHold(len(p)); err != nil {
		return 0, s.explain(err)
	}
	s.unanswered.Store(true)
	s.reply.Store(0)
	n, err := s.Conn.Write(p)
	return n, s.explain(err)
}

// awaitHold keeps an upload waiting while another stream is being closed. It runs with writeMu held.
func (s *stream) awaitHold(size int) error {
	if s.probe == nil || s.paced {
		return nil
	}
	h := s.closing.hold.Load()
	if h != s.hold || h == nil && !s.unanswered.Load() {
		s.hold, s.sent = h, 0
	}
	if s.sent += size; s.sent <= holdAllowance {
		return nil
	}
	if !s.uploading.Load() && !s.startUploading() {
		return net.ErrClosed
	}
	if h != nil {
		select {
		case <-h.released:
		case <-s.writeDeadline.Expired():
			return os.ErrDeadlineExceeded
		}
	}
	return nil
}

// startUploading fails after Close, which has then decided whether to undo it.
func (s *stream) startUploading() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed.Load() {
		s.uploading.Store(true)
		s.closing.setUploading(s, true)
	}
	return s.uploading.Load()
}

type replyWriter struct {
	s *stream
	w io.Writer
}

func (r replyWriter) Write(p []byte) (int, error) {
	r.s.received(len(p), false)
	r.s.closing.delivering.Add(1)
	defer r.s.closing.delivering.Add(-1)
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

func (s *stream) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

func (s *stream) SetReadDeadline(t time.Time) error { return s.set(s.Conn.SetReadDeadline, t) }

func (s *stream) SetWriteDeadline(t time.Time) error {
	return s.set(func(t time.Time) error {
		s.writeDeadline.Set(t)
		return s.Conn.SetWriteDeadline(t)
	}, t)
}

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
	s.writeDeadline.Set(deadline.Past)
	if !s.unanswered.Load() && s.reply.Load() < longReply && !s.uploading.Load() {
		return s.Conn.Close()
	}
	err := s.Conn.SetDeadline(deadline.Past) // ends the caller's reads and writes
	s.closing.linger(s.linger)
	return err
}

// queued reports whether bytes that were written have yet to reach the server.
func (s *stream) queued() bool { return sock.Undelivered(s.Conn) > 0 && !sock.WasReset(s.Conn) }

func (s *stream) linger() {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.readMu.Lock()
	defer s.readMu.Unlock()
	defer s.closing.setUploading(s, false)
	closeNow := func() { _ = s.Conn.Close() }
	var ended bool
	var rest int64
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		rest, ended = sock.Drain(s.Conn, lingerQuiet)
	}()
	var inMotion bool
	select {
	case <-drained:
		// A download also falls quiet on a busy agent, or one that another's reader holds up.
		inMotion = !ended && (rest >= longReply || s.closing.delivering.Load() > 0)
	case <-time.After(lingerLimit):
		inMotion = true
	}
	switch confirmed, ok := s.Conn.(confirming); {
	case ok:
		closeNow()
		<-confirmed.Ended()
	case inMotion && s.probe != nil:
		// It is read all the while, or it would hold up the agent itself.
		go func() {
			<-drained
			sock.Drain(s.Conn, holdLimit)
		}()
		s.closing.withUploadsHeld(s.probe, closeNow)
	default:
		// Until its bytes have left, a closed upload fills the way to the agent like an open one.
		for end := time.Now().Add(holdLimit); s.uploading.Load() && s.queued() && time.Now().Before(end); {
			time.Sleep(10 * time.Millisecond)
		}
		closeNow()
	}
}
