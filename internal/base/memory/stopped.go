package memory

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A reader has stopped once it has taken nothing for stoppedAfter, while data waits for it.
	stoppedAfter = time.Second
	lookEvery    = stoppedAfter / 4
	// maxStopped is what such streams may hold in all, where memory has no limit.
	maxStopped = 64 << 20
)

// Stream is what an [Account] is kept for.
type Stream interface {
	// Waiting returns what it holds, or 0 unless data waits for one of its readers. mark changes when a reader takes any.
	// While bulk is slowed, it would take long to fill a reader's socket, so what lies unread there counts too.
	Waiting(slowed bool) (held, mark int64)
	// Cut resets it for want of memory.
	Cut()
}

// streams is the part of a Guard that follows open streams.
type streams struct {
	watching atomic.Bool
	open     atomic.Int64 // len(accounts)
	mu       sync.Mutex
	accounts map[*Account]struct{}
}

// Account follows one stream. A nil Account does nothing.
type Account struct {
	guard  *Guard
	stream Stream
	// The watcher's own.
	held, mark int64
	since      time.Time
}

// Account returns one for stream. The caller closes it.
func (g *Guard) Account(stream Stream) *Account {
	if !g.started() {
		return nil
	}
	a := &Account{guard: g, stream: stream}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.accounts[a] = struct{}{}
	g.open.Store(int64(len(g.accounts)))
	return a
}

// Close may be called more than once.
func (a *Account) Close() {
	if a != nil {
		a.guard.mu.Lock()
		defer a.guard.mu.Unlock()
		delete(a.guard.accounts, a)
		a.guard.open.Store(int64(len(a.guard.accounts)))
	}
}

// watch starts to look for stopped readers, unless that is under way.
func (g *Guard) watch() {
	if g.watching.Load() || g.watching.Swap(true) {
		return
	}
	go func() {
		defer g.watching.Store(false)
		for wasFull, again := false, true; again; {
			time.Sleep(lookEvery)
			full := g.room() <= 0
			g.peak.Store(max(g.used.Load(), g.peak.Load()-g.limit.Load()/256))
			again, wasFull = g.look(full, full && wasFull), full // refusals come first
		}
	}()
}

// look cuts the streams that have been stopped for longest, as far as needed. It reports whether to look again.
func (g *Guard) look(slowed, full bool) bool {
	g.mu.Lock()
	accounts := slices.Collect(maps.Keys(g.accounts))
	g.mu.Unlock()
	now, waiting, excess := time.Now(), false, int64(-maxStopped)
	stopped := slices.DeleteFunc(accounts, func(a *Account) bool {
		held, mark := a.stream.Waiting(slowed)
		if held == 0 || a.held == 0 || mark != a.mark {
			a.since = now
		}
		a.held, a.mark, waiting = held, mark, waiting || held > 0
		return now.Sub(a.since) < stoppedAfter
	})
	for _, a := range stopped {
		excess += a.held
	}
	limit, used := g.limit.Load(), g.used.Load()
	if limit > 0 {
		if waiting, excess = used >= limit/4*3, 0; full {
			excess = used - limit/4*3
		}
	}
	slices.SortFunc(stopped, func(a, b *Account) int { return cmp.Or(a.since.Compare(b.since), cmp.Compare(b.held, a.held)) })
	cut := 0
	for ; cut < len(stopped) && excess > 0; cut++ {
		excess -= stopped[cut].held
		stopped[cut].Close()
		stopped[cut].stream.Cut()
	}
	if cut > 0 {
		g.log.Warn("memory is short, so streams whose readers had stopped were reset", "streams", cut, "limit", limit)
	}
	return waiting
}
