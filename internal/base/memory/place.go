package memory

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// A client waits for a place only while streams keep ending, as they do in a burst of logins.
const (
	// noneEnding is longer than a sidecar's first login takes, with workers that are 200 ms away.
	noneEnding = 5 * time.Second
	// MaxWait is the longest that anyone waits for memory. In that time 64 MiB serves over 800 such logins.
	MaxWait = 30 * time.Second
)

// Place is one stream's admission, and holds its loans. A nil Place has no limit.
type Place struct {
	budget *Budget

	mu      sync.Mutex
	holders int
	loans   map[*Pool]int64
}

// Admit returns a place, which the caller releases, or says that there is none.
func (b *Budget) Admit() (*Place, error) {
	if !b.places.Borrow(1) {
		return nil, fmt.Errorf("its memory limit of %d MiB has room for %d streams", b.Limit()>>20, b.Places())
	}
	return &Place{budget: b, holders: 1}, nil
}

// Await is Admit for the head of a queue, such as a listener's. It waits for a stream to end, unless none
// has lately, or the client has been waiting for MaxWait. queued tells how long it has been already.
func (b *Budget) Await(ctx context.Context, queued func() time.Duration) (*Place, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	place, err := b.Admit()
	if err != nil {
		giveUp := time.Now().Add(MaxWait - queued())
		for err != nil && b.awaitVacancy(ctx, giveUp) {
			place, err = b.Admit()
		}
	}
	if err == nil {
		b.turnedOver = time.Now()
	}
	return place, err
}

// awaitVacancy releases mu while it waits. It reports whether a place has come free.
func (b *Budget) awaitVacancy(ctx context.Context, giveUp time.Time) bool {
	patience := min(noneEnding-time.Since(b.turnedOver), time.Until(giveUp))
	if patience <= 0 {
		return false
	}
	if b.vacancy == nil {
		b.vacancy = make(chan struct{})
	}
	vacancy := b.vacancy
	b.mu.Unlock()
	defer b.mu.Lock()
	select {
	case <-vacancy:
		return true
	case <-time.After(patience):
	case <-ctx.Done():
	}
	return false
}

func (b *Budget) vacate() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.places.Return(1)
	b.turnedOver = time.Now()
	if b.vacancy != nil {
		close(b.vacancy)
		b.vacancy = nil
	}
}

// Limited reports whether anything that the stream grows by must be borrowed.
func (p *Place) Limited() bool { return p != nil && p.budget.Limit() > 0 }

// Budget returns the pools. Only a place that is limited has to have them.
func (p *Place) Budget() *Budget { return p.budget }

// Borrow takes n from pool until the place is free, if the pool affords that.
func (p *Place) Borrow(pool *Pool, n int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.holders == 0 || !pool.Affords(n) || !pool.Borrow(n) {
		return false
	}
	if p.loans == nil {
		p.loans = map[*Pool]int64{}
	}
	p.loans[pool] += n
	return true
}

// Hold keeps the place for something that may outlive the stream, until release is called.
func (p *Place) Hold() (release func()) {
	if p == nil {
		return func() {}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.holders == 0 {
		return func() {}
	}
	p.holders++
	return p.Release
}

// Release frees the place and returns its loans, once nobody holds it.
func (p *Place) Release() {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.holders--
	if p.holders != 0 {
		return
	}
	for pool, n := range p.loans {
		pool.Return(n)
	}
	p.budget.vacate()
}
