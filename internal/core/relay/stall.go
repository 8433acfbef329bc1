package relay

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
)

var errStalled = fault.Newf(fault.Client, fault.Stalled, "the client stopped reading")

// stallWatch looks at a client while a write to it is under way. It is a timer
// and not a write deadline, which a TLS connection would not survive.
type stallWatch struct {
	limit time.Duration
	armed atomic.Bool

	mu      sync.Mutex
	far     path.Conn
	timer   *time.Timer
	stopped bool
	seen    int64
	still   time.Duration
}

// HoldsUp names the connection that the client's bytes now come from. Only if
// that has a shared queue can a client that stops reading harm others.
func (c *Client) HoldsUp(far path.Conn) {
	c.stall.mu.Lock()
	defer c.stall.mu.Unlock()
	c.stall.far = far
}

// far is nil while kegress itself answers.
func (c *Client) far() net.Conn {
	c.stall.mu.Lock()
	defer c.stall.mu.Unlock()
	return c.stall.far.Conn
}

// watchForStall starts the watch if it is not running, so most writes touch no timer.
func (c *Client) watchForStall() {
	w := &c.stall
	if w.limit == 0 || w.armed.Load() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	c.armStall()
}

// armStall runs with mu held.
func (c *Client) armStall() {
	w := &c.stall
	if w.stopped || w.far.Info == nil || !w.far.Info().SharedQueue {
		return
	}
	w.armed.Store(true)
	if w.timer == nil {
		w.timer = time.AfterFunc(w.limit/10, c.checkStall)
	} else {
		w.timer.Reset(w.limit / 10)
	}
}

func (c *Client) checkStall() {
	w := &c.stall
	w.mu.Lock()
	w.armed.Store(false)
	now := c.in.steps.Load()
	if c.in.waiting() {
		now = c.progress()
		c.armStall()
	}
	w.still += w.limit / 10
	if now != w.seen {
		w.seen = now
		w.still = 0
	}
	stalled := w.armed.Load() && w.still >= w.limit
	w.mu.Unlock()
	if stalled {
		c.Abort(errStalled)
	}
}

// progress changes when the client takes a byte. TCP alone shows a slow reader's only in steps of 64 KB or more.
func (c *Client) progress() int64 {
	return c.in.steps.Load()<<40 + int64(sock.Undelivered(c.Conn))<<20 + int64(c.Peer().Unread)
}

func (w *stallWatch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	if w.timer != nil {
		w.timer.Stop()
	}
}
