package gateway

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/mux"
)

const (
	// One session takes all new streams. The others are those that it stands in for.
	maxSessions = 4
	// Each attempt in vain is a line in the server's log. With its jitter, this takes a gateway within 5 s.
	retryEvery = 3500 * time.Millisecond
	// firstWait is how long a stream waits for a session, unless the last attempts failed.
	// Once there has been one, it waits for so many of its round trips more.
	firstWait  = time.Second
	startTrips = 12
	// lastWait is how long it waits if no agent serves it either. That is time to get past a frozen gateway.
	lastWait = 3 * time.Second
	// closeTimeout is how long Close waits for the last bytes of closed streams.
	closeTimeout = 2 * time.Second
)

// Observer follows a pool. Its methods must not wait.
type Observer interface {
	// Changed is told when new streams begin to use a gateway, and with an error when they cease to.
	Changed(gateway string, err error)
	// Recovered is told when a session gets through again, and Lost when one ends and cuts streams.
	Recovered(gateway string, pause mux.Pause)
	Lost(gateway string, err error)
}

// Pool keeps sessions with gateways. It starts nothing until it is used,
// and holds nothing once it has been idle for IdleTimeout, but for [Pool.KeepOpen]. Set the fields first.
type Pool struct {
	Finder      *Finder
	IdleTimeout time.Duration
	Observer    Observer

	mu       sync.Mutex
	sessions []*session // those that take new streams, oldest first
	retired  map[*session]struct{}
	lastUse  time.Time
	// stop is set while sessions are being tried for, and attempting during each round of that.
	stop       context.CancelFunc
	attempting bool
	// changed is closed and dropped when a stream that waits should look again.
	changed chan struct{}
	// using is the gateway last reported, and down is set if it was reported that there is none.
	using              string
	down, closed, keep bool
	vague              bool // that report knew only of silence
	// roundTrip is that of the last session.
	roundTrip time.Duration
}

type session struct {
	*mux.Session
	name      string
	busyUntil time.Time // under the pool's mu
}

func (s *session) String() string { return s.name }

// acquire returns a session for a new stream, or nil.
func (p *Pool) acquire(ctx context.Context) *session {
	s, changed := p.pick(false)
	if changed == nil {
		return s
	}
	p.mu.Lock()
	patience := time.After(firstWait + startTrips*p.roundTrip)
	p.mu.Unlock()
	for ; changed != nil; s, changed = p.pick(false) {
		select {
		case <-changed:
		case <-patience:
			p.report("", mux.ErrSilent)
			return nil
		case <-ctx.Done():
			return nil
		}
	}
	return s
}

// awaitAttempts is for a stream that has no other way. It returns the session that those under way have found, or nil.
func (p *Pool) awaitAttempts(ctx context.Context, until time.Time) *session {
	ctx, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	s, changed := p.pick(true)
	for ; changed != nil; s, changed = p.pick(true) {
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
	return s
}

// pick returns a session, or else a change that is worth waiting for, if any.
func (p *Pool) pick(patient bool) (*session, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastUse = time.Now()
	if s := p.usable(); s != nil || p.closed {
		return s, nil
	}
	if p.stop == nil {
		var ctx context.Context
		ctx, p.stop = context.WithCancel(context.Background())
		p.attempting = true
		go p.connect(ctx)
	}
	if p.down && (!patient || !p.attempting) {
		return nil, nil
	}
	if p.changed == nil {
		p.changed = make(chan struct{})
	}
	return nil, p.changed
}

// usable, notify and stopConnecting run with mu held.
func (p *Pool) usable() *session {
	for _, s := range p.sessions {
		if s.Usable() && !p.lastUse.Before(s.busyUntil) {
			return s
		}
	}
	return nil
}

func (p *Pool) notify() {
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

func (p *Pool) stopConnecting() {
	if p.stop != nil {
		p.stop()
		p.stop = nil
	}
	p.notify()
}

// connect tries for a session until there is one, or the pool has fallen idle.
func (p *Pool) connect(ctx context.Context) {
	for ctx.Err() == nil {
		p.mu.Lock()
		idle := p.IdleTimeout
		p.attempting = true
		if p.keep {
			idle = 0
		}
		p.mu.Unlock()
		s, err := p.Finder.connect(ctx, idle, p.recovered)
		p.connected(ctx, s, err)
		select {
		case <-time.After(mux.Jitter(retryEvery)):
		case <-ctx.Done():
		}
	}
}

// KeepOpen is for a program that has one Pool for its whole life. Its first stream finds a session, and so does each after a rest.
func (p *Pool) KeepOpen() {
	p.mu.Lock()
	p.keep = true
	p.mu.Unlock()
	p.pick(false)
}

// connected takes the outcome of one round of attempts.
func (p *Pool) connected(ctx context.Context, s *session, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if ctx.Err() != nil {
		if s != nil {
			s.Close()
		}
		return
	}
	p.attempting = false
	p.notify()
	switch {
	case s != nil:
		p.roundTrip = s.RoundTrip()
		p.reportLocked(p.adopt(s).name, nil)
	case p.usable() != nil:
	default:
		p.reportLocked("", err)
		if time.Since(p.lastUse) < p.IdleTimeout {
			return
		}
		p.down = false // the next stream may as well wait again
	}
	p.stopConnecting()
}

// adopt keeps s, unless there is a session with the same gateway that works.
func (p *Pool) adopt(s *session) *session {
	for _, old := range p.sessions {
		if old.name == s.name && old.Usable() {
			s.Close()
			old.busyUntil = time.Time{} // or it would have taken no session
			return old
		}
	}
	p.sessions = append(p.sessions, s)
	if len(p.sessions) > maxSessions {
		p.retireLocked(p.sessions[0])
	}
	go p.await(s)
	return s
}

func (p *Pool) await(s *session) {
	<-s.Done()
	if err := s.Err(); err != nil {
		p.Observer.Lost(s.name, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.retireLocked(s)
	delete(p.retired, s)
}

func (p *Pool) recovered(gateway string, pause mux.Pause) {
	p.Observer.Recovered(gateway, pause)
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.usable(); s != nil {
		p.reportLocked(s.name, nil)
		p.stopConnecting()
	}
}

func (p *Pool) report(gateway string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reportLocked(gateway, err)
}

func (p *Pool) reportLocked(gateway string, err error) {
	if vague := errors.Is(err, mux.ErrSilent); p.using != gateway || p.down != (err != nil) || p.vague && !vague {
		p.using, p.down, p.vague = gateway, err != nil, vague
		p.Observer.Changed(gateway, err)
		p.notify()
	}
}

// spare gives s no streams for a while.
func (p *Pool) spare(s *session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.busyUntil = time.Now().Add(retryEvery)
}

// retire gives s no more streams, and closes it after its last.
func (p *Pool) retire(s *session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.retireLocked(s)
}

func (p *Pool) retireLocked(s *session) {
	if i := slices.Index(p.sessions, s); i >= 0 {
		p.sessions = slices.Delete(p.sessions, i, i+1)
		if p.retired == nil {
			p.retired = map[*session]struct{}{}
		}
		p.retired[s] = struct{}{}
		s.Close()
	}
}

// Renew gives the present sessions no more streams, as after a change of identity.
func (p *Pool) Renew() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.retireAll()
}

func (p *Pool) retireAll() {
	p.down = false
	p.stopConnecting()
	for len(p.sessions) > 0 {
		p.retireLocked(p.sessions[0])
	}
}

// Close starts no more sessions. Open streams live on; a session without any has ended when it returns.
func (p *Pool) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	var wg sync.WaitGroup
	defer wg.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.retireAll()
	for s := range p.retired {
		if !s.InUse() {
			wg.Go(func() { s.Shutdown(ctx) })
		}
	}
}
