package agents

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kegress/kegress/internal/tunnel/server"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

const (
	// wideProbes miss one replica or agent of three once in 17,000 surveys.
	wideProbes = 24
	// surveyRate bounds the wide surveys of a second, and maxProbes the probes under way, for all destinations.
	surveyRate = 4
	maxProbes  = 512
	// surveyLimit is how long all agents may be silent before they count as frozen.
	surveyLimit = server.AgentTimeout - quietAfter
	// A probe is late after twice as long as the last one took, and lateMargin more.
	lateMargin = 300 * time.Millisecond
)

// survey is a series of probes for one destination, shared by all who need it. An old server keeps
// each dial that it gave to a lost agent, so a probe is sent only once the last is answered or late.
// A survey ends with an answer. A wide one goes on until it has met an agent that is silent.
// Its fields are under the Fleet's mu.
type survey struct {
	began                         time.Time
	limit                         *time.Timer
	sent, open, late              int
	wide, answered, missing, over bool
}

// ask returns a survey that is under way or began after since, or nil if too many probes have been sent. It runs with mu held.
func (f *Fleet) ask(to *destination, since time.Time, wide bool) *survey {
	s := to.survey
	// While no agent answers, a new one may have come.
	if s == nil || s.began.Before(since) && (s.over || to.verdict != nil && !within(s.began, quietAfter)) || s.over && wide && !s.wide {
		if f.mode == nil || f.probes >= maxProbes || wide && !f.wideSurveys.Allow() {
			return nil
		}
		s = &survey{began: time.Now(), wide: wide}
		s.limit = time.AfterFunc(surveyLimit, func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.conclude(to, s)
		})
		to.survey, f.allowance = s, max(f.allowance-1, 0)
		f.probe(to, s)
	}
	s.wide = s.wide || wide && !s.over && f.wideSurveys.Allow()
	return s
}

// probe, advance and conclude run with mu held.
func (f *Fleet) probe(to *destination, s *survey) {
	f.probes, s.sent, s.open = f.probes+1, s.sent+1, s.open+1
	mode, patience, start, late := f.mode, lateMargin+2*f.roundTrip, time.Now(), 0
	number := s.sent
	var overdue *time.Timer
	overdue = time.AfterFunc(patience, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if late == 0 {
			late, f.late, s.late = 1, f.late+1, s.late+1
		}
		// Until the allowance has let the next one go.
		if f.advance(to, s, wire.ErrAgentSilent); late > 0 && number == s.sent && !s.over {
			overdue.Reset(step)
		}
	})
	go func() {
		err := mode.Probe(f.life, to.host) // on a full link a late one is answered after all
		f.mu.Lock()
		defer f.mu.Unlock()
		overdue.Stop()
		late, f.late, s.late = -1, f.late-late, s.late-late
		switch f.probes, s.open = f.probes-1, s.open-1; {
		case err == nil:
			s.answered, f.roundTrip, f.renewed = true, time.Since(start), time.Now()
			f.noteAnswerLocked(to, 0)
		case errors.Is(err, wire.ErrNoAgent):
			s.missing, to.missing = true, time.Now()
			to.announce()
		case errors.Is(err, wire.ErrAgentSilent):
			f.lost = time.Now()
		}
		f.advance(to, s, err)
	}()
}

// advance sends the probes that one's outcome calls for, or ends the survey.
func (f *Fleet) advance(to *destination, s *survey, outcome error) {
	more := 0
	switch {
	case s.over || f.mode == nil:
	case s.answered:
		if s.wide && s.late == 0 && s.open == 0 {
			more = 1
		}
	case errors.Is(outcome, wire.ErrNoAgent): // that leaves nothing in the server
		more = 2
	case errors.Is(outcome, wire.ErrAgentSilent) && f.spend(to, s.began), errors.Is(outcome, wire.ErrUnreachable) && s.sent < staleAttempts:
		more = 1
	}
	for range min(more, wideProbes-s.sent, maxProbes-f.probes) {
		f.probe(to, s)
	}
	if s.open == 0 || s.answered && s.open == s.late {
		f.conclude(to, s)
	}
}

func (f *Fleet) conclude(to *destination, s *survey) {
	if s.over {
		return
	}
	defer to.announce()
	s.over = true
	s.limit.Stop()
	switch {
	case !to.answered.Before(s.began):
		if s.missing {
			f.mixed = time.Now()
		}
		return
	case f.life.Err() != nil:
		return
	case s.open > 0:
		to.verdict = fmt.Errorf("%w after %s", wire.ErrAgentSilent, server.AgentTimeout)
	case s.missing:
		to.verdict = wire.ErrNoAgent
	default:
		return // no server was reached
	}
	f.failed, to.judged = time.Now(), time.Now()
}

// await surveys a destination until known, which runs with mu held, says so. It reports whether it did.
func (f *Fleet) await(ctx context.Context, to *destination, since time.Time, wide bool, known func() bool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if known() {
		return true
	}
	for s := f.ask(to, since, wide); s != nil && !s.over && !known() && ctx.Err() == nil; {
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
