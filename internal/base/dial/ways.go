package dial

import (
	"context"
	"time"
)

// Way is one means of connecting, such as by a gateway or by the agents.
type Way struct {
	// Connect calls [Dial.Try] on the Dial that it is given, and returns nil once that has.
	Connect func(context.Context, *Dial) error
	// Due returns how much longer the ways before this one are waited for alone, or Never if this one is not to be taken yet.
	// It is given their failures so far. The first way has none.
	Due func(failures []error) time.Duration
}

// TryWays staggers ways until one has connected, and then returns nil. Otherwise it returns
// each way's failure, which is nil for one that was not taken or did not end.
func (d *Dial) TryWays(ways ...Way) (failures []error) {
	failures = make([]error, len(ways))
	connect := func(life context.Context, n int) (struct{}, error) {
		way := *d
		way.life = life
		ctx, cancel := d.bounded(life)
		defer cancel()
		return struct{}{}, ways[n].Connect(ctx, &way)
	}
	due := func(progress Progress) time.Duration {
		if progress.Started == len(ways) || !d.CanGoOn() {
			return Never
		}
		wait := ways[progress.Started].Due(failures)
		switch {
		case wait == Never:
			return Never
		case progress.Running == 0:
			return 0
		case d.turn.isTaken():
			return nextAttemptAfter // another stream could only wait for the one that has the turn
		}
		return wait
	}
	failed := func(n int, err error) (final bool) {
		failures[n] = err
		return d.conn.isSpent()
	}
	_, err := Hedge[struct{}]{Try: connect, Due: due, Failed: failed}.Run(d.life)
	if err == nil {
		return nil
	}
	return failures
}
