package memory

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
)

// gate lets one pass at a time.
type gate struct {
	mu   sync.Mutex
	owed time.Duration // waits too short to sleep for
}

// growing reports that more is in use than a moment ago.
func (g *Guard) growing() bool { return g.used.Load() > g.peak.Load() }

// pace waits for n bytes while memory is full, so that what is left lasts until
// the stopped readers are known. Bytes that only pass through wait much less.
func (g *Guard) pace(at *gate, n int64) {
	if g.room() > 0 {
		return
	}
	at.mu.Lock()
	defer at.mu.Unlock()
	if room, limit := g.room(), g.limit.Load(); room <= 0 {
		rate := max(limit/16+room, limit/64, bulk)
		if !g.growing() {
			rate *= 32
		}
		if at.owed += stoppedAfter * time.Duration(n) / time.Duration(rate); at.owed >= measureEvery/2 {
			time.Sleep(at.owed)
			at.owed = 0
		}
	}
}

// Pace is called after n bytes of bulk, before more is read.
func (g *Guard) Pace(n int64) {
	if g.started() {
		g.pace(&g.bulkGate, n)
	}
}

// Pace is [Guard.Pace] for one direction of the stream, which writes to conn. moved counts its bytes,
// and is reset once they are bulk. It reports whether memory is full, and whether conn's reader is then behind.
// A reader that has taken all is not held up: what waits for it takes more memory than what passes.
func (a *Account) Pace(moved *int64, conn net.Conn) (full, behind bool) {
	if a == nil {
		return false, false
	}
	g := a.guard
	if *moved >= bulk && g.limit.Load() == 0 {
		g.watch()
	}
	full = g.room() <= 0 || g.short.Load()
	behind = full && !sock.IsFlushed(conn)
	if *moved >= bulk {
		if behind {
			g.Pace(*moved)
		}
		*moved = 0
	}
	return full, behind
}

// Wake is called when a silent stream has data, before it takes a buffer. While memory is
// full they pass one at a time, so that thousands which speak at once share a few buffers.
func (a *Account) Wake() {
	if a != nil {
		a.guard.pace(&a.guard.wakeGate, wakeCost)
	}
}

// Grow is called before a stream's first long reply is read, which enlarges its buffers for good. Thousands may have one
// at once, and their sockets, as they drain, hide how the process grows. So they go by the clock, and the last wait for others to end.
func (g *Guard) Grow() {
	g.growGate.Lock()
	defer g.growGate.Unlock()
	if full := g.room() <= 0; full && g.critical.Load() {
		time.Sleep(time.Second / 20)
	} else if full {
		time.Sleep(time.Second / 250)
	}
}

type key struct{}

// With gives g to a connection that reads ahead for many streams, and must Pace itself.
func With(ctx context.Context, g *Guard) context.Context { return context.WithValue(ctx, key{}, g) }

// From returns that guard, or nil.
func From(ctx context.Context) *Guard {
	g, _ := ctx.Value(key{}).(*Guard)
	return g
}
