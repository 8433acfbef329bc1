// Package pipe is a connection in memory that behaves like TCP. Unlike
// net.Pipe it has a buffer, a half-close and a reset.
package pipe

import (
	"cmp"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/sock"
)

// Capacity is how many bytes one direction holds.
const Capacity = sock.MaxBuffer

// chunk is what one end has yet to read. An idle pipe holds no memory, and a few bytes hold no large buffer.
type chunk struct {
	data []byte
	buf  *sock.Buffer
}

func (c *chunk) put(p []byte) int {
	if need := min(len(c.data)+len(p), Capacity); need > cap(c.data) && (c.buf == nil || cap(*c.buf) < Capacity) {
		larger := sock.Borrow(need)
		c.data = append((*larger)[:0], c.data...)
		c.buf.Release()
		c.buf = larger
	}
	p = p[:min(len(p), cap(c.data)-len(c.data))]
	c.data = append(c.data, p...)
	return len(p)
}

func (c *chunk) release() {
	c.buf.Release()
	*c = chunk{}
}

// Conn is one end.
type Conn struct {
	*shared
	peer                        *Conn
	readDeadline, writeDeadline deadline.Deadline

	// Under mu.
	unread              chunk
	writeClosed, closed bool
}

type shared struct {
	mu      sync.Mutex
	changed chan struct{} // closed at the next change; nil if nobody waits
	reset   error
}

// New returns both ends.
func New() (*Conn, *Conn) {
	s := new(shared)
	a, b := &Conn{shared: s}, &Conn{shared: s}
	a.peer, b.peer = b, a
	return a, b
}

// wait and notify run with mu held.
func (s *shared) wait(expired <-chan struct{}) {
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	changed := s.changed
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-changed:
	case <-expired:
	}
}

func (s *shared) notify() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// await returns nil once there is something to read.
func (c *Conn) await() error {
	for {
		expired := c.readDeadline.Expired()
		switch {
		case c.closed:
			return net.ErrClosed
		case deadline.IsClosed(expired):
			return os.ErrDeadlineExceeded
		case len(c.unread.data) > 0:
			c.notify()
			return nil
		case c.peer.writeClosed:
			return cmp.Or(c.reset, io.EOF)
		}
		c.wait(expired)
	}
}

func (c *Conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.await(); err != nil {
		return 0, err
	}
	n := copy(p, c.unread.data)
	if c.unread.data = c.unread.data[n:]; len(c.unread.data) == 0 {
		c.unread.release()
	}
	return n, nil
}

// WriteTo passes on all that has gathered in one write, without a copy.
func (c *Conn) WriteTo(w io.Writer) (total int64, err error) {
	var n int
	for ; err == nil; total += int64(n) {
		sock.Room(w)
		c.mu.Lock()
		if err = c.await(); err != nil {
			c.mu.Unlock()
			return total, sock.IgnoreEOF(err)
		}
		taken := c.unread
		c.unread = chunk{}
		c.mu.Unlock()
		n, err = w.Write(taken.data)
		taken.release()
	}
	return total, err
}

func (c *Conn) Write(p []byte) (n int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		expired := c.writeDeadline.Expired()
		switch {
		case c.closed:
			return n, net.ErrClosed
		case deadline.IsClosed(expired):
			return n, os.ErrDeadlineExceeded
		case c.writeClosed, c.peer.closed:
			return n, syscall.EPIPE
		}
		if put := c.peer.unread.put(p[n:]); put > 0 {
			n += put
			c.notify()
		}
		if n == len(p) {
			return n, nil
		}
		c.wait(expired)
	}
}

// CloseWrite gives the other end an EOF, after what it has yet to read.
func (c *Conn) CloseWrite() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writeClosed = true
	c.notify()
	return nil
}

// Close is CloseWrite, and fails the other end's writes.
func (c *Conn) Close() error {
	c.CloseWithError(nil)
	return nil
}

// Reset is Close, with an error in place of the EOF.
func (c *Conn) Reset() { c.CloseWithError(syscall.ECONNRESET) }

// CloseWithError is Reset with that error, or Close if it is nil.
func (c *Conn) CloseWithError(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.reset = cmp.Or(c.reset, err)
	}
	c.writeClosed, c.closed = true, true
	c.unread.release()
	c.notify()
	_ = c.SetDeadline(time.Time{}) // stops their timers
}

// WasReset reports whether either end has called Reset.
func (c *Conn) WasReset() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reset != nil
}

// Peer tells of the other end what [sock.PeerOf] tells of a socket.
func (c *Conn) Peer() sock.Peer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return sock.Peer{Known: true, Gone: c.peer.closed || c.closed, Unread: uint32(len(c.peer.unread.data))}
}

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	c.readDeadline.Set(t)
	return c.SetWriteDeadline(t)
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error {
	c.readDeadline.Set(t)
	return nil
}

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	c.writeDeadline.Set(t)
	return nil
}

// LocalAddr implements net.Conn.
func (*Conn) LocalAddr() net.Addr { return addr{} }

// RemoteAddr implements net.Conn.
func (*Conn) RemoteAddr() net.Addr { return addr{} }

type addr struct{}

func (addr) Network() string { return "pipe" }
func (addr) String() string  { return "pipe" }
