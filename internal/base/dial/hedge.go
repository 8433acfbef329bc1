package dial

import (
	"context"
	"math"
	"slices"
	"time"
)

const (
	// MaxRunning bounds the tries of one hedge that are under way.
	MaxRunning = 16
	// Never is when a try is due that will not be made.
	Never = time.Duration(math.MaxInt64)
)

// Hedge runs tries side by side, and takes the first that succeeds. Only Try and Discard run on other goroutines.
type Hedge[T any] struct {
	// Try makes try n. It must end with its context.
	Try func(ctx context.Context, n int) (T, error)
	// Due returns how long to wait before it is asked again, or 0 to start a try. The first try starts unasked.
	Due func(Progress) time.Duration
	// Failed, if set, is told of each failure. If it reports one as final, the hedge ends with that.
	Failed func(n int, err error) (final bool)
	// Discard, if set, is given the successes that come too late.
	Discard func(T)
	// Pair keeps two tries under way at most. A third takes the place of the younger, whose failure is then not told.
	Pair bool
}

// Progress is how far a hedge has come.
type Progress struct {
	Started, Running int
	// Latest is when the latest try started, and Failed is set if any has failed since.
	Latest time.Time
	Failed bool
}

type tried[T any] struct {
	n     int
	value T
	err   error
}

type underWay struct {
	n      int
	cancel context.CancelFunc
}

// Run returns the first success, a final failure, or else the earliest one. It starts no more tries once ctx has ended.
func (h Hedge[T]) Run(ctx context.Context) (T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan tried[T])
	over := make(chan struct{})
	defer close(over)
	timer := time.NewTimer(Never)
	defer timer.Stop()

	var progress Progress
	var earliest tried[T]
	var running []underWay // oldest first
	ended := ctx.Done()
	for {
		progress.Running = len(running)
		wait := h.due(ctx, progress)
		if wait <= 0 {
			running = h.start(ctx, progress.Started, running, results, over)
			progress = Progress{Started: progress.Started + 1, Latest: time.Now()}
			continue
		}
		if wait == Never && progress.Running == 0 {
			return earliest.value, earliest.err
		}
		timer.Reset(wait)
		select {
		case result := <-results:
			if result.err == nil {
				return result.value, nil
			}
			i := slices.IndexFunc(running, func(try underWay) bool { return try.n == result.n })
			if i < 0 {
				continue
			}
			running[i].cancel()
			running = slices.Delete(running, i, i+1)
			if h.Failed != nil && h.Failed(result.n, result.err) {
				return result.value, result.err
			}
			progress.Failed = true
			if earliest.err == nil {
				earliest = result
			}
		case <-timer.C:
		case <-ended:
			ended = nil
		}
	}
}

func (h Hedge[T]) due(ctx context.Context, progress Progress) time.Duration {
	switch {
	case progress.Started == 0:
		return 0
	case progress.Running >= MaxRunning, ctx.Err() != nil:
		return Never
	}
	return h.Due(progress)
}

// start adds try n to those that are running.
func (h Hedge[T]) start(ctx context.Context, n int, running []underWay, results chan<- tried[T], over <-chan struct{}) []underWay {
	cancel := func() {}
	if h.Pair {
		ctx, cancel = context.WithCancel(ctx)
	}
	if h.Pair && len(running) == 2 {
		running[1].cancel()
		running = running[:1]
	}
	go h.try(ctx, n, results, over)
	return append(running, underWay{n, cancel})
}

func (h Hedge[T]) try(ctx context.Context, n int, results chan<- tried[T], over <-chan struct{}) {
	value, err := h.Try(ctx, n)
	select {
	case results <- tried[T]{n, value, err}:
	case <-over:
		if err == nil && h.Discard != nil {
			h.Discard(value)
		}
	}
}

// Staggered is a [Hedge.Due] for so many tries. Each starts when one has failed, or the last has run for delay.
func Staggered(tries int, delay time.Duration) func(Progress) time.Duration {
	return func(progress Progress) time.Duration {
		switch {
		case progress.Started >= tries:
			return Never
		case progress.Failed:
			return 0
		}
		return delay - time.Since(progress.Latest)
	}
}
