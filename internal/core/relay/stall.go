package relay

import (
	"sync"
	"sync/atomic"
	"time"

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

// Write starts the watch if it is not running, so most writes touch no timer.
func (c *Client) Write(p []byte) (int, error) {
	w := &c.stall
	c.in.add(len(p), buffers{c}.far)
	c.in.steps.Add(1)
	defer c.in.steps.Add(1)
	if w.limit > 0 && !w.armed.Load() {
		w.mu.Lock()
		c.armStall()
		w.mu.Unlock()
	}
	return c.Conn.Write(p)
}

// armStall runs with mu held.
func (c *Client) armStall() {
	w := &c.stall
	if w.stopped || w.far.Info == nil || !w.far.Info().SharedQueue {
		return
	}
	if w.armed.Store(true); w.timer == nil {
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
	if w.still += w.limit / 10; now != w.seen {
		w.seen, w.still = now, 0
	}
	stalled := w.armed.Load() && w.still >= w.limit
	w.mu.Unlock()
	if stalled {
		c.Abort(errStalled)
	}
}

func (w *stallWatch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped = true; w.timer != nil {
		w.timer.Stop()
	}
}
