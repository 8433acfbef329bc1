package early

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/sock"
)

// MaxKept is the most that is kept to be sent again. A stream that has sent more is not retried.
const MaxKept = 128 << 10

// Conn is a stream that takes writes before its dial has ended. If the dial
// fails, reads and writes return that failure.
type Conn struct {
	life context.Context // ends with Close
	stop context.CancelFunc
	// quickFailure is how long the first attempt's may take to show.
	quickFailure time.Duration

	done   chan struct{} // closed once the next two are final, and current is
	err    error
	unread bool // nothing written has reached a target

	writeMu                     sync.Mutex
	readDeadline, writeDeadline deadline.Deadline

	mu       sync.Mutex
	steps    []step
	current  net.Conn
	attached bool // writes go to current; between attempts they are only kept
	kept     []byte
	overflow bool // kept no longer holds all that was written
	// Until patience, a write beyond MaxKept waits for a quick failure.
	patience time.Time
	changed  chan struct{} // closed and replaced by attach
}

// detach closes an attempt that has failed, and reports whether another may have its bytes.
func (c *Conn) detach(unread bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.attached = false
	_ = c.current.Close()
	c.unread = unread || len(c.kept) == 0 && !c.overflow
	return c.unread && !c.overflow
}

// attach sends conn what was kept, and then gives it the writes.
func (c *Conn) attach(conn net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current = conn; c.life.Err() != nil {
		_ = conn.Close()
	}
	for sent := 0; sent < len(c.kept); {
		unsent := c.kept[sent:]
		sent = len(c.kept)
		c.mu.Unlock()
		_, _ = conn.Write(unsent) // a read tells why it failed
		c.mu.Lock()
	}
	c.attached = true
	if next, ok := conn.(*Conn); ok {
		c.patience = time.Now().Add(next.quickFailure)
	}
	close(c.changed)
	c.changed = make(chan struct{})
	_ = conn.SetWriteDeadline(c.writeDeadline.Time())
}

// outcome waits for the dial to end.
func (c *Conn) outcome(d *deadline.Deadline) error {
	if !deadline.IsClosed(c.done) {
		select {
		case <-c.done:
		case <-c.life.Done():
			return net.ErrClosed
		case <-d.Expired():
			return os.ErrDeadlineExceeded
		}
	}
	return c.err
}

func (c *Conn) Read(p []byte) (int, error) {
	if err := c.outcome(&c.readDeadline); err != nil {
		return 0, err
	}
	return c.current.Read(p)
}

// WriteTo implements io.WriterTo.
func (c *Conn) WriteTo(w io.Writer) (int64, error) {
	if err := c.outcome(&c.readDeadline); err != nil {
		return 0, err
	}
	return sock.Copy(w, c.current)
}

func (c *Conn) Write(p []byte) (int, error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	conn, kept, err := c.keep(p)
	switch {
	case err != nil:
		return 0, err
	case conn == nil:
		return len(p), nil
	}
	n, err := conn.Write(p)
	switch {
	case err == nil:
	case errors.Is(err, os.ErrDeadlineExceeded):
		c.mu.Lock()
		c.overflow = true // the caller may write the rest again
		c.mu.Unlock()
	case kept:
		return len(p), nil // the next attempt sends it, or a read tells
	default:
		if failure := c.outcome(&c.writeDeadline); failure != nil {
			err = failure
		}
	}
	return n, err
}

// keep stores p if it fits, and returns the attempt to write it to, if there is
// one. If p does not fit, it waits for an attempt that is not about to fail.
func (c *Conn) keep(p []byte) (attempt net.Conn, kept bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for err == nil {
		switch {
		case c.life.Err() != nil:
			return nil, false, net.ErrClosed
		case deadline.IsClosed(c.done):
			return c.current, false, c.err
		case !c.overflow && len(c.kept)+len(p) <= MaxKept:
			if c.kept = append(c.kept, p...); c.attached {
				attempt = c.current
			}
			return attempt, true, nil
		case c.attached && !time.Now().Before(c.patience):
			c.kept, c.overflow = nil, true
			return c.current, false, nil
		}
		err = c.awaitChange()
	}
	return nil, false, err
}

// awaitChange releases mu while it waits for another attempt, the outcome or the end of patience.
func (c *Conn) awaitChange() error {
	var impatient <-chan time.Time
	if c.attached {
		impatient = time.After(time.Until(c.patience))
	}
	changed := c.changed
	c.mu.Unlock()
	defer c.mu.Lock()
	select {
	case <-changed:
	case <-impatient:
	case <-c.done:
	case <-c.life.Done():
	case <-c.writeDeadline.Expired():
		return os.ErrDeadlineExceeded
	}
	return nil
}

// Close ends the dial too, if that is still under way.
func (c *Conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stop()
	c.writeDeadline.Set(time.Time{})
	if err := c.current.Close(); c.attached {
		return err
	}
	return nil
}

// CloseWrite half-closes a stream whose dial has ended on a path that can.
func (c *Conn) CloseWrite() error {
	if !deadline.IsClosed(c.done) || !sock.CloseWrite(c.current) {
		return errors.ErrUnsupported
	}
	return nil
}

// NetConn returns the latest attempt.
func (c *Conn) NetConn() net.Conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current
}

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline leaves an attempt's own deadline alone, since Await reads from it.
func (c *Conn) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !deadline.IsClosed(c.done) {
		c.readDeadline.Set(t)
	} else if c.err == nil {
		return c.current.SetReadDeadline(t)
	}
	return nil
}

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !deadline.IsClosed(c.done) {
		c.writeDeadline.Set(t)
	}
	if c.attached {
		return c.current.SetWriteDeadline(t)
	}
	return nil
}

// LocalAddr implements net.Conn.
func (c *Conn) LocalAddr() net.Addr { return c.NetConn().LocalAddr() }

// RemoteAddr implements net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return c.NetConn().RemoteAddr() }
