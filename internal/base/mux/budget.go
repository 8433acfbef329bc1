package mux

import (
	"cmp"
	"sync/atomic"
)

// Budget bounds all that some sessions buffer. The zero value has defaultBudget.
type Budget struct {
	limit atomic.Int64
	// held is the memory of all queues. promised is what windows have grown by, used or not.
	held, promised atomic.Int64
	// flying is what sessions have unacknowledged beyond maxInbound, and what lost sidecars have left of that in the servers.
	flying atomic.Int64
}

// A level is a share of a Budget, in sixteenths. As memory runs out, what
// matters least stops first.
type level int64

const (
	forBulk    level = 12 // streams move more than a trickle
	forStreams level = 13 // new streams are taken
	forBacklog level = 14 // a stream that has unread data is given more, rather than cut
	forData    level = 15 // any stream is
	forControl level = 16 // a session whose peer acknowledges nothing lives on
)

const (
	minBudget, defaultBudget, maxBudget = 4 << 20, 32 << 20, 256 << 20
	// Windows may grow by half of a budget, and by maxGrowth at most.
	maxGrowth = 32 << 20
)

// FitTo makes it a quarter of a memory limit. Zero is no limit.
func (b *Budget) FitTo(limit int64) {
	if limit > 0 {
		limit = min(max(limit/4, minBudget), maxBudget)
	}
	b.limit.Store(limit)
}

func (b *Budget) size() int64 { return cmp.Or(b.limit.Load(), defaultBudget) }

// Held returns the bytes in use.
func (b *Budget) Held() int64 { return b.held.Load() }

// left is how much may be added before l is reached. It may be negative.
func (b *Budget) left(l level) int { return int(b.size()/16*int64(l) - b.held.Load()) }

// share is what windows may grow by.
func (b *Budget) share() int { return int(min(b.size()/2, maxGrowth)) }

// barelyPromised allows for one head start, which a name's lookup takes just before its stream comes.
func (b *Budget) barelyPromised() bool { return int(b.promised.Load()) <= b.share()/8 }

// promise returns how much of a growth may be granted. No stream gets all that is left, and
// half is kept for proven readers: one that pauses at once looks fast until its socket is full.
func (b *Budget) promise(growth int, proven bool) int {
	share, promised := b.share(), int(b.promised.Load())
	most := (share/2 - promised) / 4
	if proven {
		most = (share - promised) / 4 * 3
	}
	growth = max(0, min(growth, most))
	b.promised.Add(int64(growth))
	return growth
}
