package relay

import (
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
)

// ErrStalled means that a client took no byte for too long while data waited.
var ErrStalled = errors.New("the client stopped reading")

// Client is an accepted connection. Bytes read ahead during the handshake stay
// in Pending until they are used or relayed. Its write deadline belongs to the
// stall check and cannot be set.
type Client struct {
	sock.Prefixed
	stall   time.Duration
	stalled atomic.Bool
}

// NewClient wraps c, to be reset if it takes no byte for stall.
func NewClient(c net.Conn, stall time.Duration) *Client {
	// Expired, so that the first write arms it.
	_ = c.SetWriteDeadline(past)
	return &Client{Prefixed: sock.Prefixed{Conn: c}, stall: stall}
}

var past = time.Unix(1, 0)

// Fill waits for more bytes and appends them to Pending. The caller bounds it.
func (c *Client) Fill() error {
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

// SetDeadline sets the read deadline only.
func (c *Client) SetDeadline(t time.Time) error { return c.SetReadDeadline(t) }

// SetWriteDeadline does nothing.
func (c *Client) SetWriteDeadline(time.Time) error { return nil }

// Write resets a client that has stopped reading, because Konnectivity has no
// flow control per stream: it would freeze every stream on its agent. The
// deadline is renewed only when it has passed, so most writes touch no timer.
func (c *Client) Write(p []byte) (written int, err error) {
	var since time.Time
	var unread uint32
	for {
		n, err := c.Conn.Write(p[written:])
		written += n
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
		now := time.Now()
		if since.IsZero() || n > 0 {
			since = now
		} else if peer := c.Peer(); peer.Unread != unread {
			// TCP shows a slow reader's progress only in steps of 64 KB or more.
			if unread != 0 {
				since = now
			}
			unread = peer.Unread
		}
		if now.Sub(since) >= c.stall {
			c.stalled.Store(true)
			c.Reset()
			return written, ErrStalled
		}
		_ = c.Conn.SetWriteDeadline(now.Add(c.stall / 10))
	}
}

// Peer asks the kernel about the client's own socket.
func (c *Client) Peer() sock.Peer { return sock.PeerOf(c.Conn) }

// CloseWrite sends FIN where the connection can.
func (c *Client) CloseWrite() error {
	if !sock.CloseWrite(c.Conn) {
		return errors.ErrUnsupported
	}
	return nil
}

// Reset closes the connection so that the client sees an error, not an end.
func (c *Client) Reset() {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = c.Close()
}

// Refuse sends a last message and closes. Closing with unread input would
// reset the connection and could destroy the message, so it drains first.
func (c *Client) Refuse(message []byte) {
	if _, err := c.Write(message); err == nil && c.CloseWrite() == nil {
		_ = c.SetReadDeadline(time.Now().Add(tick))
		_, _ = sock.Copy(io.Discard, c.Conn)
	}
	_ = c.Close()
}

// Watch calls left if the client goes away before stop is called. It starts
// to look only after a moment, so a quick dial pays for no goroutine. Nothing
// else may read from the client or touch Pending in between.
func (c *Client) Watch(left func()) (stop func()) {
	stopped, done := make(chan struct{}), make(chan struct{})
	timer := time.AfterFunc(50*time.Millisecond, func() {
		defer close(done)
		if c.readUntilLeaving(stopped) {
			left()
		}
	})
	return func() {
		if timer.Stop() {
			return
		}
		close(stopped)
		_ = c.SetReadDeadline(past)
		<-done
		_ = c.SetReadDeadline(time.Time{})
	}
}

func (c *Client) readUntilLeaving(stopped <-chan struct{}) bool {
	const maxEarly = 64 << 10
	var err error
	for err == nil && len(c.Pending) < maxEarly {
		err = c.Fill()
	}
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		return false
	}
	return !errors.Is(err, io.EOF) || c.AwaitLeaving(stopped, func() int64 { return 0 })
}

// AwaitLeaving follows a FIN, which may be a half-close by a client that still
// wants its reply. It returns true once the client is known to be gone, or
// progress has stood still for too long; and false if stopped first.
func (c *Client) AwaitLeaving(stopped <-chan struct{}, progress func() int64) bool {
	seen, since := progress(), time.Now()
	for !c.Peer().Gone && time.Since(since) < awaitReply {
		select {
		case <-stopped:
			return false
		case <-time.After(tick):
		}
		if now := progress(); now != seen {
			seen, since = now, time.Now()
		}
	}
	return true
}
