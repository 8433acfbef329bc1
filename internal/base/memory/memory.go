// Package memory keeps a process within its memory limit. Near that it refuses new work.
package memory

import (
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"
)

// ErrShort is the refusal.
var ErrShort = errors.New("memory is near its limit")

const (
	// dialCost is what a dial may yet allocate, with its handshake.
	dialCost = 64 << 10
	// idleSockets is the kernel's cost for a stream's two.
	idleSockets = 6 << 10
	// streamShare is of the limit, for each stream. An idle one takes half, but a peer may send on all of them at once.
	streamShare = 60 << 10
	// A refusal stands for minPause, and for so long that collecting takes a tenth of the time at most.
	minPause = 100 * time.Millisecond
)

// Guard admits work, and keeps what it has admitted within a limit. A nil Guard admits all.
type Guard struct {
	accounts
	limit    int64
	inUse    func() int64 // by the runtime
	collect  func()
	makeRoom func(sockets int64) // runs with listsMu held
	gate     chan struct{}       // dials wait here in turn
	reserved atomic.Int64

	mu         sync.Mutex
	shortUntil time.Time
}

// NewGuard is for a process that has limit for itself and its sockets. It collects garbage before
// it refuses anything, and lowers the runtime's memory limit while sockets take much.
func NewGuard(limit int64) *Guard {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}, {Name: "/memory/classes/heap/free:bytes"}}
	g := &Guard{limit: limit, collect: runtime.GC, gate: make(chan struct{}, 1), inUse: func() int64 {
		metrics.Read(samples)
		return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64() - samples[2].Value.Uint64())
	}}
	runtimeLimit, step, allowed := debug.SetMemoryLimit(-1), limit/32, int64(0)
	g.makeRoom = func(sockets int64) {
		if sockets > allowed+step || sockets < allowed-step { // in steps, since each stops the world
			allowed = sockets / step * step
			debug.SetMemoryLimit(min(runtimeLimit, max(limit/8*7-allowed, limit/2)))
		}
	}
	return g
}

// full leaves room for garbage, the program's code and the large socket buffers.
func (g *Guard) full() int64 { return g.limit / 16 * 13 }

// left is what new work may take. It runs with mu held.
func (g *Guard) left() int64 {
	used, open := g.inUse(), g.open.Load()
	g.listsMu.Lock()
	defer g.listsMu.Unlock()
	g.expire(time.Now())
	g.makeRoom(g.sockets())
	g.idle = max(used-g.stuck.Process, g.limit/8)
	return g.full() - used - open*idleSockets - g.stuck.Kernel
}

// Admit is Check for a new stream.
func (g *Guard) Admit() error {
	if g != nil && g.open.Load() >= g.limit/streamShare {
		return ErrShort
	}
	return g.Check()
}

// Check returns ErrShort if there is no room.
func (g *Guard) Check() error {
	if g != nil && g.room() <= 0 {
		return ErrShort
	}
	return nil
}

func (g *Guard) room() int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	start := time.Now()
	if start.Before(g.shortUntil) {
		return 0
	}
	if room := g.left(); room > 0 && g.shortUntil.IsZero() {
		return room
	}
	// Without the margin, each dial's garbage would cause another collection.
	g.collect()
	if room := g.left(); room > g.limit/32 {
		g.shortUntil = time.Time{}
		return room
	}
	g.shortUntil = time.Now().Add(max(minPause, 10*time.Since(start)))
	return 0
}

// Reserve admits a dial, whose caller calls Release when it has ended. A burst has
// allocated nothing yet, so it waits here until the dials before it show what is left.
func (g *Guard) Reserve(ctx context.Context) error {
	if g == nil {
		return nil
	}
	select {
	case g.gate <- struct{}{}:
		defer func() { <-g.gate }()
	case <-ctx.Done():
	}
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		switch room := g.room(); {
		case room <= 0:
			return ErrShort
		case room > g.reserved.Load():
			g.reserved.Add(dialCost)
			return nil
		}
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	return ErrShort
}

// Release ends a reservation.
func (g *Guard) Release() {
	if g != nil {
		g.reserved.Add(-dialCost)
	}
}
