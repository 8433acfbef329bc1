package resolver

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// counting answers 10.0.0.N to the Nth lookup, after a tenth of a second.
type counting struct {
	lookups     atomic.Int32
	fail, hang  atomic.Bool
	zeroTTL     atomic.Bool
	lastOutcome atomic.Pointer[Result]
}

var errDown = errors.New("down")

func (s *counting) lookup(ctx context.Context, name string) (Answer, error) {
	n := s.lookups.Add(1)
	if s.hang.Load() {
		<-ctx.Done()
		return Answer{}, ctx.Err()
	}
	time.Sleep(100 * time.Millisecond)
	switch {
	case s.fail.Load():
		return Answer{}, errDown
	case name == "missing":
		return Answer{TTL: 24 * time.Hour}, nil
	}
	answer := Answer{Addrs: []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, byte(n)})}, TTL: 100 * time.Second}
	if s.zeroTTL.Load() {
		answer.TTL = 0
	}
	return answer, nil
}

// withCache runs f on a fake clock. ask requires an outcome such as "hit [10.0.0.1] after 0s".
func withCache(t *testing.T, f func(c *Cache, s *counting, ask func(name, want string))) {
	synctest.Test(t, func(t *testing.T) {
		s := new(counting)
		c := &Cache{Source: s.lookup, Size: 3, Observe: func(r Result) { s.lastOutcome.Store(&r) }}
		f(c, s, func(name, want string) {
			t.Helper()
			start := time.Now()
			answer, _ := c.Lookup(t.Context(), name)
			if got := fmt.Sprint(*s.lastOutcome.Load(), " ", answer.Addrs, " after ", time.Since(start)); got != want {
				t.Errorf("%s: %s; want %s", name, got, want)
			}
		})
		c.Close()
		time.Sleep(time.Second)
	})
}

func TestCacheRefreshesOnlyNamesInUse(t *testing.T) {
	withCache(t, func(_ *Cache, s *counting, ask func(string, string)) {
		ask("a", "miss [10.0.0.1] after 100ms")
		time.Sleep(79 * time.Second)
		ask("a", "hit [10.0.0.1] after 0s")
		time.Sleep(2 * time.Second)
		ask("a", "hit [10.0.0.1] after 0s") // and starts the refresh
		time.Sleep(30 * time.Second)
		ask("a", "hit [10.0.0.2] after 0s")
		if time.Sleep(time.Hour); s.lookups.Load() != 2 {
			t.Errorf("%d lookups, though nobody asked", s.lookups.Load())
		}
		ask("a", "miss [10.0.0.3] after 100ms")
	})
}

func TestCacheServesStaleWhileTheSourceFails(t *testing.T) {
	withCache(t, func(_ *Cache, s *counting, ask func(string, string)) {
		ask("a", "miss [10.0.0.1] after 100ms")
		time.Sleep(101 * time.Second)
		s.hang.Store(true)
		ask("a", "stale [10.0.0.1] after 1s")
		time.Sleep(lookupTimeout)
		s.hang.Store(false)
		ask("a", "stale [10.0.0.1] after 0s") // the failure is known now, so nobody waits
		time.Sleep(time.Second)
		ask("a", "hit [10.0.0.3] after 0s")
		s.fail.Store(true)
		time.Sleep(2 * maxStale)
		ask("a", "error [] after 100ms")
	})
}

func TestCacheNeverKeepsTTLZero(t *testing.T) {
	withCache(t, func(_ *Cache, s *counting, ask func(string, string)) {
		ask("expired", "miss [10.0.0.1] after 100ms")
		time.Sleep(20 * time.Second)
		ask("refreshed", "miss [10.0.0.2] after 100ms")
		time.Sleep(81 * time.Second)
		s.zeroTTL.Store(true)
		ask("new", "miss [10.0.0.3] after 100ms")
		ask("expired", "miss [10.0.0.4] after 100ms")
		ask("refreshed", "hit [10.0.0.2] after 0s")
		time.Sleep(time.Second)
		s.fail.Store(true)
		for _, name := range []string{"new", "expired", "refreshed"} {
			ask(name, "error [] after 100ms")
		}
	})
}

func TestCacheKeepsDenialsBriefly(t *testing.T) {
	withCache(t, func(_ *Cache, s *counting, ask func(string, string)) {
		ask("missing", "miss [] after 100ms")
		ask("missing", "hit [] after 0s")
		time.Sleep(maxNegativeTTL)
		s.fail.Store(true)
		ask("missing", "error [] after 100ms")
	})
}

func TestCacheDropsTheLeastRecentlyUsed(t *testing.T) {
	withCache(t, func(_ *Cache, _ *counting, ask func(string, string)) {
		for i, name := range []string{"a", "b", "c"} {
			ask(name, fmt.Sprintf("miss [10.0.0.%d] after 100ms", i+1))
		}
		ask("a", "hit [10.0.0.1] after 0s")
		ask("d", "miss [10.0.0.4] after 100ms")
		ask("a", "hit [10.0.0.1] after 0s")
		ask("b", "miss [10.0.0.5] after 100ms")
	})
}

func TestCacheSharesALookupThatOutlivesItsFirstAsker(t *testing.T) {
	withCache(t, func(c *Cache, _ *counting, ask func(string, string)) {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
		defer cancel()
		if _, err := c.Lookup(ctx, "a"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() { ask("a", "miss [10.0.0.1] after 90ms") })
		}
		wg.Wait()
	})
}

func TestCacheBoundsItsLookups(t *testing.T) {
	withCache(t, func(c *Cache, s *counting, _ func(string, string)) {
		s.hang.Store(true)
		gone, cancel := context.WithCancel(context.Background())
		cancel()
		for i := range maxPending {
			_, _ = c.Lookup(gone, fmt.Sprint(i))
		}
		if _, err := c.Lookup(context.Background(), "one more"); !errors.Is(err, ErrBusy) {
			t.Errorf("got %v", err)
		}
	})
}
