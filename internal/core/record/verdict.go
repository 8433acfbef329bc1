package record

import (
	"time"

	"github.com/kegress/kegress/internal/core/fault"
)

// realWait is longer than a health check stays, and shorter than any client waits for a login.
const realWait = 2 * time.Second

// silence follows a stream until it is first answered.
type silence struct {
	answered  bool
	lastSpoke time.Time
	longest   time.Duration
}

func (s *silence) spoke() {
	if !s.answered {
		s.longest = s.waited()
		s.lastSpoke = time.Now()
	}
}

// waited is the longest that the client has waited after speaking. That need not be its last wait, since it may say goodbye.
func (s *silence) waited() time.Duration {
	if s.answered || s.lastSpoke.IsZero() {
		return 0
	}
	return max(s.longest, time.Since(s.lastSpoke))
}

// judge returns the failure to record for a stream that has ended with failure, which may be nil. It runs with mu held.
func (r *Record) judge(failure *fault.Error) *fault.Error {
	leftByClient := failure == nil || failure.Hop == fault.Client && failure.Cause == fault.Canceled
	waited := r.silence.waited()
	switch {
	case leftByClient && waited >= realWait:
		hop := fault.Target
		if r.gateway != nil && r.gateway.Paused() != nil {
			hop = fault.Gateway
		}
		return fault.Newf(hop, fault.Timeout, "nothing came back, though the client had spoken and waited for %s", waited.Round(100*time.Millisecond))
	case failure == nil && r.far != nil:
		return fault.Newf(fault.Client, fault.Canceled, "it was closed before its dial was known to have succeeded")
	}
	return failure
}
