package resolver

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/kegress/kegress/internal/base/trace"
)

const (
	maxTTL         = time.Hour
	maxNegativeTTL = 5 * time.Minute
	// maxStale is how long past its TTL an answer may stand in for a failing source.
	maxStale = time.Hour
	// staleAfter is how long an asker with an expired answer waits for a new one.
	staleAfter = time.Second
	// retryAfter spaces the lookups behind a stale answer.
	retryAfter = time.Second
	// lookupTimeout outlasts a tunnel's own limits, so that DNS is not blamed for a silent agent.
	lookupTimeout = 9 * time.Second
	maxPending    = 1024
)

// ErrBusy means that too many different names are being looked up at once.
var ErrBusy = errors.New("too many lookups are under way")

// Result says how a cache came by an answer.
type Result string

// The results.
const (
	Hit    Result = "hit"
	Miss   Result = "miss"
	Stale  Result = "stale"
	Failed Result = "error"
)

// Cache remembers a source's answers, positive and negative, for their TTL.
// Concurrent askers share one lookup. A name asked for in the last fifth of its
// TTL is refreshed in the background. While the source fails, an expired answer
// stands in (RFC 8767), unless its TTL was zero. Set the fields before the
// first Lookup.
type Cache struct {
	Source Source
	// Size bounds the number of names. Zero is 4096.
	Size int
	// Observe, if set, is told the result of each Lookup.
	Observe func(Result)

	mu      sync.Mutex
	entries *simplelru.LRU[string, *entry]
	pending map[string]*pendingLookup
	closed  bool
}

type entry struct {
	answer           Answer
	refresh, expires time.Time
	failed           time.Time // of the last lookup, if that failed
}

// pendingLookup is a lookup under way. It outlives an asker who gives up, so that
// the others, and that asker's retry, still get the answer.
type pendingLookup struct {
	cancel context.CancelFunc
	done   chan struct{} // closed once answer and err are set
	answer Answer
	err    error
}

// Lookup is a [Source].
func (c *Cache) Lookup(ctx context.Context, name string) (Answer, error) {
	answer, result, err := c.lookup(ctx, name)
	if c.Observe != nil {
		c.Observe(result)
	}
	return answer, err
}

func (c *Cache) lookup(ctx context.Context, name string) (Answer, Result, error) {
	old, p, err := c.find(ctx, name)
	switch {
	case p == nil && old == nil:
		return Answer{}, Failed, err
	case p == nil && time.Now().Before(old.expires):
		return old.answer, Hit, nil
	case p == nil:
		return old.answer, Stale, nil
	}
	var staleTimer <-chan time.Time
	if old != nil {
		staleTimer = time.After(staleAfter)
	}
	select {
	case <-p.done:
		if p.err == nil {
			return p.answer, Miss, nil
		}
		if old == nil {
			return Answer{}, Failed, p.err
		}
	case <-staleTimer:
	case <-ctx.Done():
		if old == nil {
			return Answer{}, Failed, ctx.Err()
		}
	}
	return old.answer, Stale, nil
}

// find returns the entry that can be used, if any, and the lookup to wait for, if any.
func (c *Cache) find(ctx context.Context, name string) (*entry, *pendingLookup, error) {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries, _ = simplelru.NewLRU[string, *entry](cmp.Or(max(c.Size, 0), 4096), nil)
		c.pending = map[string]*pendingLookup{}
	}
	e, _ := c.entries.Get(name)
	if e != nil && now.Sub(e.expires) > maxStale {
		e = nil
	}
	failing := e != nil && !e.failed.IsZero()
	if e != nil && (now.Before(e.expires) || failing && e.exists()) {
		if !now.Before(e.refresh) && now.Sub(e.failed) >= retryAfter {
			_, _ = c.joinOrStart(trace.With(ctx, nil), name)
		}
		return e, nil, nil
	}
	if e != nil && !e.exists() {
		e = nil // "no such host" must not hide that DNS is down
	}
	p, err := c.joinOrStart(ctx, name)
	return e, p, err
}

func (e *entry) exists() bool { return len(e.answer.Addrs) > 0 || e.answer.Alias != "" }

// joinOrStart returns the lookup under way for name. It runs with mu held.
func (c *Cache) joinOrStart(ctx context.Context, name string) (*pendingLookup, error) {
	switch p := c.pending[name]; {
	case p != nil:
		return p, nil
	case c.closed:
		return nil, net.ErrClosed
	case len(c.pending) >= maxPending:
		return nil, ErrBusy
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookupTimeout)
	p := &pendingLookup{cancel: cancel, done: make(chan struct{})}
	c.pending[name] = p
	go func() {
		defer cancel()
		p.answer, p.err = c.Source(ctx, name)
		c.store(name, p)
		close(p.done)
	}()
	return p, nil
}

func (c *Cache) store(name string, p *pendingLookup) {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.pending, name)
	if p.err != nil {
		if e, ok := c.entries.Peek(name); ok {
			e.failed = now
		}
		return
	}
	if p.answer.TTL <= 0 {
		// It is for those who wait now, and supersedes what was known (RFC 8767).
		c.entries.Remove(name)
		return
	}
	e := &entry{answer: p.answer}
	ttl := min(p.answer.TTL, maxTTL)
	if !e.exists() {
		ttl = min(ttl, maxNegativeTTL)
	}
	e.refresh, e.expires = now.Add(ttl-ttl/5), now.Add(ttl)
	c.entries.Add(name, e)
}

// Close cancels the lookups under way and starts no more.
func (c *Cache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, p := range c.pending {
		p.cancel()
	}
}
