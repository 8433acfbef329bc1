package mux

import (
	"context"
	"maps"
	"sync/atomic"
	"time"
)

const (
	// heartbeat is how often a sidecar with streams asks for an answer. A gateway with streams does so each restingBeat, and any other end each idleBeat.
	heartbeat   = 400 * time.Millisecond
	restingBeat = time.Second
	idleBeat    = 10 * time.Second
	// loginPatience is for [Stream.Hurry]. It is three times as long after a transport has broken, since that is usually replaced.
	loginPatience = 5 * time.Second
	// slowAnswer is how soon it asks after a new stream, to tell a slow target from a hung gateway.
	slowAnswer = 100 * time.Millisecond
	// A transport is overdue after minPatience, or four round trips, without progress.
	minPatience = 500 * time.Millisecond
	// MaxPause is how long streams wait for a transport that works.
	MaxPause = time.Minute
	// The gateway waits longer, so that a sidecar which comes in time is never turned away.
	gatewayGrace = 5 * time.Second
)

// health is whether a session gets through.
type health struct {
	timer             *time.Timer
	tickAt, lastHeard time.Time
	// stalled is since when nothing has got through, and cause is why. Both are zero while all is well.
	stalled time.Time
	cause   error
	// stalledOn is the number of the transport that it began on.
	stalledOn uint64
	// trouble is set once new streams should not wait for the session.
	trouble error
	// stopResuming is set while a new transport is sought.
	stopResuming context.CancelFunc
	// unanswered counts this pause's attempts that have not been refused, and so may wait in a server.
	unanswered  int
	resumptions atomic.Int64
}

func (s *Session) patience() time.Duration {
	if s.transport == nil {
		return max(minPatience, 4*s.roundTrip)
	}
	return max(minPatience, 4*s.transport.flight.latest)
}

func (s *Session) tickWithin(d time.Duration) {
	at := time.Now().Add(d)
	switch {
	case s.timer == nil:
		s.timer = time.AfterFunc(d, s.tick)
	case s.tickAt.IsZero() || at.Before(s.tickAt):
		s.timer.Reset(d)
	default:
		return
	}
	s.tickAt = at
}

func (s *Session) stopWatching() {
	if s.timer != nil {
		s.timer.Stop()
	}
	s.callOffResuming()
}

func (s *Session) callOffResuming() {
	if s.stopResuming != nil {
		s.stopResuming()
		s.stopResuming = nil
	}
}

func (s *Session) tick() {
	s.mu.Lock()
	defer s.unlock()
	if s.err != nil {
		return
	}
	now := time.Now()
	next := s.beat()
	if c := s.transport; c != nil {
		next = min(next, s.checkTransport(c, now))
	}
	if !s.stalled.IsZero() && s.err == nil {
		next = min(next, s.checkPause(now.Sub(s.stalled)))
	}
	s.trimWindows(now)
	s.tickAt = time.Time{}
	if s.err == nil {
		s.tickWithin(next)
	}
}

// beat is how often this end asks for an answer.
func (s *Session) beat() time.Duration {
	switch {
	case s.client != nil && len(s.streams) > 0:
		return heartbeat
	case s.idle() && !s.closing:
		return idleBeat
	}
	return restingBeat
}

// checkTransport and checkPause return when they are due again.
func (s *Session) checkTransport(c *transport, now time.Time) time.Duration {
	if c.waiting.IsZero() {
		c.ask(now)
	}
	left := s.patience() - now.Sub(c.waiting)
	if left <= 0 {
		s.stall(c.waiting, ErrSilent)
	}
	if left <= 0 || s.client == nil || s.beat() == idleBeat {
		return idleBeat
	}
	return left
}

func (s *Session) checkPause(paused time.Duration) time.Duration {
	maxPause := MaxPause
	if s.server != nil {
		maxPause += gatewayGrace
	}
	switch {
	case paused >= maxPause:
		s.end(ErrSilent)
	case paused < s.patience():
		return s.patience() - paused
	default:
		s.giveUpOnNew(ErrSilent)
	}
	if paused >= 3*loginPatience || paused >= loginPatience && s.transport != nil {
		s.giveUpOnLogins()
	}
	return maxPause - paused
}

// stall notes that the transport is gone or overdue. An overdue one is kept until another is found.
func (s *Session) stall(since time.Time, cause error) {
	switch {
	case s.transport == nil && s.leaving, s.client != nil && s.leaving:
		s.end(errClosed)
		return
	case s.transport == nil && s.idle():
		s.end(cause)
		return
	case s.stalled.IsZero():
		s.stalled, s.cause, s.stalledOn = since, cause, s.transports
		s.tickWithin(s.patience())
	}
	if s.client != nil && s.stopResuming == nil {
		var ctx context.Context
		ctx, s.stopResuming = context.WithCancel(context.Background())
		r := &resumption{session: s, stalled: s.stalled, next: s.attached}
		go r.run(ctx)
	}
}

// giveUpOnNew fails the streams that wait for the gateway's answer, so that they can go another way.
func (s *Session) giveUpOnNew(err error) {
	if s.trouble == nil {
		s.trouble = err
		for st := range maps.Values(s.streams) {
			st.reader.wake.Broadcast()
		}
	}
}

// giveUpOnLogins fails the streams that wait for a first answer, unless the target had already been slow to give it.
func (s *Session) giveUpOnLogins() {
	for _, st := range s.streams {
		if st.askedAt > 0 && s.stalled.Sub(s.began)-st.askedAt < loginPatience {
			s.send(st, kindCut, nil)
			st.finish(lost(ErrSilent))
		}
	}
}

// heard notes progress on the transport.
func (s *Session) heard(now time.Time) {
	s.lastHeard = now
	if base := s.transport.flight.base; base > 0 {
		s.roundTrip = base
	}
	if s.stalled.IsZero() {
		return
	}
	pause := Pause{Length: now.Sub(s.stalled), Cause: s.cause, Resumed: s.transports > s.stalledOn}
	s.callOffResuming()
	s.stalled, s.cause, s.trouble = time.Time{}, nil, nil
	s.unanswered = 0
	if pause.Resumed {
		s.resumptions.Add(1)
	}
	if s.client != nil && s.client.Recovered != nil {
		s.news = append(s.news, func() { s.client.Recovered(s, pause) })
	}
}

// Pause is a time in which a session got nothing through.
type Pause struct {
	Length time.Duration
	Cause  error
	// Resumed is set if a new transport ended it, and not the old one's waking.
	Resumed bool
}

// Resumptions counts the pauses that a new transport has ended.
func (s *Session) Resumptions() int { return int(s.resumptions.Load()) }

// HeardSince reports whether the peer has shown since then that it gets what is sent.
func (s *Session) HeardSince(t time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stalled.IsZero() && !s.lastHeard.Before(t)
}

// Paused returns why nothing gets through, or nil. It is [ErrSilent] if the transport was open when that began.
// A session that has ended in a pause stays so.
func (s *Session) Paused() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cause
}
