package gateway

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/trace"
)

// Each attempt in vain is a line in the server's log. With its jitter, retryEvery takes a gateway
// within 5 s while streams ask for one. Without streams the pause grows to maxRetry.
const (
	retryEvery = 3500 * time.Millisecond
	maxRetry   = time.Minute
)

// search is the attempts at a session, while there is none that takes streams.
type search struct {
	stop context.CancelFunc
	// wanted has an element if a stream has asked since the last round, and urgent if one waits for the next.
	wanted, urgent chan struct{}
	// attempting is set during each round, and rounds counts those that have ended. They are under the pool's mu.
	attempting bool
	rounds     int
}

// startSearch and endSearch run with mu held.
func (p *Pool) startSearch() {
	if p.search != nil {
		signal(p.search.wanted)
		return
	}
	if p.life.Err() == nil {
		ctx, stop := context.WithCancel(p.life)
		p.search = &search{stop: stop, wanted: make(chan struct{}, 1), urgent: make(chan struct{}, 1), attempting: true}
		go p.runSearch(ctx, p.search)
	}
}

func (p *Pool) endSearch() {
	if p.search != nil {
		p.search.stop()
		p.search = nil
	}
	p.notify()
}

func (p *Pool) runSearch(ctx context.Context, own *search) {
	for began := time.Now(); ctx.Err() == nil; {
		next := time.Now().Add(mux.Jitter(retryEvery))
		s, err := p.finder.connect(ctx, p.beginRound(own))
		p.endRound(ctx, s, err)
		sleep(ctx, time.Until(next), own.urgent)
		sleep(ctx, mux.Jitter(min(time.Since(began), maxRetry)), own.wanted)
	}
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
}

// beginRound returns the sessions whose gateways are to be passed over. Each of those looks for its own.
func (p *Pool) beginRound(own *search) (hung []*session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	own.attempting = true
	for _, s := range p.sessions {
		if s.isHung() && p.finder.address.Attached {
			hung = append(hung, s)
		}
	}
	return hung
}

func (p *Pool) endRound(ctx context.Context, found *session, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if ctx.Err() != nil {
		if found != nil {
			found.Close()
		}
		return
	}
	p.search.attempting = false
	p.search.rounds++
	p.notify()
	if found != nil {
		p.adopt(found)
	}
	if s := p.pick(nil); s != nil {
		p.report(s.name, nil)
		p.endSearch()
	} else {
		p.report("", cmp.Or(err, mux.ErrSilent))
	}
}

// adopt runs with mu held. It keeps s, unless there is a session with the same gateway that works.
func (p *Pool) adopt(s *session) *session {
	p.roundTrip = s.RoundTrip()
	for _, old := range p.sessions {
		if old.name == s.name && old.Usable() {
			s.Close()
			old.busyUntil = time.Time{} // or it would have taken no session
			return old
		}
	}
	p.sessions = append(p.sessions, s)
	if len(p.sessions) > maxSessions {
		p.remove(p.sessions[0])
	}
	go p.awaitEnd(s)
	return s
}

func (p *Pool) awaitEnd(s *session) {
	<-s.Done()
	if err := s.Err(); err != nil {
		p.observer.Lost(s.name, err)
	}
	if s.isHung() {
		p.finder.avoid(s)
	}
	p.mu.Lock()
	p.remove(s)
	delete(p.retired, s)
	keep := p.keep
	p.mu.Unlock()
	if !keep {
		return
	}
	// Not at once: whatever has ended this session has ended all sidecars', and may end the next.
	sleep(p.life, mux.Jitter(retryEvery), nil)
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.sessions) == 0 && p.search == nil {
		p.startSearch()
	}
}

func (p *Pool) recovered(gateway string, pause mux.Pause) {
	p.observer.Recovered(gateway, pause)
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.pick(nil); s != nil {
		p.report(s.name, nil)
		p.endSearch()
	}
}

// another returns a session with a gateway other than those of some sessions, or nil.
func (p *Pool) another(ctx context.Context, known ...*session) *session {
	for _, s := range p.usableSessions() {
		if !slices.ContainsFunc(known, func(other *session) bool { return other.name == s.name }) {
			return s
		}
	}
	found, err := p.finder.connect(trace.With(ctx, nil), known)
	if err != nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		found.Close()
		return nil
	}
	p.noteUse()
	return p.adopt(found)
}

// all returns a session with each gateway that it can find, up to maxSessions.
func (p *Pool) all(ctx context.Context) (found []*session) {
	s := p.acquire(ctx, nil, time.Now())
	if s == nil {
		s = p.awaitSearch(ctx, time.Now().Add(lastWait))
	}
	for s != nil {
		found = append(found, s)
		if len(found) == maxSessions {
			break
		}
		s = p.another(ctx, found...)
	}
	return found
}
