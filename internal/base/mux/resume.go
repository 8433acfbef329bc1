package mux

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
)

const (
	// Attempts that fail are from minGap to maxGap apart.
	minGap = 20 * time.Millisecond
	maxGap = 3 * time.Second
	// goneAfter is how long Dial must say ErrGone and nothing else to be believed.
	goneAfter = time.Second
	// lastChance is when the last attempt of a pause is made.
	lastChance = MaxPause - 1500*time.Millisecond
)

// silentGaps is how long each attempt that meets only silence is waited for. The first few get past a frozen
// server or agent. The rest are rare, since an old server keeps each dial that it has given to a hung gateway.
var silentGaps = [...]time.Duration{
	350 * time.Millisecond, 350 * time.Millisecond, 350 * time.Millisecond, 2 * time.Second, 6 * time.Second, 15 * time.Second, MaxPause,
}

// resumption is the search for a new transport. It has one attempt under way, or a second beside one that is silent.
type resumption struct {
	session *Session
	stalled time.Time
	// next is when the next attempt is due.
	next      time.Time
	goneSince time.Time
}

// run goes on until ctx ends, which it does once any transport works.
func (r *resumption) run(ctx context.Context) {
	// A transport that broke as it began is not replaced at once.
	select {
	case <-time.After(time.Until(r.next.Add(minGap + r.gap()))):
	case <-ctx.Done():
		return
	}
	r.attemptStarts()
	try := func(ctx context.Context, _ int) (struct{}, error) { return struct{}{}, r.session.tryTransport(ctx) }
	failed := func(_ int, err error) (final bool) {
		r.attemptFailed(ctx, err)
		return false
	}
	_, _ = dial.Hedge[struct{}]{Try: try, Due: r.due, Failed: failed, Pair: true}.Run(ctx)
}

// gap grows with the pause, and keeps sidecars out of step.
func (r *resumption) gap() time.Duration {
	return Jitter(min(max(time.Since(r.stalled)/3, minGap), maxGap))
}

func (r *resumption) due(dial.Progress) time.Duration {
	wait := time.Until(r.next)
	if wait <= 0 {
		r.attemptStarts()
	}
	return wait
}

func (r *resumption) schedule(gap time.Duration) {
	left := lastChance - time.Since(r.stalled)
	if left > 0 {
		gap = min(gap, left)
	}
	r.next = time.Now().Add(gap)
}

func (r *resumption) attemptStarts() {
	s := r.session
	s.mu.Lock()
	defer s.mu.Unlock()
	gap := silentGaps[min(s.unanswered, len(silentGaps)-1)]
	s.unanswered++
	r.schedule(max(gap+rand.N(gap/4), r.gap(), 4*s.roundTrip))
}

func (r *resumption) attemptFailed(ctx context.Context, err error) {
	s := r.session
	s.mu.Lock()
	defer s.unlock()
	if ctx.Err() != nil {
		return
	}
	if !errors.Is(err, ErrSilent) {
		s.unanswered--
		r.schedule(r.gap())
	}
	if errors.Is(err, errElsewhere) { // the way is sound, and the server may pick the right node next
		r.schedule(minGap)
	}
	if !errors.Is(err, ErrGone) {
		r.goneSince = time.Time{}
	} else if r.goneSince.IsZero() {
		r.goneSince = time.Now()
	}
	switch {
	case errors.Is(err, ErrRestarted), !r.goneSince.IsZero() && time.Since(r.goneSince) >= goneAfter:
		s.end(s.whyGone())
	case s.idle():
		s.end(s.cause)
	default:
		s.giveUpOnNew(fmt.Errorf("its transport is lost, and a new one failed: %v", err)) //nolint:errorlint // not the stream's own failure
	}
}

// tryTransport makes one attempt to resume.
func (s *Session) tryTransport(ctx context.Context) error {
	attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	g, err := s.client.greet(attempt, s.id)
	if err != nil && attempt.Err() != nil {
		return ErrSilent
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.unlock()
	switch a := g.answer; {
	case ctx.Err() != nil:
	case a.Status == statusOK && s.key.verify(g.challenge, 0, a.Key):
		s.callOffResuming()
		s.claim(g)
		return nil
	case a.Status == statusUnknown && a.Place == s.place:
		s.end(s.whyGone())
	default:
		err = errElsewhere
	}
	go g.conn.Close()
	return err
}

// whyGone explains a gateway that does not know the session. It gives one up that it has not heard of, as when the sidecar was suspended.
func (s *Session) whyGone() error {
	if time.Since(s.lastHeard) > MaxPause {
		return errExpired
	}
	return ErrGone
}
