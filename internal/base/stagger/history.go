package stagger

import (
	"sync"
	"time"
)

const (
	// remembered is how long a success says something about the next attempt.
	remembered = 5 * time.Second
	maxDelay   = 4 * time.Second
)

// History is how long attempts have lately taken. While all are slow it is their link that is
// full, and more of them would make it slower still. The zero value is ready, and a nil one knows nothing.
type History struct {
	mu   sync.Mutex
	took [2]time.Duration
	at   time.Time
}

// Note records the success of an attempt that began at start.
func (h *History) Note(start time.Time) {
	if h != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.took, h.at = [2]time.Duration{time.Since(start), h.took[0]}, time.Now()
	}
}

// Delay returns one for [First], which is at least so long.
func (h *History) Delay(least time.Duration) time.Duration {
	if h == nil {
		return least
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.at) > remembered {
		return least
	}
	return max(least, min(3*min(h.took[0], h.took[1]), maxDelay))
}
