// Package sock moves bytes between sockets without keeping a buffer for an
// idle one, and asks the kernel what package net does not tell.
package sock

import (
	"cmp"
	"errors"
	"io"
	"net"
	"slices"
	"time"
)

// Copy writes what src delivers to dst, until an error or EOF. Unlike
// io.Copy, it holds no large buffer while it waits.
func Copy(dst io.Writer, src io.Reader) (int64, error) {
	if p, ok := src.(*Prefixed); ok && len(p.Pending) == 0 {
		src = p.Conn // its frames would double the stack of an idle stream
	}
	if s := NewSource(src); s != nil {
		return s.copyTo(dst)
	}
	if w, ok := src.(io.WriterTo); ok {
		return w.WriteTo(dst)
	}
	return copyReader(dst, src)
}

// Roomy is a writer that [Copy] asks before each read, so that no buffer is held while it is full.
// It asks again when a socket that was silent has data.
type Roomy interface {
	// Room waits until more should be read, and returns how much a write takes at once. 0 is not known.
	Room() int
}

// Room asks w, if it is [Roomy].
func Room(w io.Writer) int {
	if roomy, ok := w.(Roomy); ok {
		return roomy.Room()
	}
	return 0
}

func (s *Source) copyTo(dst io.Writer) (total int64, err error) {
	s.Yield = true
	for {
		s.Limit = Room(dst)
		buf, n, err := s.Next()
		if err != nil {
			return total, IgnoreEOF(err)
		}
		if buf == nil {
			continue
		}
		n, err = buf.Pass(dst, n)
		total += int64(n)
		if err != nil {
			return total, err
		}
	}
}

// copyReader waits on a small buffer, and borrows only after a read filled it.
func copyReader(dst io.Writer, src io.Reader) (total int64, err error) {
	small := make([]byte, 2<<10)
	for full := false; err == nil; {
		room := min(cmp.Or(Room(dst), MaxBuffer), MaxBuffer)
		p := small
		var buf *Buffer
		if full {
			buf = Borrow(room)
			p = (*buf)[:room]
		}
		var n int
		n, err = src.Read(p)
		full = n == len(p)
		if n > 0 {
			written, werr := dst.Write(p[:n])
			total += int64(written)
			if werr != nil {
				err = werr
			}
		}
		buf.Release()
	}
	return total, IgnoreEOF(err)
}

// IgnoreEOF turns the clean end of a stream into nil.
func IgnoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// Prefixed is a connection with bytes that were read from it too early. It
// hides the connection's CloseWrite.
type Prefixed struct {
	net.Conn
	Pending []byte
}

func (c *Prefixed) Read(p []byte) (int, error) {
	if len(c.Pending) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.Pending)
	c.Discard(n)
	return n, nil
}

// Fill waits for more bytes and appends them to Pending. The caller bounds it.
func (c *Prefixed) Fill() error {
	have := len(c.Pending)
	if have == cap(c.Pending) {
		c.Pending = slices.Grow(c.Pending, max(512, have))
	}
	n, err := c.Conn.Read(c.Pending[have:cap(c.Pending)])
	c.Pending = c.Pending[:have+n]
	if n > 0 {
		return nil
	}
	return err
}

// NetConn returns the connection below.
func (c *Prefixed) NetConn() net.Conn { return c.Conn }

// Discard drops n pending bytes, and their buffer with the last of them.
func (c *Prefixed) Discard(n int) {
	c.Pending = c.Pending[n:]
	if len(c.Pending) == 0 {
		c.Pending = nil
	}
}

// WriteTo implements io.WriterTo by way of Copy.
func (c *Prefixed) WriteTo(w io.Writer) (int64, error) {
	var first int
	if len(c.Pending) > 0 {
		var err error
		first, err = w.Write(c.Pending)
		c.Discard(first)
		if err != nil {
			return int64(first), err
		}
	}
	n, err := Copy(w, c.Conn)
	return int64(first) + n, err
}

// CloseWrite half-closes c and reports whether c can do that.
func CloseWrite(c io.Closer) bool {
	half, ok := c.(interface{ CloseWrite() error })
	return ok && half.CloseWrite() == nil
}

// Drain discards what c sends until it ends, or has been quiet for so long.
func Drain(c net.Conn, quiet time.Duration) {
	extend := extender{c, quiet}
	_, _ = extend.Write(nil)
	_, _ = Copy(extend, c)
}

// extender discards what it is given, and moves a read deadline on.
type extender struct {
	conn net.Conn
	by   time.Duration
}

func (e extender) Write(p []byte) (int, error) {
	return len(p), e.conn.SetReadDeadline(time.Now().Add(e.by))
}
