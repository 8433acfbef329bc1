package mux

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
)

const (
	// An attempt to resume that takes longer than raceAfter is joined by another.
	raceAfter = 400 * time.Millisecond
	// Attempts that fail are from minGap to maxGap apart.
	minGap = 20 * time.Millisecond
	maxGap = time.Second
)

// resume seeks a new transport until ctx ends, which it does once any transport works.
// Attempts that fail follow each other ever less closely, and not in step with other
// sidecars'. One that is slow is not waited for.
func (s *Session) resume(ctx context.Context, stalled, attached time.Time) {
	gap := func() time.Duration { return Jitter(min(max(time.Since(stalled)/2, minGap), maxGap)) }
	select {
	case <-time.After(time.Until(attached.Add(minGap + gap()))):
	case <-ctx.Done():
		return
	}
	next := time.Now().Add(max(raceAfter, gap()))
	var goneSince time.Time
	_, _ = dial.Hedge[struct{}]{
		Try: func(ctx context.Context, _ int) (struct{}, error) { return struct{}{}, s.tryTransport(ctx) },
		Due: func(dial.Progress) time.Duration {
			wait := time.Until(next)
			if wait <= 0 {
				next = time.Now().Add(max(raceAfter, gap()))
			}
			return wait
		},
		Failed: func(_ int, err error) bool {
			pause := gap()
			if errors.Is(err, errElsewhere) { // the way is sound, and the server may pick the right node next
				pause = minGap
			}
			next = time.Now().Add(min(pause, time.Until(next)))
			if !errors.Is(err, ErrGone) {
				goneSince = time.Time{}
			} else if goneSince.IsZero() {
				goneSince = time.Now()
			}
			s.attemptFailed(ctx, err, !goneSince.IsZero() && time.Since(goneSince) >= s.client.GoneAfter)
			return false
		},
	}.Run(ctx)
}

func (s *Session) attemptFailed(ctx context.Context, err error, final bool) {
	s.mu.Lock()
	defer s.unlock()
	switch {
	case ctx.Err() != nil:
	case final:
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
