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
	maxFlights    = 1024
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
// stands in (RFC 8767). Set the fields before the first Lookup.
type Cache struct {
	Source Source
	// Size bounds the number of names. Zero is 4096.
	Size int
	// Observe, if set, is told the result of each Lookup.
	Observe func(Result)

	mu      sync.Mutex
	entries *simplelru.LRU[string, *entry]
	flights map[string]*flight
	closed  bool
}

type entry struct {
	answer           Answer
	refresh, expires time.Time
	failed           time.Time // of the last lookup, if that failed
}

// flight is a lookup under way. It outlives an asker who gives up, so that
// the others, and that asker's retry, still get the answer.
type flight struct {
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
	old, f, err := c.begin(ctx, name)
	switch {
	case f == nil && old == nil:
		return Answer{}, Failed, err
	case f == nil && time.Now().Before(old.expires):
		return old.answer, Hit, nil
	case f == nil:
		return old.answer, Stale, nil
	}
	var patience <-chan time.Time
	if old != nil {
		patience = time.After(staleAfter)
	}
	select {
	case <-f.done:
		if f.err == nil {
			return f.answer, Miss, nil
		}
		if old == nil {
			return Answer{}, Failed, f.err
		}
	case <-patience:
	case <-ctx.Done():
		if old == nil {
			return Answer{}, Failed, ctx.Err()
		}
	}
	return old.answer, Stale, nil
}

// begin returns the entry that can be used, if any, and the flight to wait for, if any.
func (c *Cache) begin(ctx context.Context, name string) (*entry, *flight, error) {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries, _ = simplelru.NewLRU[string, *entry](cmp.Or(max(c.Size, 0), 4096), nil)
		c.flights = map[string]*flight{}
	}
	e, _ := c.entries.Get(name)
	if e != nil && now.Sub(e.expires) > maxStale {
		e = nil
	}
	failing := e != nil && !e.failed.IsZero()
	if e != nil && (now.Before(e.expires) || failing && e.exists()) {
		if !now.Before(e.refresh) && now.Sub(e.failed) >= retryAfter {
			_, _ = c.fly(trace.With(ctx, nil), name)
		}
		return e, nil, nil
	}
	if e != nil && !e.exists() {
		e = nil // "no such host" must not hide that DNS is down
	}
	f, err := c.fly(ctx, name)
	return e, f, err
}

func (e *entry) exists() bool { return len(e.answer.Addrs) > 0 || e.answer.Alias != "" }

// fly joins or starts a lookup. It runs with mu held.
func (c *Cache) fly(ctx context.Context, name string) (*flight, error) {
	switch f := c.flights[name]; {
	case f != nil:
		return f, nil
	case c.closed:
		return nil, net.ErrClosed
	case len(c.flights) >= maxFlights:
		return nil, ErrBusy
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookupTimeout)
	f := &flight{cancel: cancel, done: make(chan struct{})}
	c.flights[name] = f
	go func() {
		defer cancel()
		f.answer, f.err = c.Source(ctx, name)
		c.land(name, f)
		close(f.done)
	}()
	return f, nil
}

func (c *Cache) land(name string, f *flight) {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.flights, name)
	if f.err != nil {
		if e, ok := c.entries.Peek(name); ok {
			e.failed = now
		}
		return
	}
	e := &entry{answer: f.answer}
	ttl := min(f.answer.TTL, maxTTL)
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
	for _, f := range c.flights {
		f.cancel()
	}
}
