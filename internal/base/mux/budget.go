package mux

import (
	"sync/atomic"

	"github.com/kegress/kegress/internal/base/memory"
)

// Budget lends speed to some sessions. Without a loan a stream has firstWindow each way, and a session ownFlight on its way.
type Budget struct {
	// windows lends what streams may hold unread, queues what they have written, and flights what is unacknowledged.
	windows, queues, flights *memory.Pool
	// stranded is what lost sidecars have left of their flights in the servers.
	stranded atomic.Int64
	held     atomic.Int64
}

// NewBudget divides pool. A sixth of it is left for the unused ends of chunks.
func NewBudget(pool *memory.Pool) *Budget {
	return &Budget{windows: pool.Part(3), flights: pool.Part(3), queues: pool.Part(6)}
}

// Held returns the bytes in use.
func (b *Budget) Held() int64 { return b.held.Load() }

// windowsAreFree allows for one head start, which a name's lookup takes just before its stream comes.
func (b *Budget) windowsAreFree() bool { return b.windows.Lent() <= b.windows.Size()/8 }

// lendWindow returns how much of a growth it has lent. No stream gets all that is left, and half
// is kept for proven readers: one that pauses at once looks fast until its socket is full.
func (b *Budget) lendWindow(growth int, proven bool) int {
	most := (b.windows.Left() - b.windows.Size()/2) / 4
	if proven {
		most = b.windows.Left() / 4 * 3
	}
	return int(b.windows.BorrowUpTo(min(int64(growth), most)))
}

// lendFlight reports whether n more bytes may be on their way.
func (b *Budget) lendFlight(n int) bool {
	return b.flights.Lent()+b.stranded.Load() < maxFlying && b.flights.Borrow(int64(n))
}

// repay gives back to pool what a loan has beyond need.
func repay(pool *memory.Pool, loan *int, need int) {
	excess := *loan - max(need, 0)
	if excess > 0 {
		pool.Return(int64(excess))
		*loan -= excess
	}
}
