// Package deadline gives net.Conn's deadlines to connections that wait on channels.
package deadline

import (
	"sync"
	"time"
)

// Past makes a blocked read or write return at once.
var Past = time.Unix(1, 0)

// Deadline is a channel that is closed while a time is in the past. Waiters
// keep the same channel when the time moves, so a change reaches them. The
// zero value never expires.
type Deadline struct {
	mu      sync.Mutex
	at      time.Time
	expired chan struct{}
	timer   *time.Timer
}

// Expired returns the channel to wait on.
func (d *Deadline) Expired() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.expired == nil {
		d.expired = make(chan struct{})
	}
	return d.expired
}

// Time returns what was last set.
func (d *Deadline) Time() time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.at
}

// Set moves the deadline. The zero time is none.
func (d *Deadline) Set(t time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.at = t; d.timer != nil {
		d.timer.Stop()
		d.timer = nil
	}
	if IsClosed(d.expired) {
		d.expired = nil
	}
	if t.IsZero() {
		return
	}
	if d.expired == nil {
		d.expired = make(chan struct{})
	}
	wait := time.Until(t)
	if wait <= 0 {
		close(d.expired)
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(wait, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.timer == timer {
			close(d.expired)
		}
	})
	d.timer = timer
}

// IsClosed reports, without waiting, whether c is closed.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
