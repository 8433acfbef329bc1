// Package memory divides a container's limit among a process's streams. It never looks at what is in use, and cuts nothing.
//
// The program keeps 24 MiB. Of the rest:
//
//	3/4   places, each for one stream's worst case at its slowest. No stream is admitted without one (place.go)
//	1/12  Sockets, 1/12 Sessions, 1/24 Buffers and 1/24 Heads, which lend speed (pool.go)
//
// A stream that is lent nothing still moves, and one whose reader pauses only makes its sender wait.
package memory

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// program is what a process takes without streams. Most is its code, which a cgroup of version 2 charges too.
	program = 24 << 20
	code    = 18 << 20
	// leastHeap keeps a tiny limit from having Go do nothing but collect.
	leastHeap = 12 << 20
	// leastSpare has a few streams admitted under a limit that would allow none.
	leastSpare = 3 << 20
	// unlimitedSessions is the one pool that has a size without a limit. TCP bounds sockets, but nothing else bounds windows.
	unlimitedSessions = 48 << 20
	unlimited         = math.MaxInt64 / 2
)

// Cost is the most that a stream takes without a loan.
type Cost struct{ Kernel, Heap int64 }

// What a stream's socket holds without a loan, as the kernel counts it.
const (
	// ReceiveBuffer is what Linux starts a socket with.
	ReceiveBuffer = 128 << 10
	SendBuffer    = 64 << 10
	// socket allows for the packets with which the kernel lets each overflow.
	socket = ReceiveBuffer + SendBuffer + 32<<10
)

// MaxReceiveBuffer is what Linux lets a socket that is read fast grow to.
const MaxReceiveBuffer = 6 << 20

// LongHead is what a plain reply's longest head takes while it is parsed.
const LongHead = 1280 << 10

// The costs. Each heap has two goroutines, TLS, and a small buffer each way.
var (
	SidecarStream = Cost{Kernel: 2 * socket, Heap: 128 << 10}
	// GRPCStream has gRPC's window for it in place of a second socket.
	GRPCStream    = Cost{Kernel: socket, Heap: 544 << 10}
	GatewayStream = Cost{Kernel: socket, Heap: 108 << 10}
)

// Budget is one process's division.
type Budget struct {
	// Sockets lends what the kernel grows sockets by, and Sessions what sessions with a gateway buffer.
	// Buffers lends larger reads and kept connections, and Heads the room for a plain reply's long head.
	Sockets, Sessions, Buffers, Heads Pool

	cost   Cost
	limit  atomic.Int64
	places Pool // counts places, not bytes

	mu sync.Mutex
	// turnedOver is when a place was last taken or came free.
	turnedOver time.Time
	vacancy    chan struct{} // closed when one next comes free; nil if nobody waits
}

// NewBudget returns one without a limit, for streams of that cost.
func NewBudget(cost Cost) *Budget {
	b := &Budget{cost: cost}
	b.SetLimit(0)
	return b
}

// SetLimit divides a new limit. Zero is none. What has been admitted or lent stays so.
func (b *Budget) SetLimit(limit int64) {
	b.limit.Store(limit)
	if limit == 0 {
		for _, pool := range []*Pool{&b.places, &b.Sockets, &b.Buffers, &b.Heads} {
			pool.Resize(unlimited)
		}
		b.Sessions.Resize(unlimitedSessions)
		return
	}
	spare := max(limit-program, leastSpare)
	b.places.Resize(spare / 4 * 3 / (b.cost.Kernel + b.cost.Heap))
	b.Sockets.Resize(spare / 12)
	b.Sessions.Resize(spare / 12)
	b.Buffers.Resize(spare / 24)
	b.Heads.Resize(max(spare/24, LongHead))
}

// Limit returns 0 if there is none.
func (b *Budget) Limit() int64 { return b.limit.Load() }

// Places returns how many streams a limit admits.
func (b *Budget) Places() int64 { return b.places.Size() }

// HeapLimit is what Go's runtime may hold, garbage included, when the kernel has all of its share.
func (b *Budget) HeapLimit() int64 {
	if b.Limit() == 0 {
		return unlimited
	}
	kernel := code + b.Sockets.Size() + b.Places()*b.cost.Kernel
	return max(b.Limit()-kernel, leastHeap)
}
