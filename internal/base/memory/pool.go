package memory

import "sync/atomic"

// Pool lends bytes. It only counts them, and never waits. The zero value has none.
type Pool struct {
	size, lent atomic.Int64
	// A part has whole's size, divided by divisor.
	whole   *Pool
	divisor int64
}

// Part returns a pool of its own that has one nth of p's size, now and later. p itself should then lend nothing.
func (p *Pool) Part(n int64) *Pool { return &Pool{whole: p, divisor: n} }

// Resize takes back no loan.
func (p *Pool) Resize(size int64) { p.size.Store(size) }

// Size returns what it has in all.
func (p *Pool) Size() int64 {
	if p.whole != nil {
		return p.whole.Size() / p.divisor
	}
	return p.size.Load()
}

// Lent returns what has yet to be returned.
func (p *Pool) Lent() int64 { return p.lent.Load() }

// Left returns what it can still lend.
func (p *Pool) Left() int64 { return max(0, p.Size()-p.Lent()) }

// Affords reports whether one stream may have n. None gets more than half of what is left.
func (p *Pool) Affords(n int64) bool { return n <= p.Left()/2 }

// Borrow lends all of n, or nothing.
func (p *Pool) Borrow(n int64) bool {
	for {
		lent := p.lent.Load()
		if lent+n > p.Size() {
			return false
		}
		if p.lent.CompareAndSwap(lent, lent+n) {
			return true
		}
	}
}

// BorrowUpTo lends as much of n as is left, and returns that.
func (p *Pool) BorrowUpTo(n int64) int64 {
	for {
		n = min(n, p.Left())
		if n <= 0 {
			return 0
		}
		if p.Borrow(n) {
			return n
		}
	}
}

// Return ends a loan, or part of one.
func (p *Pool) Return(n int64) { p.lent.Add(-n) }
