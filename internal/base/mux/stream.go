package mux

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/sock"
)

// The ways a stream ends badly, besides ErrProtocol.
var (
	ErrCut         = errors.New("the connection was reset at its far end")
	ErrSessionLost = errors.New("the session with the gateway has ended")
)

// Stream is a net.Conn with a half-close. Only an orderly close at the far end gives an EOF.
type Stream struct {
	mux       *yamux.Stream
	session   *Session
	atGateway bool
	closed    atomic.Bool

	readMu     sync.Mutex
	header     [recordHeader]byte
	headerRead int
	unread     int   // of the current data record
	readErr    error // final

	rawMu        sync.Mutex // for each read from yamux
	deadlineMu   sync.Mutex
	readDeadline time.Time
	waiting      bool // yamux has the deadline

	writeMu sync.Mutex
	// A write that timed out has left so much of its record's header, and of its data.
	unsentHeader []byte
	unsent       int
	writeEnded   bool
}

func (s *Stream) explain(err error) error {
	_, reset := errors.AsType[*yamux.StreamError](err)
	switch {
	case err == nil:
		return nil
	case s.closed.Load():
		return net.ErrClosed
	case errors.Is(err, yamux.ErrTimeout):
		return os.ErrDeadlineExceeded
	case !reset && s.session.mux.IsClosed():
		return s.session.lost(err)
	}
	return ErrCut
}

// readRaw lets yamux have the deadline only while it waits. If that passed
// during a read proper, yamux would drop a window update and the stream would stall.
func (s *Stream) readRaw(p []byte) (int, error) {
	s.rawMu.Lock()
	defer s.rawMu.Unlock()
	if !s.setWaiting(true) {
		return 0, yamux.ErrTimeout
	}
	_, err := s.mux.Read(nil)
	if s.setWaiting(false); err != nil {
		return 0, err
	}
	return s.mux.Read(p)
}

// setWaiting fails if a wait would begin after its deadline.
func (s *Stream) setWaiting(waiting bool) bool {
	s.deadlineMu.Lock()
	defer s.deadlineMu.Unlock()
	switch {
	case s.readDeadline.IsZero():
	case !waiting:
		_ = s.mux.SetReadDeadline(time.Time{})
	case time.Now().After(s.readDeadline):
		return false
	default:
		_ = s.mux.SetReadDeadline(s.readDeadline)
	}
	s.waiting = waiting
	return true
}

// awaitData waits until a data record has bytes to read. It runs with readMu held.
func (s *Stream) awaitData() error {
	for s.unread == 0 && s.readErr == nil {
		kind, length, err := s.readHeader()
		switch {
		case err == io.EOF: //nolint:errorlint // a wrapped one is the session's
			s.readErr = io.EOF
		case err != nil:
			return s.explain(err)
		case kind == recordData:
			s.unread = length
		case kind == recordEnd:
			s.readErr = io.EOF
		case kind == recordCut:
			s.readErr = ErrCut
		default:
			s.readErr = fmt.Errorf("%w: a record of kind %d", ErrProtocol, kind)
		}
	}
	if s.closed.Load() {
		return net.ErrClosed
	}
	return s.readErr
}

func (s *Stream) readData(p []byte) (int, error) {
	n, err := s.readRaw(p[:min(len(p), s.unread)])
	if s.unread -= n; n > 0 {
		return n, nil // an error here is from sending a window update, and shows again
	}
	return 0, s.explain(err)
}

func (s *Stream) Read(p []byte) (int, error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	if err := s.awaitData(); err != nil || len(p) == 0 {
		return 0, err
	}
	return s.readData(p)
}

// WriteTo borrows a buffer only once data is there.
func (s *Stream) WriteTo(w io.Writer) (total int64, err error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	for err == nil {
		if err = s.awaitData(); err != nil {
			break
		}
		buf := sock.Borrow()
		var n int
		if n, err = s.readData(buf[:]); n > 0 {
			n, err = w.Write(buf[:n])
			total += int64(n)
		}
		buf.Release()
	}
	return total, sock.IgnoreEOF(err)
}

func (s *Stream) Write(p []byte) (written int, err error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if s.writeEnded {
		return 0, io.ErrClosedPipe
	}
	buf := sock.Borrow()
	defer buf.Release()
	for written < len(p) && err == nil {
		size := min(len(p)-written, maxData)
		var record []byte
		if s.unsent == 0 {
			record, s.unsent = appendRecord(buf[:0], recordData, p[written:written+size]), size
		} else {
			size = min(size, s.unsent)
			record = append(append(buf[:0], s.unsentHeader...), p[written:written+size]...)
		}
		var n int
		n, err = s.mux.Write(record)
		headerSize := len(record) - size
		s.unsentHeader = append(s.unsentHeader[:0], record[min(n, headerSize):headerSize]...)
		if n == 0 && headerSize == recordHeader {
			s.unsent = 0
		}
		n = max(0, n-headerSize)
		written, s.unsent = written+n, s.unsent-n
	}
	return written, s.explain(err)
}

// CloseWrite gives the far end an EOF, and leaves its reply open.
func (s *Stream) CloseWrite() error { return s.endWith(recordEnd) }

func (s *Stream) endWith(kind byte) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if s.unsent > 0 {
		return io.ErrShortWrite
	}
	if s.writeEnded && kind == recordEnd {
		return nil
	}
	s.writeEnded = true
	_, err := s.mux.Write(appendRecord(nil, kind, nil))
	return s.explain(err)
}

// Close delivers what was written. yamux's FIN says so, and its reset, which
// leaves a stream that has had a FIN readable, fails the far end's writes.
func (s *Stream) Close() error {
	if s.closed.Swap(true) {
		return net.ErrClosed
	}
	s.release(func() {
		_ = s.mux.SetWriteDeadline(deadline.Past)
		s.writeMu.Lock() // no data may follow the FIN
		defer s.writeMu.Unlock()
		_ = s.mux.CloseWrite()
	})
	return nil
}

// Reset shows the far end an error. The gateway's comes behind what the target had sent.
func (s *Stream) Reset() {
	if s.closed.Swap(true) {
		return
	}
	s.release(func() {
		if s.atGateway && s.endWith(recordCut) == nil {
			_ = s.mux.CloseWrite()
		}
	})
}

// release ends the stream after last. Neither waits here, since yamux would while the session's queue is full.
func (s *Stream) release(last func()) {
	_ = s.SetReadDeadline(deadline.Past)
	s.session.releasing.Add(1)
	go func() {
		defer s.session.releasing.Add(-1)
		last()
		_ = s.mux.Reset()
		s.session.link.credit.remove(s.mux.StreamID())
	}()
}

// ending returns what a read would end with, if that is known without reading or waiting.
func (s *Stream) ending() error {
	if !s.rawMu.TryLock() {
		return nil // the reader will learn it
	}
	defer s.rawMu.Unlock()
	_ = s.mux.SetReadDeadline(deadline.Past)
	defer func() { _ = s.mux.SetReadDeadline(time.Time{}) }()
	if _, err := s.mux.Read(nil); !errors.Is(err, yamux.ErrTimeout) {
		return err
	}
	return nil
}

// Peer tells a far end that has closed from one that has half-closed, once all its bytes are read.
func (s *Stream) Peer() sock.Peer { return sock.Peer{Known: true, Gone: s.ending() != nil} }

// WasReset reports that nothing more of the stream can be read.
func (s *Stream) WasReset() bool {
	err := s.ending()
	return err != nil && err != io.EOF //nolint:errorlint // a wrapped one is the session's
}

// SetDeadline implements net.Conn.
func (s *Stream) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

// SetReadDeadline implements net.Conn.
func (s *Stream) SetReadDeadline(t time.Time) error {
	s.deadlineMu.Lock()
	defer s.deadlineMu.Unlock()
	if s.readDeadline = t; s.waiting {
		return s.mux.SetReadDeadline(t)
	}
	return nil
}

// SetWriteDeadline implements net.Conn.
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.mux.SetWriteDeadline(t) }

// LocalAddr implements net.Conn.
func (s *Stream) LocalAddr() net.Addr { return s.session.link.LocalAddr() }

// RemoteAddr implements net.Conn.
func (s *Stream) RemoteAddr() net.Addr { return s.session.link.RemoteAddr() }
