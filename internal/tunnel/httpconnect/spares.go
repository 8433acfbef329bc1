package httpconnect

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"
)

// refillDelay lets the stream that took a spare exchange its first bytes
// before a handshake competes with it for the CPU.
const refillDelay = 3 * time.Millisecond

// Spares bounds the connections that are handshaken ahead of need.
type Spares struct {
	Max      int
	Lifetime time.Duration
	// Changed is told each change in their number.
	Changed func(delta int)
}

// spares holds connections that have finished their handshake and asked for
// nothing yet. Each dial that finds none raises the number wanted, and each
// spare that expires lowers it. Only a dial starts a refill, so an idle pool
// runs empty.
type spares struct {
	dial     func(context.Context) (net.Conn, error)
	max      int
	lifetime time.Duration
	changed  func(delta int)
	ctx      context.Context // ends with close
	cancel   context.CancelFunc

	mu        sync.Mutex
	ready     []*spare // oldest first
	want      int
	refilling bool
}

type spare struct {
	conn   net.Conn
	expiry *time.Timer
}

func newSpares(config Spares, dial func(context.Context) (net.Conn, error)) *spares {
	p := &spares{dial: dial, max: config.Max, lifetime: config.Lifetime, changed: config.Changed}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// take returns the newest spare, so that a surplus grows old, or nil.
func (p *spares) take() net.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.ready) == 0 {
		p.want = min(p.want+1, p.max)
		return nil
	}
	return p.remove(len(p.ready) - 1)
}

// remove runs with mu held.
func (p *spares) remove(i int) net.Conn {
	s := p.ready[i]
	s.expiry.Stop()
	p.ready = slices.Delete(p.ready, i, i+1)
	p.changed(-1)
	return s.conn
}

func (p *spares) refillSoon() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.refilling && len(p.ready) < p.want {
		p.refilling = true
		time.AfterFunc(refillDelay, p.refill)
	}
}

func (p *spares) refill() {
	for more := true; more; {
		conn, err := p.dial(p.ctx)
		p.mu.Lock()
		keep := err == nil && p.ctx.Err() == nil
		if keep {
			s := &spare{conn: conn}
			s.expiry = time.AfterFunc(p.lifetime, func() { p.expire(s) })
			p.ready = append(p.ready, s)
			p.changed(+1)
		}
		more = keep && len(p.ready) < p.want
		p.refilling = more
		p.mu.Unlock()
		if err == nil && !keep {
			_ = conn.Close()
		}
	}
}

func (p *spares) expire(s *spare) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.ready, s); i >= 0 {
		_ = p.remove(i).Close()
		p.want = len(p.ready)
	}
}

func (p *spares) drop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.ready) > 0 {
		_ = p.remove(0).Close()
	}
}

func (p *spares) close() {
	p.cancel()
	p.drop()
}
