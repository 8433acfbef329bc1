// Package stagger races attempts that start one after another.
package stagger

import (
	"context"
	"time"
)

// MaxRunning bounds the attempts of one race that are under way.
const MaxRunning = 16

type result[T any] struct {
	value T
	err   error
}

// First runs try(0) to try(n-1) and returns the first success. An attempt
// starts when the one before has failed or has run for delay, and not once ctx
// has ended. Late successes go to discard, which may be nil. If all fail, the
// earliest error is returned. Attempts must end with their context.
func First[T any](ctx context.Context, n int, delay time.Duration, try func(context.Context, int) (T, error), discard func(T)) (T, error) {
	if n == 1 {
		return try(ctx, 0)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, over := make(chan result[T]), make(chan struct{})
	defer close(over)
	attempt := func(i int) {
		value, err := try(ctx, i)
		select {
		case results <- result[T]{value, err}:
		case <-over:
			if err == nil && discard != nil {
				discard(value)
			}
		}
	}
	next := time.NewTimer(delay)
	defer next.Stop()
	var earliest result[T]
	for started, failed := 0, 0; ; {
		if started < n && started-failed < MaxRunning && (started == 0 || ctx.Err() == nil) {
			go attempt(started)
			started++
			next.Reset(delay)
		}
		if failed == started {
			return earliest.value, earliest.err
		}
		select {
		case r := <-results:
			if r.err == nil {
				return r.value, nil
			}
			if failed++; failed == 1 {
				earliest = r
			}
		case <-next.C:
		}
	}
}
