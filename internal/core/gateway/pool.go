// Package gateway is the sidecar's side of the gateway: a few sessions through
// Konnectivity, and a carrier that uses them while they work.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/core/fault"
)

const (
	// A further session is opened when each has streamsPerSession, up to maxSessions.
	streamsPerSession = 1024
	maxSessions       = 4
	// The server picks an agent for each attempt, and only some may have a gateway.
	attempts   = 6
	retryEvery = 2 * time.Second
	// firstWait is how long a stream waits for a session, unless the last attempts failed.
	firstWait      = time.Second
	connectTimeout = 10 * time.Second
)

// Pool keeps sessions with the gateway. It starts nothing until it is used,
// and holds nothing once it has been idle for IdleTimeout. Set the fields first.
type Pool struct {
	// Dial reaches the gateway through Konnectivity.
	Dial        func(ctx context.Context) (net.Conn, error)
	IdleTimeout time.Duration
	// Changed is told when new streams begin to use the gateway (nil), and when they cease to.
	Changed func(err error)

	budget mux.Budget

	mu       sync.Mutex
	sessions []*session // those that take new streams
	lastUse  time.Time
	// connecting is non-nil while sessions are being tried for, and closed after the first attempts.
	connecting chan struct{}
	stop       context.CancelFunc
	reported   *bool
	closed     bool
}

// session's other fields are under the pool's mu.
type session struct {
	*mux.Session
	streams int
	idle    *time.Timer
}

// acquire returns a session for one stream, or nil. The caller releases it.
func (p *Pool) acquire(ctx context.Context) *session {
	s, connecting := p.pick()
	if s != nil || connecting == nil {
		return s
	}
	patience := time.NewTimer(firstWait)
	defer patience.Stop()
	select {
	case <-connecting:
	case <-patience.C:
		p.report(mux.ErrSilent)
	case <-ctx.Done():
	}
	s, _ = p.pick()
	return s
}

// pick returns the least busy session, or else the attempts that are worth waiting for, if any.
func (p *Pool) pick() (best *session, connecting <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastUse = time.Now()
	for _, s := range p.sessions {
		if s.Usable() && (best == nil || s.streams < best.streams) {
			best = s
		}
	}
	if wanted := best == nil || best.streams >= streamsPerSession; wanted && p.connecting == nil && !p.closed && len(p.sessions) < maxSessions {
		ctx, stop := context.WithCancel(context.Background())
		p.connecting, p.stop = make(chan struct{}), stop
		go p.connect(ctx, p.connecting)
	}
	if best != nil {
		best.streams++
		p.reportLocked(nil)
	} else if p.reported == nil || *p.reported {
		connecting = p.connecting
	}
	return best, connecting
}

// connect tries for a session until it has one, or the pool has fallen idle.
func (p *Pool) connect(ctx context.Context, first chan struct{}) {
	tried := sync.OnceFunc(func() { close(first) })
	defer tried()
	for {
		opened, err := p.open(ctx)
		if p.connected(ctx, opened, err) {
			return
		}
		tried()
		select {
		case <-time.After(retryEvery):
		case <-ctx.Done():
		}
	}
}

func (p *Pool) open(ctx context.Context) (s *mux.Session, err error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	for i := 0; i < attempts && ctx.Err() == nil; i++ {
		var conn net.Conn
		if conn, err = p.Dial(ctx); err == nil {
			s, err = mux.Client(ctx, conn, &p.budget)
		}
		if failure, ok := errors.AsType[*fault.Error](err); err == nil || ok && failure.Hop != fault.Gateway {
			break
		}
	}
	return s, cmp.Or(err, ctx.Err())
}

// connected takes the outcome of one round of attempts, and reports whether it was the last.
func (p *Pool) connected(ctx context.Context, opened *mux.Session, err error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		if opened != nil {
			go opened.Close()
		}
		return true
	case opened != nil:
		s := &session{Session: opened}
		s.idle = time.AfterFunc(p.IdleTimeout, func() { p.expire(s) })
		p.sessions = append(p.sessions, s)
		p.reportLocked(nil)
		go func() {
			<-s.Done()
			p.retire(s)
		}()
	default:
		if !slices.ContainsFunc(p.sessions, func(s *session) bool { return s.Usable() }) {
			p.reportLocked(err)
		}
		if time.Since(p.lastUse) < p.IdleTimeout {
			return false
		}
		p.reported = nil // the next stream may as well wait again
	}
	p.stop()
	p.connecting = nil
	return true
}

func (p *Pool) report(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reportLocked(err)
}

func (p *Pool) reportLocked(err error) {
	if p.reported == nil || *p.reported != (err == nil) {
		p.reported = new(err == nil)
		p.Changed(err)
	}
}

func (p *Pool) release(s *session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch s.streams--; {
	case s.streams > 0:
	case slices.Contains(p.sessions, s):
		s.idle.Reset(p.IdleTimeout)
	default:
		go s.Close()
	}
}

func (p *Pool) expire(s *session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.streams == 0 {
		p.retireLocked(s)
	}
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
		if s.idle.Stop(); s.streams == 0 {
			go s.Close()
		}
	}
}

// Renew gives the present sessions no more streams, as after a change of identity.
func (p *Pool) Renew() { p.retireAll(false) }

// Close starts no more sessions. Open streams live on; a session without any has ended when it returns.
func (p *Pool) Close() {
	for _, done := range p.retireAll(true) {
		<-done
	}
}

func (p *Pool) retireAll(closing bool) (ending []<-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed = p.closed || closing; p.connecting != nil {
		p.stop()
		p.connecting, p.reported = nil, nil
	}
	for _, s := range slices.Clone(p.sessions) {
		if p.retireLocked(s); s.streams == 0 {
			ending = append(ending, s.Done())
		}
	}
	return ending
}
