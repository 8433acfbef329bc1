package dial

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAHedgeTakesTheFirstSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The first is slow, the second fails at once, so the third starts at once.
		takes := []time.Duration{time.Minute, 0, time.Second}
		discarded := make(chan int, 1)
		start := time.Now()
		got, err := Hedge[int]{Due: Staggered(3, 10*time.Second), Try: func(_ context.Context, i int) (int, error) {
			if time.Sleep(takes[i]); i == 1 {
				return 0, errors.New("refused")
			}
			return i + 100, nil
		}, Discard: func(late int) { discarded <- late }}.Run(t.Context())
		if took := time.Since(start); got != 102 || err != nil || took != 11*time.Second {
			t.Errorf("got %d, %v after %s", got, err, took)
		}
		if late := <-discarded; late != 100 {
			t.Errorf("discarded %d", late)
		}
	})
}

func TestAttemptsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		var started atomic.Int64
		_, err := Hedge[int]{Due: Staggered(100, time.Second), Try: func(ctx context.Context, i int) (int, error) {
			if started.Add(1); i < 3 {
				time.Sleep(time.Minute) // and then gives its place to another
				return 0, errors.New("refused")
			}
			<-ctx.Done()
			return 0, ctx.Err()
		}}.Run(ctx)
		if started.Load() != MaxRunning+3 || err == nil {
			t.Errorf("%d attempts ended with %v", started.Load(), err)
		}
	})
}

func TestAHedgeReturnsTheEarliestError(t *testing.T) {
	errs := []error{errors.New("first"), errors.New("second")}
	_, err := Hedge[int]{Due: Staggered(2, time.Hour), Try: func(_ context.Context, i int) (int, error) { return 0, errs[i] }}.Run(t.Context())
	if !errors.Is(err, errs[0]) {
		t.Errorf("got %v", err)
	}
}
