package tunnel

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Replicas behind one address are hit at random, and any may lack an agent.
// These are the attempts that a dial makes to find one that has.
const (
	firstAttempts = 5
	// mixedAttempts applies once a dial has met both kinds, for mixedFor.
	mixedAttempts = 12
	mixedFor      = 10 * time.Minute
	// Once a dial has found none, fewer show that nothing has changed. All dials
	// then share downRate attempts a second, and the others fail at once.
	downAttempts = 2
	downRate     = 8
)

// replicas decides how hard a dial looks for an agent.
type replicas struct {
	mu    sync.Mutex
	down  *rate.Limiter // nil while an agent is thought to exist
	mixed time.Time
}

// allow reports whether a dial that has met so many replicas without an agent may try another.
func (r *replicas) allow(missed int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down != nil {
		return missed < downAttempts && r.down.Allow()
	}
	if missed < firstAttempts || missed < mixedAttempts && !r.mixed.IsZero() && time.Since(r.mixed) < mixedFor {
		return true
	}
	r.down = rate.NewLimiter(downRate, downRate)
	return false
}

// found notes that an agent answered a dial after so many misses.
func (r *replicas) found(missed int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down = nil; missed > 0 {
		r.mixed = time.Now()
	}
}
