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
	// wideProbes miss one server or agent of three once in 17,000 surveys.
	wideProbes = 24
	// surveyRate bounds the wide surveys of a second, and maxProbes the probes under way, for all hosts.
	surveyRate = 4
	maxProbes  = 512
	// surveyLimit is how long all agents may be silent before they count as frozen.
	surveyLimit = server.AgentTimeout - quietAfter
	// A probe is late after twice the link's round trip, and lateMargin more.
	lateMargin = 300 * time.Millisecond
)

// survey is a series of probes for one host, shared by all who need it. An old server keeps each dial
// that it gave to a lost agent, so a probe is sent only once the last is answered or late.
// A survey ends with an answer. A wide one goes on until it has met an agent that is silent.
// Its fields are under the Agents' mu.
type survey struct {
	host                          *host
	began                         time.Time
	limit                         *time.Timer
	sent, open, late              int
	wide, answered, missing, over bool
}

// ask returns a survey that is under way or began after since, or nil if too many probes have been sent.
func (a *Agents) ask(h *host, since time.Time, wide bool) *survey {
	if s := h.survey; s != nil && a.serves(s, since, wide) {
		s.wide = s.wide || wide && !s.over && a.wideSurveys.Allow()
		return s
	}
	if a.mode == nil || a.probes >= maxProbes || wide && !a.wideSurveys.Allow() {
		return nil
	}
	s := &survey{host: h, began: time.Now(), wide: wide}
	s.limit = time.AfterFunc(surveyLimit, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.conclude(s)
	})
	h.survey = s
	a.allowance = max(a.allowance-1, 0)
	a.sendProbe(s)
	return s
}

func (a *Agents) serves(s *survey, since time.Time, wide bool) bool {
	older := s.began.Before(since)
	if s.over {
		return !older && (s.wide || !wide)
	}
	// While no agent answers, a new one may have come.
	return !older || a.verdict(s.host) == nil || within(s.began, quietAfter)
}

// probe is one that is under way. Its fields are under the Agents' mu.
type probe struct {
	survey      *survey
	number      int
	overdue     *time.Timer
	late, ended bool
}

func (a *Agents) sendProbe(s *survey) {
	a.probes++
	s.sent++
	s.open++
	p := &probe{survey: s, number: s.sent}
	p.overdue = time.AfterFunc(lateMargin+2*a.link.RoundTrip(), func() { a.probeIsLate(p) })
	mode := a.mode
	go func() {
		start := time.Now()
		err := mode.Probe(a.life, s.host.name) // on a full link a late one is answered after all
		a.probeEnded(p, time.Since(start), err)
	}()
}

func (a *Agents) probeIsLate(p *probe) {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := p.survey
	if p.ended {
		return
	}
	if !p.late {
		p.late = true
		a.late++
		s.late++
	}
	a.advance(s, wire.ErrAgentSilent)
	// Until the allowance has let the next one go.
	if p.number == s.sent && !s.over {
		p.overdue.Reset(promptly / 2)
	}
}

func (a *Agents) probeEnded(p *probe, took time.Duration, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := p.survey
	p.overdue.Stop()
	p.ended = true
	a.probes--
	s.open--
	if p.late {
		a.late--
		s.late--
	}
	switch {
	case err == nil:
		s.answered = true
		a.renewed = time.Now()
		a.link.Measure(took)
		a.noteAnswer(s.host, 0)
	case errors.Is(err, wire.ErrNoAgent):
		s.missing = true
		a.history.Fail(s.host.servedByAll(), err, took)
		s.host.announce()
	case errors.Is(err, wire.ErrAgentSilent):
		a.aSilentProbe = time.Now()
	}
	a.advance(s, err)
}

// advance sends the probes that one's outcome calls for, or ends the survey.
func (a *Agents) advance(s *survey, outcome error) {
	more := 0
	switch {
	case s.over || a.mode == nil:
	case s.answered:
		if s.wide && s.late == 0 && s.open == 0 {
			more = 1
		}
	case errors.Is(outcome, wire.ErrNoAgent): // that leaves nothing in the server
		more = 2
	case errors.Is(outcome, wire.ErrAgentSilent) && a.spend(s.host, s.began):
		more = 1
	case errors.Is(outcome, wire.ErrUnreachable) && s.sent < staleTries:
		more = 1
	}
	for range min(more, wideProbes-s.sent, maxProbes-a.probes) {
		a.sendProbe(s)
	}
	if s.open == 0 || s.answered && s.open == s.late {
		a.conclude(s)
	}
}

func (a *Agents) conclude(s *survey) {
	if s.over {
		return
	}
	defer s.host.announce()
	s.over = true
	s.limit.Stop()
	var verdict error
	switch answered := a.history.Of(s.host.served()).Succeeded; {
	case !answered.Before(s.began):
		if s.missing {
			a.aMixedFleet = time.Now()
		}
	case a.life.Err() != nil:
	case s.open > 0:
		verdict = fmt.Errorf("%w after %s", wire.ErrAgentSilent, server.AgentTimeout)
	case s.missing:
		verdict = wire.ErrNoAgent
	}
	if verdict != nil {
		a.aHostUnserved = time.Now()
		a.history.Fail(s.host.served(), verdict, time.Since(s.began))
	}
}

// await takes mu, and surveys a host until known says so. It reports whether it did.
func (a *Agents) await(ctx context.Context, h *host, since time.Time, wide bool, known func() bool) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if known() || ctx.Err() != nil {
		return known()
	}
	s := a.ask(h, since, wide)
	for s != nil && !s.over && !known() && ctx.Err() == nil {
		if h.changed == nil {
			h.changed = make(chan struct{})
		}
		changed := h.changed
		a.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		a.mu.Lock()
		// An older survey that has had its answer may have had only a probe or two left, which show nothing.
		if s.over && s.answered && s.began.Before(since) && !known() {
			s = a.ask(h, since, wide)
		}
	}
	return known()
}

// awaitAnswer takes mu, and reports whether an agent has answered for a host since then.
// If a survey has found that none does, it says why.
func (a *Agents) awaitAnswer(ctx context.Context, h *host, since time.Time) (answered bool, verdict error) {
	answered = a.await(ctx, h, since, false, func() bool {
		return !a.history.Of(h.served()).Succeeded.Before(since)
	})
	if last := a.history.Of(h.served()); !last.Failed.Before(since) {
		verdict = last.Err
	}
	return answered, verdict
}
