package fleet

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/kegress/kegress/tunnel/internal/server"
	"github.com/kegress/kegress/tunnel/internal/wire"
)

const (
	// wideProbes miss one replica or agent of three once in 17,000 surveys.
	wideProbes = 24
	// surveyRate bounds the wide surveys of a second, for all destinations.
	surveyRate = 4
	// maxProbes bounds those under way. Wide surveys may take a quarter, so that each destination gets one.
	maxProbes = 512
	// surveyLimit is how long all agents may be silent before they count as frozen.
	surveyLimit = server.AgentTimeout - quietAfter
	// An agent counts as lost if it is silent for twice as long as others took, and lostMargin more.
	lostMargin = 300 * time.Millisecond
)

// survey is a batch of probes for one destination, shared by all who need it. It starts with
// one, unless it is wide, and is widened if that is not answered. Its fields are under the Fleet's mu.
type survey struct {
	began   time.Time
	widened time.Time // zero while it is narrow
	results chan probeResult
	ctx     context.Context
	open    int
	ended   bool
}

type probeResult struct {
	err  error
	took time.Duration
}

// ask returns a survey that is under way or began after since. That is nil, or not as
// wide as was asked, if too many probes have been sent. It runs with mu held.
func (f *Fleet) ask(to *destination, since time.Time, wide bool) *survey {
	s := to.survey
	if s == nil || s.ended && (s.began.Before(since) || wide && s.widened.IsZero()) {
		ctx, cancel := context.WithTimeout(f.life, surveyLimit)
		s = &survey{began: time.Now(), ctx: ctx, results: make(chan probeResult)}
		if wide {
			f.widen(to, s)
		} else {
			f.probe(to, s)
		}
		if s.open == 0 {
			cancel()
			return nil
		}
		to.survey = s
		go func() {
			defer cancel()
			f.conduct(to, s)
		}()
	} else if wide && !s.ended {
		f.widen(to, s)
	}
	return s
}

// widen and probe run with mu held.
func (f *Fleet) widen(to *destination, s *survey) {
	if s.widened.IsZero() && f.probes < maxProbes/4 && f.wideSurveys.Allow() {
		s.widened = time.Now()
		for range wideProbes - s.open {
			f.probe(to, s)
		}
	}
}

func (f *Fleet) probe(to *destination, s *survey) {
	mode := f.mode
	if mode == nil || f.probes >= maxProbes {
		return
	}
	f.probes++
	s.open++
	go func() {
		start := time.Now()
		err := mode.Probe(s.ctx, to.host)
		f.mu.Lock()
		f.probes--
		f.mu.Unlock()
		if s.ctx.Err() == nil {
			select {
			case s.results <- probeResult{err, time.Since(start)}:
			case <-s.ctx.Done():
			}
		}
	}()
}

// conduct collects a survey's answers until the rest are overdue.
func (f *Fleet) conduct(to *destination, s *survey) {
	more := time.NewTimer(minPatience)
	defer more.Stop()
	var overdue <-chan time.Time
	var answered, missing bool
	var slowest time.Duration
	for over := false; !over; {
		select {
		case r := <-s.results:
			if r.err == nil {
				f.noteAnswer(to, 0)
			}
			f.mu.Lock()
			switch s.open--; {
			case r.err == nil:
				answered, slowest, f.roundTrip = true, max(slowest, r.took), r.took
				overdue = time.After(lostMargin + 2*slowest)
			case errors.Is(r.err, wire.ErrNoAgent):
				missing, to.missing = true, time.Now()
				to.announce()
				f.widen(to, s)
			}
			over = s.open == 0
		case <-more.C:
			if f.mu.Lock(); !answered {
				f.widen(to, s)
				f.probe(to, s) // an agent may have come since
				more.Reset(time.Second)
			}
		case <-overdue:
			f.mu.Lock()
			if wait := lostMargin + 2*slowest - time.Since(s.widened); wait > 0 {
				overdue = time.After(wait)
			} else {
				over, f.lost = true, time.Now()
			}
		case <-s.ctx.Done():
			f.mu.Lock()
			over = true
		}
		if over {
			f.conclude(to, s, missing)
		}
		f.mu.Unlock()
	}
}

// conclude runs with mu held.
func (f *Fleet) conclude(to *destination, s *survey, missing bool) {
	defer to.announce()
	s.ended = true
	now := time.Now()
	switch {
	case !to.answered.Before(s.began):
		if missing {
			f.mixed = now
		}
		return
	case f.life.Err() != nil:
		return
	case s.open > 0:
		to.verdict = fmt.Errorf("%w after %s", wire.ErrAgentSilent, server.AgentTimeout)
	case missing:
		to.verdict = wire.ErrNoAgent
	default:
		return // no server was reached
	}
	if f.failed, to.judged = now, now; to.doomed == nil {
		to.doomed = rate.NewLimiter(doomedRate, doomedRate)
	}
}

// await surveys a destination until known, which runs with mu held, says so. It reports whether it did.
func (f *Fleet) await(ctx context.Context, to *destination, since time.Time, wide bool, known func() bool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if known() {
		return true
	}
	for s := f.ask(to, since, wide); s != nil && !s.ended && !known() && ctx.Err() == nil; {
		if to.changed == nil {
			to.changed = make(chan struct{})
		}
		changed := to.changed
		f.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		f.mu.Lock()
	}
	return known()
}

// awaitAnswer reports whether an agent has answered for a destination since then. If a survey has found that none does, it says why.
func (f *Fleet) awaitAnswer(ctx context.Context, to *destination, since time.Time) (answered bool, verdict error) {
	answered = f.await(ctx, to, since, false, func() bool {
		if verdict = nil; !to.judged.Before(since) {
			verdict = to.verdict
		}
		return !to.answered.Before(since)
	})
	return answered, verdict
}
