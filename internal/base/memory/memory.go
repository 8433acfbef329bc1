// Package memory keeps a process within its container's limit, by what its cgroup
// says is in use. It does nothing below three quarters of the limit. Then:
//
//	13/16   Go's collector works to stay below this
//	7/8     memory is full: bulk is slowed, and new streams are refused. They
//	        are refused sooner if, for a second, the idle ones could not all wake in the rest
//	then    streams whose reader has stopped are cut (stopped.go)
package memory

import (
	"context"
	"errors"
	"log/slog"
	"math"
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
	// measureEvery is while work arrives. An idle process is measured only by Refresh.
	measureEvery = 2 * time.Millisecond
	// dialCost is what a dial may yet allocate. It makes a burst wait, and refuses nothing.
	dialCost = 32 << 10
	// wakeCost is what an idle stream's stacks and TLS buffers grow by when it speaks. Nothing can refuse that.
	wakeCost = 8 << 10
	// passing is how long dials wait for a shortage to pass, as it does when a burst of logins has finished closing.
	passing = time.Second
	// bulk is more than a login sends at once.
	bulk = 16 << 10
)

// Guard admits work, and keeps what it has admitted within the limit. One that is nil or not started does nothing.
type Guard struct {
	// Set by Start.
	group        *cgroup
	start        time.Time
	tunesRuntime bool
	fit          func(limit int64)
	log          *slog.Logger

	limit, used atomic.Int64 // as last measured; a limit of 0 is none
	peak        atomic.Int64 // of used, as the latest looks for stopped readers found it
	short       atomic.Bool  // memory has been full since it was last collected
	lasting     atomic.Bool  // and that has not passed
	critical    atomic.Bool  // the process itself, without its sockets, has nine tenths
	due         atomic.Int64 // of the next measurement, since start

	measuring              sync.Mutex
	leastUsed              int64 // since the last collection
	mayCollect, shortSince time.Time
	runtimeLimit           int64

	dialGate           sync.Mutex // lets one pass at a time
	wakeGate, bulkGate gate
	growGate           sync.Mutex
	dials              atomic.Int64
	streams
}

// Start finds the cgroup in the file system at root. With tuneRuntime it also sets
// Go's soft limit. fit is told of the limit whenever that has changed; 0 is none.
func (g *Guard) Start(root string, tuneRuntime bool, fit func(limit int64), log *slog.Logger) {
	g.group, g.start, g.tunesRuntime, g.fit, g.log = findCgroup(root), time.Now(), tuneRuntime, fit, log
	g.accounts, g.runtimeLimit = map[*Account]struct{}{}, math.MaxInt64
	g.Refresh()
}

func (g *Guard) started() bool { return g != nil && g.group != nil }

// Refresh reads the limit again. It is due every few seconds.
func (g *Guard) Refresh() {
	g.measuring.Lock()
	defer g.measuring.Unlock()
	if limit := g.group.limit(); g.limit.Swap(limit) != limit {
		g.fit(limit)
	}
	g.measure()
}

// room returns what is left until memory is full.
func (g *Guard) room() int64 {
	if !g.started() || g.limit.Load() == 0 {
		return math.MaxInt64
	}
	if due := func() bool { return int64(time.Since(g.start)) >= g.due.Load() }; due() {
		g.measuring.Lock()
		if due() {
			var apart sync.WaitGroup // on a stream's own stack, it would double that for good
			apart.Go(g.measure)
			apart.Wait()
		}
		g.measuring.Unlock()
	}
	return g.limit.Load()/8*7 - g.used.Load()
}

// vacancy is the room for new streams.
func (g *Guard) vacancy() int64 {
	room := g.room()
	if room == math.MaxInt64 {
		return room
	}
	return g.closedAt() - g.used.Load()
}

// closedAt is the use from which streams are refused.
func (g *Guard) closedAt() int64 {
	limit := g.limit.Load()
	return max(limit/4*3, min(limit/8*7, limit/16*15-g.open.Load()*wakeCost))
}

// measure runs with measuring held.
func (g *Guard) measure() {
	limit, used, runtimeLimit := g.limit.Load(), int64(0), int64(math.MaxInt64)
	if limit > 0 {
		used, runtimeLimit = g.group.used(g.group.dirs[0], limit/4*3), limit/16*13
	}
	// Garbage is no reason to refuse. Collecting it takes a tenth of the time at most, but for the start of a shortage.
	g.leastUsed = min(g.leastUsed, used)
	grown := !g.short.Load() && used > g.leastUsed+limit/16
	if now := time.Now(); limit > 0 && used >= g.closedAt() && (grown || now.After(g.mayCollect)) {
		if grown {
			runtime.GC() // the first collection only moves pooled buffers aside
		}
		debug.FreeOSMemory()
		used, g.mayCollect = g.group.used(g.group.dirs[0], 0), now.Add(10*time.Since(now))
		g.leastUsed = used
		if g.short.Store(true); g.shortSince.IsZero() {
			g.shortSince = now
		} else if now.Sub(g.shortSince) >= passing { // collecting does not help
			g.lasting.Store(true)
			g.mayCollect = now.Add(50 * time.Since(now))
		}
	}
	if spare := g.closedAt() - used; spare > 0 || limit == 0 {
		g.short.Store(false)
		g.peak.Store(0)
		if g.lasting.Store(false); spare > limit/16 {
			g.shortSince = time.Time{}
		}
	}
	if limit > 0 && used >= limit/4*3 {
		g.watch()
		// Sockets take from the runtime's share, but not so much that it would only collect.
		total, needed := runtimeUse()
		runtimeLimit = max(runtimeLimit-max(0, used-total), needed+min(max(limit/32, (limit-used)/2), limit/16))
	}
	if step := limit / 64; g.tunesRuntime && max(runtimeLimit-g.runtimeLimit, g.runtimeLimit-runtimeLimit) > step { // each stops the world
		g.runtimeLimit = runtimeLimit
		debug.SetMemoryLimit(runtimeLimit)
	}
	g.used.Store(used)
	g.critical.Store(limit > 0 && used >= limit/10*9 && used-g.group.sockets() >= limit/10*9)
	next := measureEvery
	if limit > 0 && used >= limit/4*3 { // what is left can go in a few milliseconds
		next /= 4
	}
	g.due.Store(int64(time.Since(g.start) + next))
}

// runtimeUse returns all that Go holds, and what it would hold without garbage and free pages.
func runtimeUse() (total, needed int64) {
	s := []metrics.Sample{
		{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
		{Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/heap/live:bytes"},
	}
	metrics.Read(s)
	of := func(i int) int64 { return int64(s[i].Value.Uint64()) }
	return of(0) - of(1), of(0) - of(1) - of(2) - of(3) + of(4)
}

// Admit returns ErrShort while memory is full. Those who wait for a shortage to pass may add only a little to it.
func (g *Guard) Admit() error {
	if g.room() <= 0 || g.started() && (g.lasting.Load() || g.short.Load() && g.vacancy() <= -g.limit.Load()/32) {
		return ErrShort
	}
	return nil
}

// Tight reports that memory is full, or soon would be with more work.
func (g *Guard) Tight() bool {
	return g.started() && g.vacancy() <= g.limit.Load()/16 && g.used.Load() >= g.limit.Load()/4*3
}

// Reserve admits a dial, whose caller calls Release when it has ended. A burst has
// allocated nothing yet, so it waits here until the dials before it show what is left.
func (g *Guard) Reserve(ctx context.Context) error {
	g.dialGate.Lock()
	defer g.dialGate.Unlock()
	for room := g.vacancy(); room <= g.dials.Load()*dialCost; room = g.vacancy() {
		if errors.Is(ctx.Err(), context.Canceled) {
			return ctx.Err()
		} else if g.lasting.Load() || ctx.Err() != nil {
			return ErrShort
		}
		time.Sleep(measureEvery)
	}
	g.dials.Add(1)
	return nil
}

// Release ends a reservation.
func (g *Guard) Release() { g.dials.Add(-1) }
