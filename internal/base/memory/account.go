package memory

import (
	"container/list"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
)

// A stream that was admitted while idle can still fill its buffers, and a thousand can do
// that faster than any measurement. So what they may take is settled before they do:
//
//   - A socket has a small receive buffer. Only maxLarge streams at a time get a large one.
//   - A stream inside a write is taken to be stuck, with full buffers. If those do not
//     fit, the one whose write began first is cut.
//   - A stream that moves bulk is taken to hold a quarter of that. If it does not fit, it is cut.
const (
	// bulk is as much as the buffers of an idle stream take. A stream has stopped moving it after quiet.
	bulk     = 2 << 10
	quiet    = time.Second
	maxLarge = 16
	// So many always fit. Some are inside a write only for a moment.
	minStuck, minMoving = 16, 64
	// bufferCost is that of a read, and smallQueue that of a small receive buffer that is full.
	bufferCost, smallQueue = 64 << 10, sock.SmallBuffer * 5 / 4
)

// Stream is what an [Account] is kept for.
type Stream interface {
	// Bound sets its sockets' receive buffers.
	Bound(bytes int)
	// Stuck returns what it holds while a write waits.
	Stuck() Cost
	// Cut ends it for want of memory, without waiting.
	Cut()
}

// Cost is in bytes.
type Cost struct{ Process, Kernel int64 }

func (c Cost) moving() int64 { return c.Process/4 + smallQueue }

// accounts is the part of a Guard that follows open streams.
type accounts struct {
	open, entering atomic.Int64
	spare          atomic.Int64 // what streams could still take, when that was last worked out

	listsMu         sync.Mutex
	writing, moving list.List // of *Account: the longest in a write first, and the longest quiet
	stuck           Cost      // of those in writing
	moved           int64     // the cost of the others in moving
	large           int
	idle            int64 // what the runtime used at the last admission, without stuck streams
}

// Account follows one stream. A nil Account does nothing.
type Account struct {
	guard  *Guard
	stream Stream
	total  atomic.Int64

	// Under the Guard's listsMu.
	large, closed   bool
	writes          int
	cost            Cost
	used            time.Time
	writing, moving *list.Element
}

// Account returns one for stream. The caller closes it.
func (g *Guard) Account(stream Stream) *Account {
	if g == nil {
		return nil
	}
	g.open.Add(1)
	return &Account{guard: g, stream: stream}
}

// Bound is called whenever the stream has a new socket.
func (a *Account) Bound() {
	if a == nil {
		return
	}
	a.guard.listsMu.Lock()
	size := a.buffer()
	a.guard.listsMu.Unlock()
	a.stream.Bound(size)
}

// Write writes the stream's data to w, in either direction.
func (a *Account) Write(w io.Writer, p []byte) (int, error) {
	if a == nil || a.total.Add(int64(len(p))) <= bulk {
		return w.Write(p)
	}
	// While one waits for the lock, all others can read, and then wait too with their buffers.
	g := a.guard
	fits := g.entering.Add(1)*bufferCost <= max(g.spare.Load(), 0)+g.limit/16 && a.enter(a.stream.Stuck())
	if g.entering.Add(-1); !fits {
		a.stream.Cut()
		return 0, ErrShort
	}
	defer a.leave()
	return w.Write(p)
}

// enter lists a write, and cuts others to make room for it. It reports whether there is.
func (a *Account) enter(cost Cost) bool {
	g, now := a.guard, time.Now()
	g.listsMu.Lock()
	defer g.listsMu.Unlock()
	g.expire(now)
	if a.writes++; a.writes > 1 || a.closed {
		return true
	}
	newcomer := a.moving == nil
	a.unlist()
	if !a.large && g.large < maxLarge {
		a.setLarge(true)
	}
	a.cost, a.writing = cost, g.writing.PushBack(a)
	g.stuck = Cost{g.stuck.Process + cost.Process, g.stuck.Kernel + cost.Kernel}
	g.makeRoom(g.sockets())
	for g.short() && g.writing.Len() > minStuck {
		victim, _ := g.writing.Front().Value.(*Account)
		victim.drop()
		victim.stream.Cut()
	}
	if newcomer && g.short() && g.moving.Len() >= minMoving {
		a.drop()
		return false
	}
	return true
}

func (a *Account) leave() {
	g := a.guard
	g.listsMu.Lock()
	defer g.listsMu.Unlock()
	if a.writes--; a.writes == 0 && !a.closed {
		a.unlist()
		a.used, a.moving = time.Now(), g.moving.PushBack(a)
		g.moved += a.cost.moving()
	}
}

// Close may be called more than once.
func (a *Account) Close() {
	if a != nil {
		a.guard.listsMu.Lock()
		defer a.guard.listsMu.Unlock()
		a.drop()
	}
}

// All that follows runs with listsMu held.

func (a *Account) drop() {
	if a.closed {
		return
	}
	a.closed = true
	a.guard.open.Add(-1)
	if a.unlist(); a.large {
		a.guard.large--
	}
}

func (a *Account) unlist() {
	switch g := a.guard; {
	case a.writing != nil:
		g.writing.Remove(a.writing)
		a.writing, g.stuck = nil, Cost{g.stuck.Process - a.cost.Process, g.stuck.Kernel - a.cost.Kernel}
	case a.moving != nil:
		g.moving.Remove(a.moving)
		a.moving, g.moved = nil, g.moved-a.cost.moving()
	}
}

// expire takes back what streams had before they fell quiet.
func (g *Guard) expire(now time.Time) {
	for g.moving.Len() > 0 {
		a, _ := g.moving.Front().Value.(*Account)
		if now.Sub(a.used) < quiet {
			return
		}
		if a.unlist(); a.large {
			a.setLarge(false)
		}
	}
}

func (a *Account) setLarge(large bool) {
	if a.large = large; large {
		a.guard.large++
	} else {
		a.guard.large--
	}
	a.stream.Bound(a.buffer())
}

func (a *Account) buffer() int {
	if a.large {
		return int(min(a.guard.limit/16/maxLarge, 16<<20))
	}
	return sock.SmallBuffer
}

// sockets is what the kernel holds for all streams.
func (g *Guard) sockets() int64 {
	return g.open.Load()*idleSockets + int64(g.moving.Len())*smallQueue + g.stuck.Kernel
}

func (g *Guard) short() bool {
	g.spare.Store(g.full() - g.idle - g.open.Load()*idleSockets - g.moved - g.stuck.Process - g.stuck.Kernel)
	return g.spare.Load() < 0
}
