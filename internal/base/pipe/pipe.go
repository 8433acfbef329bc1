// Package pipe is a connection in memory that behaves like TCP. Unlike
// net.Pipe it has a buffer, a half-close and a reset.
package pipe

import (
	"bytes"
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
const Capacity = 64 << 10

// Conn is one end.
type Conn struct {
	*shared
	peer                        *Conn
	readDeadline, writeDeadline deadline.Deadline

	// Under mu.
	unread              bytes.Buffer
	writeClosed, closed bool
}

type shared struct {
	mu      sync.Mutex
	changed chan struct{} // closed at the next change; nil if nobody waits
	reset   bool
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

func (c *Conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		expired := c.readDeadline.Expired()
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case deadline.IsClosed(expired):
			return 0, os.ErrDeadlineExceeded
		case c.unread.Len() > 0:
			c.notify()
			return c.unread.Read(p)
		case c.reset:
			return 0, syscall.ECONNRESET
		case c.peer.writeClosed:
			return 0, io.EOF
		}
		c.wait(expired)
	}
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
		if room := min(len(p)-n, Capacity-c.peer.unread.Len()); room > 0 {
			c.peer.unread.Write(p[n : n+room])
			n += room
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
	c.end(false)
	return nil
}

// Reset is Close, with an error in place of the EOF.
func (c *Conn) Reset() { c.end(true) }

func (c *Conn) end(reset bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reset = c.reset || reset && !c.closed
	c.writeClosed, c.closed, c.unread = true, true, bytes.Buffer{}
	c.notify()
	_ = c.SetDeadline(time.Time{}) // stops their timers
}

// WasReset reports whether either end has called Reset.
func (c *Conn) WasReset() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reset
}

// Peer tells of the other end what [sock.PeerOf] tells of a socket.
func (c *Conn) Peer() sock.Peer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return sock.Peer{Known: true, Gone: c.peer.closed || c.closed, Unread: uint32(c.peer.unread.Len())}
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
