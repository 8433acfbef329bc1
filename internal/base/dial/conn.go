package dial

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/sniff"
	"github.com/kegress/kegress/internal/base/sock"
)

// MaxKept is the most that is kept to be sent again. A dial whose caller has sent more is not retried.
const MaxKept = 128 << 10

// Sent is what a dial's caller has written so far.
type Sent struct {
	Bytes int
	// First and Last are the times of its writes.
	First, Last time.Time
	// Repeatable is set if the bytes may reach a target twice. That holds for none at all.
	Repeatable bool
	// LDAP is set for any other LDAP request.
	LDAP bool
}

// conn takes writes before its dial has ended. Reads wait for that end.
type conn struct {
	stopDial         context.CancelFunc
	alwaysRepeatable bool

	offered chan struct{} // closed once the caller has to speak for the dial to go on
	done    chan struct{} // closed once err and stream are final
	err     error

	writeMu                     sync.Mutex
	readDeadline, writeDeadline deadline.Deadline

	mu     sync.Mutex
	stream net.Conn // the latest that was attached, or else the one offered
	key    Key
	// attached is set while writes go to stream. Between streams they are only kept.
	attached, closed bool
	kept             []byte
	written          Sent
	// overflowed is set once kept is no longer all that was written, and spent once no other stream may follow.
	overflowed, spent bool
	// Until patience, a write beyond MaxKept waits, in case the stream fails quickly.
	patience time.Time
	changed  chan struct{} // closed at the next write, attach or Close; nil if nobody waits
}

func newConn(stopDial context.CancelFunc, repeatable bool) *conn {
	return &conn{stopDial: stopDial, alwaysRepeatable: repeatable, offered: make(chan struct{}), done: make(chan struct{})}
}

// offer has [Runner.Run] return, unless it has. stream stands for the connection until one is attached.
func (c *conn) offer(stream net.Conn, key Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stream == nil {
		c.stream = stream
		c.key = key
	}
	if !deadline.IsClosed(c.offered) {
		close(c.offered)
	}
}

// attach sends stream the kept bytes that it has not had, and then gives it the writes.
// quickFailure is how long its failure may take to show.
func (c *conn) attach(stream net.Conn, key Key, had int, quickFailure time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stream = stream
	c.key = key
	if c.closed {
		_ = stream.Close()
	}
	for had < len(c.kept) {
		rest := c.kept[had:]
		had = len(c.kept)
		c.mu.Unlock()
		_, _ = stream.Write(rest) // a read tells why it failed
		c.mu.Lock()
	}
	c.attached = true
	c.patience = time.Now().Add(quickFailure)
	if at := c.writeDeadline.Time(); !at.IsZero() {
		_ = stream.SetWriteDeadline(at)
	}
	c.announce()
}

// nextChange, announce and isRepeatable run with mu held.
func (c *conn) nextChange() <-chan struct{} {
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	return c.changed
}

func (c *conn) announce() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

func (c *conn) isRepeatable() bool {
	return !c.overflowed && (len(c.kept) == 0 || c.alwaysRepeatable || sniff.Repeatable(c.kept))
}

// detach closes a stream that has failed. unread says that its target cannot have read anything.
func (c *conn) detach(unread bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.attached = false
	c.spent = c.overflowed || !unread && !c.isRepeatable()
	_ = c.stream.Close()
}

// detachIfRepeatable takes the writes from a stream that a rival has overtaken, and leaves it open.
func (c *conn) detachIfRepeatable() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isRepeatable() {
		return false
	}
	c.attached = false
	return true
}

func (c *conn) isSpent() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.spent
}

func (c *conn) sent() Sent {
	c.mu.Lock()
	defer c.mu.Unlock()
	sent := c.written
	sent.Repeatable = c.isRepeatable()
	sent.LDAP = !sent.Repeatable && sniff.Classify(c.kept) == sniff.LDAP
	return sent
}

// watchRepeatable returns what the caller has written, or none if that is not repeatable, and the next change.
func (c *conn) watchRepeatable() ([]byte, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isRepeatable() {
		return nil, c.nextChange()
	}
	return c.kept, c.nextChange()
}

// finish makes err the dial's outcome.
func (c *conn) finish(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = err
	c.kept = nil
	if at := c.readDeadline.Time(); err == nil && !at.IsZero() {
		_ = c.stream.SetReadDeadline(at)
	}
	c.readDeadline.Set(time.Time{})
	close(c.done)
}

// result is the stream itself if the dial has ended.
func (c *conn) result() (Result, error) {
	switch {
	case !deadline.IsClosed(c.done):
		return Result{Conn: c, Status: c.status}, nil
	case c.err != nil:
		return Result{}, c.err
	}
	stream, key := c.stream, c.key
	return Result{Conn: stream, Status: func() Status { return Status{stateOf(stream), key} }}, nil
}

func stateOf(stream net.Conn) State {
	if isConfirmed(stream) {
		return Connected
	}
	return Presumed
}

func (c *conn) status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !deadline.IsClosed(c.done):
		return Status{Dialling, c.key}
	case c.err != nil:
		return Status{Failed, c.key}
	}
	return Status{stateOf(c.stream), c.key}
}

// await waits for the dial to end, which Close makes it do.
func (c *conn) await(d *deadline.Deadline) error {
	if !deadline.IsClosed(c.done) {
		select {
		case <-c.done:
		case <-d.Expired():
			return os.ErrDeadlineExceeded
		}
	}
	if c.err != nil && c.isClosed() {
		return net.ErrClosed
	}
	return c.err
}

func (c *conn) isClosed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closed
}

func (c *conn) Read(p []byte) (int, error) {
	if err := c.await(&c.readDeadline); err != nil {
		return 0, err
	}
	return c.stream.Read(p)
}

func (c *conn) WriteTo(w io.Writer) (int64, error) {
	if err := c.await(&c.readDeadline); err != nil {
		return 0, err
	}
	return sock.Copy(w, c.stream)
}

func (c *conn) Write(p []byte) (int, error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	stream, kept, err := c.keep(p)
	if err != nil {
		return 0, err
	}
	if stream == nil {
		return len(p), nil
	}
	n, err := stream.Write(p)
	switch {
	case err == nil:
		return n, nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		c.mu.Lock()
		defer c.mu.Unlock()
		c.overflowed = true // the caller may write the rest again
		return n, err
	case kept:
		return len(p), nil // the next stream is sent it, or a read tells
	}
	if failure := c.await(&c.writeDeadline); failure != nil {
		return n, failure
	}
	return n, err
}

// keep stores p if it fits, and returns the stream to write it to, if there is
// one. If p does not fit, it waits for a stream that is not about to fail.
func (c *conn) keep(p []byte) (stream net.Conn, kept bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		switch {
		case c.closed:
			return nil, false, net.ErrClosed
		case deadline.IsClosed(c.done):
			return c.stream, false, c.err
		case !c.overflowed && len(c.kept)+len(p) <= MaxKept:
			c.kept = append(c.kept, p...)
			c.count(p)
			c.announce()
			if c.attached {
				return c.stream, true, nil
			}
			return nil, true, nil
		case c.attached && !time.Now().Before(c.patience):
			c.count(p)
			c.kept = nil
			c.overflowed = true
			return c.stream, false, nil
		}
		if err := c.awaitChange(); err != nil {
			return nil, false, err
		}
	}
}

func (c *conn) count(p []byte) {
	if len(p) == 0 {
		return
	}
	c.written.Last = time.Now()
	if c.written.Bytes == 0 {
		c.written.First = c.written.Last
	}
	c.written.Bytes += len(p)
}

// awaitChange releases mu while it waits for another stream, the outcome or the end of patience.
func (c *conn) awaitChange() error {
	var impatient <-chan time.Time
	if c.attached {
		impatient = time.After(time.Until(c.patience))
	}
	changed := c.nextChange()
	c.mu.Unlock()
	defer c.mu.Lock()
	select {
	case <-changed:
	case <-impatient:
	case <-c.done:
	case <-c.writeDeadline.Expired():
		return os.ErrDeadlineExceeded
	}
	return nil
}

// Close ends the dial too, if that is still under way.
func (c *conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.stopDial()
	c.announce()
	c.writeDeadline.Set(time.Time{})
	err := c.stream.Close()
	if !c.attached {
		return nil
	}
	return err
}

// CloseWrite half-closes a stream whose dial has ended on a carrier that can.
func (c *conn) CloseWrite() error {
	if !deadline.IsClosed(c.done) || !sock.CloseWrite(c.stream) {
		return errors.ErrUnsupported
	}
	return nil
}

// NetConn returns the latest stream.
func (c *conn) NetConn() net.Conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stream
}

func (c *conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline leaves an unconfirmed stream's own deadline alone, since Await reads from it.
func (c *conn) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !deadline.IsClosed(c.done) {
		c.readDeadline.Set(t)
	} else if c.err == nil {
		return c.stream.SetReadDeadline(t)
	}
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !deadline.IsClosed(c.done) {
		c.writeDeadline.Set(t)
	}
	if c.attached {
		return c.stream.SetWriteDeadline(t)
	}
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return c.NetConn().LocalAddr() }
func (c *conn) RemoteAddr() net.Addr { return c.NetConn().RemoteAddr() }
