package mux

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/trace"
)

const (
	// Attempts that fail are from minGap to maxGap apart.
	minGap   = 20 * time.Millisecond
	maxGap   = 3 * time.Second
	firstGap = 350 * time.Millisecond
	// goneAfter is how long Dial must say ErrGone and nothing else to be believed.
	goneAfter = time.Second
	// lastChance is when the last attempt of a pause is made.
	lastChance = MaxPause - 1500*time.Millisecond
)

// silentGaps is how long each attempt is waited for that has reached a server, and then meets only silence.
// The first few get past a frozen agent. The rest are rare, since an old server keeps each dial that it has given to a hung gateway.
var silentGaps = [...]time.Duration{firstGap, firstGap, firstGap, 2 * time.Second, 6 * time.Second, 15 * time.Second, MaxPause}

// resumption is the search for a new transport. It has one attempt under way, or a second beside one that is silent.
type resumption struct {
	session *Session
	stalled time.Time
	// next is when the next attempt is due. If the latest has reached no server by sooner, it is due then.
	next, sooner time.Time
	latest       atomic.Pointer[trace.Trace]
	goneSince    time.Time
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
	try := func(ctx context.Context, _ int) (struct{}, error) {
		return struct{}{}, r.session.tryTransport(trace.With(ctx, r.latest.Load()))
	}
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
	if time.Now().Before(r.sooner) {
		return time.Until(r.sooner)
	}
	reached := slices.ContainsFunc(r.latest.Load().Steps(), func(step trace.Step) bool { return step.Err == nil })
	if reached && time.Now().Before(r.next) {
		return time.Until(r.next)
	}
	if !reached {
		r.session.mu.Lock()
		r.session.unanswered = max(r.session.unanswered-1, 0)
		r.session.mu.Unlock()
	}
	r.attemptStarts()
	return 0
}

// after returns the end of a gap, or the last chance if that comes first.
func (r *resumption) after(gap time.Duration) time.Time {
	left := lastChance - time.Since(r.stalled)
	if left > 0 {
		gap = min(gap, left)
	}
	return time.Now().Add(gap)
}

func (r *resumption) attemptStarts() {
	s := r.session
	s.mu.Lock()
	defer s.mu.Unlock()
	least := max(firstGap, 4*s.roundTrip, r.gap())
	gap := silentGaps[min(s.unanswered, len(silentGaps)-1)]
	s.unanswered++
	r.latest.Store(new(trace.Trace))
	r.sooner = r.after(least)
	r.next = r.after(max(least, gap+rand.N(gap/4)))
}

// retryIn is for an attempt that has been refused. It has left nothing behind, as if it had reached no server.
func (r *resumption) retryIn(gap time.Duration) {
	r.latest.Store(nil)
	r.sooner = r.after(gap)
}

func (r *resumption) attemptFailed(ctx context.Context, err error) {
	s := r.session
	s.mu.Lock()
	defer s.unlock()
	if ctx.Err() != nil {
		return
	}
	if !errors.Is(err, ErrSilent) {
		r.retryIn(r.gap())
	}
	if errors.Is(err, errElsewhere) { // the way is sound, and the server may pick the right node next
		r.retryIn(minGap)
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
		err = ErrSilent // another attempt has taken its place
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
