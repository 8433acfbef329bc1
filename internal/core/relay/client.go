package relay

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
	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/core/fault"
)

// ErrClientGone is a client that left before its stream or reply had ended.
var ErrClientGone = fault.Newf(fault.Client, fault.Canceled, "the client reset the connection")

// Client is an accepted connection. Bytes read ahead during the handshake stay
// in Pending until they are used or relayed.
type Client struct {
	sock.Prefixed
	place *memory.Place
	// in is the way to the client, and out the way to the far end.
	in, out direction
	ctx     context.Context
	stall   stallWatch
	isTLS   atomic.Bool // it began with a TLS handshake
	ending

	mu      sync.Mutex
	aborted *fault.Error
	onAbort func(reason error) // ends ctx, or later the relay
}

// NewClient wraps conn. While [Client.HoldsUp] says so, it is reset if it takes
// no byte for stall. Zero is never. The caller releases place, which may be nil, once the stream has ended.
func NewClient(conn net.Conn, place *memory.Place, stall time.Duration) *Client {
	sock.ResetIfKilled(conn)
	c := &Client{Prefixed: sock.Prefixed{Conn: conn}, place: place}
	c.stall.limit = stall
	c.ctx, c.onAbort = context.WithCancelCause(context.Background())
	return c
}

// Context ends with Abort. It serves until [Start].
func (c *Client) Context() context.Context { return c.ctx }

// Abort resets the client from any goroutine, and gives the reason for its record.
func (c *Client) Abort(reason *fault.Error) {
	c.noteAbort(reason)
	c.Reset()
}

func (c *Client) noteAbort(reason *fault.Error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.aborted == nil {
		c.aborted = reason
		c.onAbort(reason)
	}
}

// handOver has Abort call onAbort, which must not wait. It drops the context,
// which would cost every open stream half a kilobyte.
func (c *Client) handOver(onAbort func(error)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ctx = nil
	c.onAbort = onAbort
	if c.aborted != nil {
		onAbort(c.aborted)
	}
}

// Blame returns the reason of an Abort in place of a failure that may be only its effect.
func (c *Client) Blame(failure *fault.Error) *fault.Error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.aborted != nil && failure != nil {
		return c.aborted
	}
	return failure
}

// Peer asks the kernel about the client's own socket.
func (c *Client) Peer() sock.Peer { return sock.PeerOf(c.Conn) }

// Close ends the connection in good order.
func (c *Client) Close() error {
	c.stall.stop()
	sock.CloseInOrder(c.Conn)
	return nil
}

// Reset closes the connection so that the client sees an error, not an end.
func (c *Client) Reset() {
	c.stall.stop()
	sock.Reset(c.Conn)
}

// awaitDelivery waits until the client's socket has passed on all that was written to it, which a reset would destroy.
// It ends when either side closes that socket.
func (c *Client) awaitDelivery() {
	pause := time.Millisecond
	for sock.Undelivered(c.Conn) > 0 && !sock.WasReset(c.Conn) && c.LocalAddr().Network() == "tcp" {
		time.Sleep(pause)
		pause = min(2*pause, tick)
	}
}

// Refuse sends a last message, which may be empty, and closes. Closing with
// unread input would reset the connection and could destroy the message, so it
// reads on while the client sends, for a few seconds.
func (c *Client) Refuse(message []byte) {
	const limit = 5 * time.Second
	giveUp := time.AfterFunc(limit, func() { _ = c.Close() })
	defer giveUp.Stop()
	if len(message) > 0 {
		_, _ = c.Conn.Write(message) // what follows fails too
	}
	if sock.CloseWrite(c.Conn) {
		sock.Drain(c.Conn, tick)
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
		if c.awaitLeaving(stopped) {
			left()
		}
	})
	return func() {
		if timer.Stop() {
			return
		}
		close(stopped)
		_ = c.SetReadDeadline(deadline.Past)
		<-done
		_ = c.SetReadDeadline(time.Time{})
	}
}

func (c *Client) awaitLeaving(stopped <-chan struct{}) bool {
	const maxEarly = 64 << 10
	var err error
	for err == nil && len(c.Pending) < maxEarly {
		err = c.Fill()
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return false
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return true
	}
	// A FIN may be a half-close by a client that still wants its reply.
	for !c.Peer().Gone {
		select {
		case <-stopped:
			return false
		case <-time.After(tick):
		}
	}
	return true
}
