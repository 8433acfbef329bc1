package relay

import (
	"context"
	"time"

	"github.com/kegress/kegress/internal/core/fault"
)

const (
	// longestCall is the most that kube-apiserver waits for a webhook.
	longestCall = 30 * time.Second
	// restAfter tells the end of an answer from a gap in it.
	restAfter = 50 * time.Millisecond
)

// EndBetweenCalls is for a drain that lasts until ctx's deadline. A client's pool goes on using its connections meanwhile,
// so the deadline would meet a call on each busy one. If the drain is long enough for a call to finish in either half,
// its last part aborts each client as soon as that has had its answer. stop reports whether it has aborted any.
func EndBetweenCalls(ctx context.Context, clients func() []*Client, reason *fault.Error) (stop func() (aborted bool)) {
	deadline, ok := ctx.Deadline()
	if !ok || time.Until(deadline).Round(time.Second) < 2*longestCall {
		return func() bool { return false }
	}
	ctx, cancel := context.WithCancel(ctx)
	result := make(chan bool, 1)
	go func() {
		aborted := false
		var seen map[*Client]int64
		for pause := time.Until(deadline) - longestCall; ; pause = restAfter {
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				result <- aborted
				return
			}
			now := map[*Client]int64{}
			for _, c := range clients() {
				now[c] = c.in.steps.Load() + c.out.steps.Load()
				if before, known := seen[c]; known && before == now[c] && !c.asked.Load() && !c.in.waiting() {
					c.Abort(reason)
					aborted = true
				}
			}
			seen = now
		}
	}()
	return func() bool {
		cancel()
		return <-result
	}
}
