package gateway

import (
	"cmp"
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
	// firstWait is how long a stream waits for a session, unless the last attempts failed.
	// Once there has been one, it waits for so many of its round trips more.
	firstWait  = time.Second
	startTrips = 12
	// closeTimeout is how long Close waits for the last bytes of closed streams.
	closeTimeout = 2 * time.Second
)

// Pool keeps sessions with gateways. It starts nothing until it is used, and holds nothing once it has
// been idle for its timeout, but for [Pool.KeepOpen]. search.go has how it comes by them.
type Pool struct {
	finder      *finder
	idleTimeout time.Duration
	observer    Observer
	life        context.Context // ends with Close
	stop        context.CancelFunc

	mu       sync.Mutex
	sessions []*session // those that take new streams, oldest first
	retired  map[*session]struct{}
	lastUse  time.Time
	idle     *time.Timer // nil while nothing is held
	keep     bool
	wait     time.Duration // in firstWait's place, unless it is zero
	search   *search       // nil unless there is one
	// changed is closed and dropped when a stream that waits should look again.
	changed chan struct{}
	// using is the gateway last reported, and down is set if it was reported that there is none.
	using string
	down  bool
	vague bool // that report knew only of silence
	// lost is when new streams last ceased to use a gateway.
	lost time.Time
	// roundTrip is that of the last session.
	roundTrip time.Duration
}

func newPool(f *finder, idleTimeout time.Duration, observer Observer) *Pool {
	p := &Pool{finder: f, idleTimeout: idleTimeout, observer: observer, retired: map[*session]struct{}{}}
	p.life, p.stop = context.WithCancel(context.Background())
	f.recovered = p.recovered
	return p
}

// KeepOpen is for a program that has one Pool for its whole life. Its first stream finds a session, and so does each after a rest.
func (p *Pool) KeepOpen() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keep = true
	p.startSearch()
}

// acquire returns a session for a dial that began then, or nil. It takes one of those to shun only if there is no other.
func (p *Pool) acquire(ctx context.Context, shun []*session, began time.Time) *session {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.noteUse()
	if s := p.pick(shun); s != nil {
		return s
	}
	p.startSearch()
	mayReturn := p.hopeForReturn()
	patience, cancel := context.WithTimeout(ctx, max(p.wait-time.Since(began), firstWait)+startTrips*p.roundTrip)
	defer cancel()
	s := p.await(patience, func() bool { return !p.down || mayReturn() })
	if s == nil && !p.down && patience.Err() != nil && ctx.Err() == nil {
		p.report("", mux.ErrSilent)
	}
	return s
}

// awaitSearch is for a stream that has no other way. It returns the session that the attempts under way have found, or nil.
func (p *Pool) awaitSearch(ctx context.Context, until time.Time) *session {
	ctx, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.await(ctx, func() bool { return p.search.attempting })
}

// await releases mu while it waits for a session, for as long as there is a search and that is worth it.
func (p *Pool) await(ctx context.Context, worthIt func() bool) *session {
	for {
		s := p.pick(nil)
		if s != nil || p.search == nil || !worthIt() || ctx.Err() != nil {
			return s
		}
		if p.changed == nil {
			p.changed = make(chan struct{})
		}
		changed := p.changed
		signal(p.search.wanted)
		p.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
}

func (p *Pool) usableSessions() []*session {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.noteUse()
	return slices.DeleteFunc(slices.Clone(p.sessions), func(s *session) bool { return !s.takesStreams() })
}

// answered notes that s has served a stream.
func (p *Pool) answered(s *session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.down || p.using != s.name && p.pick(nil) == s {
		p.report(s.name, nil)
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
	p.remove(s)
}

// Renew gives the present sessions no more streams, as after a change of identity.
func (p *Pool) Renew() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.removeAll()
	if p.keep {
		p.startSearch()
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
	p.stop()
	p.removeAll()
	if p.idle != nil {
		p.idle.Stop()
	}
	for s := range p.retired {
		if !s.InUse() {
			wg.Go(func() { s.Shutdown(ctx) })
		}
	}
}

func (p *Pool) checkIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	left := p.idleTimeout - time.Since(p.lastUse)
	switch {
	case p.keep || p.life.Err() != nil:
	case left > 0:
		p.idle.Reset(left)
	case slices.ContainsFunc(p.sessions, (*session).InUse):
		p.endSearch()
		p.idle.Reset(p.idleTimeout)
	default:
		p.removeAll()
		p.idle = nil
	}
}

// The methods from here on run with mu held.

func (p *Pool) noteUse() {
	p.lastUse = time.Now()
	if p.idle == nil && !p.keep && p.life.Err() == nil {
		p.idle = time.AfterFunc(p.idleTimeout, p.checkIdle)
	}
}

func (s *session) takesStreams() bool { return s.Usable() && !time.Now().Before(s.busyUntil) }

func (p *Pool) pick(shun []*session) (lastResort *session) {
	for _, s := range p.sessions {
		if !s.takesStreams() {
			continue
		}
		if !slices.Contains(shun, s) {
			return s
		}
		lastResort = cmp.Or(lastResort, s)
	}
	return lastResort
}

func (p *Pool) notify() {
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

func (p *Pool) report(gateway string, err error) {
	vague := errors.Is(err, mux.ErrSilent)
	if p.using == gateway && p.down == (err != nil) && (vague || !p.vague) {
		return
	}
	if p.using != "" && err != nil {
		p.lost = time.Now()
	}
	p.using = gateway
	p.down = err != nil
	p.vague = vague
	p.observer.Changed(gateway, err)
	p.notify()
}

func (p *Pool) remove(s *session) {
	if i := slices.Index(p.sessions, s); i >= 0 {
		p.sessions = slices.Delete(p.sessions, i, i+1)
		p.retired[s] = struct{}{}
		s.Close()
	}
}

func (p *Pool) removeAll() {
	p.down = false // the next stream may as well wait again
	p.endSearch()
	for len(p.sessions) > 0 {
		p.remove(p.sessions[0])
	}
}
