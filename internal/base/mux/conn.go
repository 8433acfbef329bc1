package mux

import (
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
)

// side is where reads, or writes, wait.
type side struct {
	wake     sync.Cond
	deadline time.Time
	timer    *time.Timer
}

func (d *side) expired() bool { return !d.deadline.IsZero() && !time.Now().Before(d.deadline) }

func (d *side) setDeadline(t time.Time) {
	d.deadline = t
	if d.timer != nil {
		d.timer.Stop()
	}
	switch {
	case t.IsZero():
	case d.expired():
		d.wake.Broadcast()
	case d.timer == nil:
		d.timer = time.AfterFunc(time.Until(t), d.rouse)
	default:
		d.timer.Reset(time.Until(t))
	}
}

func (d *side) rouse() {
	d.wake.L.Lock()
	defer d.wake.L.Unlock()
	d.wake.Broadcast()
}

// awaitData returns nil once there is data to read.
func (st *Stream) awaitData() error {
	for ; ; st.reader.wake.Wait() {
		switch {
		case st.closed:
			return net.ErrClosed
		case st.reader.expired():
			return os.ErrDeadlineExceeded
		case st.in.len > 0:
			return nil
		case st.readEnded:
			return io.EOF
		case st.err != nil:
			return st.err
		}
	}
}

func (st *Stream) Read(p []byte) (n int, err error) {
	s := st.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := st.awaitData(); err != nil {
		return 0, err
	}
	st.in.take(s.budget, min(len(p), st.in.len), func(data []byte) { n += copy(p[n:], data) })
	st.consumed(n)
	return n, nil
}

// WriteTo writes from the stream's own queue, so a writer that pauses holds no other buffer.
func (st *Stream) WriteTo(w io.Writer) (total int64, err error) {
	s := st.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for err == nil {
		if err = st.awaitData(); err != nil {
			return total, sock.IgnoreEOF(err)
		}
		c := st.in.pop()
		s.mu.Unlock()
		var n int
		n, err = w.Write(c.unread())
		s.budget.release(c)
		s.mu.Lock()
		total += int64(n)
		st.consumed(n)
	}
	return total, err
}

// awaitRoom returns how much may be written, once that is anything.
func (st *Stream) awaitRoom() (int, error) {
	for ; ; st.writer.wake.Wait() {
		switch {
		case st.closed:
			return 0, net.ErrClosed
		case st.writer.expired():
			return 0, os.ErrDeadlineExceeded
		case st.writeEnded:
			return 0, io.ErrClosedPipe
		case st.wasCut():
			return 0, st.err
		case st.err != nil:
			return 0, ErrCut
		}
		if room := st.room(); room > 0 {
			return room, nil
		}
	}
}

// Room waits until a write would not, and returns its size. It is 0 if a write would fail.
func (st *Stream) Room() int {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	room, _ := st.awaitRoom()
	return room
}

func (st *Stream) Write(p []byte) (written int, err error) {
	st.writeMu.Lock()
	defer st.writeMu.Unlock()
	s := st.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		if _, err := st.awaitRoom(); err != nil {
			return written, err
		}
		written += st.enqueue(p[written:])
		if written == len(p) {
			return written, nil
		}
	}
}

// SetDeadline implements net.Conn.
func (st *Stream) SetDeadline(t time.Time) error { return st.setDeadline(t, &st.reader, &st.writer) }

// SetReadDeadline implements net.Conn.
func (st *Stream) SetReadDeadline(t time.Time) error { return st.setDeadline(t, &st.reader) }

// SetWriteDeadline implements net.Conn.
func (st *Stream) SetWriteDeadline(t time.Time) error { return st.setDeadline(t, &st.writer) }

func (st *Stream) setDeadline(t time.Time, sides ...*side) error {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	if st.closed {
		return net.ErrClosed
	}
	for _, d := range sides {
		d.setDeadline(t)
	}
	return nil
}

// LocalAddr implements net.Conn. It is that of the session's first transport.
func (st *Stream) LocalAddr() net.Addr { return st.session.local }

// RemoteAddr implements net.Conn, in the same way.
func (st *Stream) RemoteAddr() net.Addr { return st.session.remote }
