package labtest

import (
	"slices"
	"sync"
	"testing"
	"time"
)

// All runs do n times at once, or so far apart, and reports how many have failed.
func All(t testing.TB, what string, n int, apart time.Duration, do func(i int) error) {
	t.Helper()
	errs := make([]error, n)
	start := time.Now()
	var wg sync.WaitGroup
	for i := range n {
		time.Sleep(time.Until(start.Add(time.Duration(i) * apart)))
		wg.Go(func() { errs[i] = do(i) })
	}
	wg.Wait()
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) > 0 {
		t.Errorf("%d of %d %s failed; the first: %v", len(errs), n, what, errs[0])
	}
}
