package dial

import (
	"context"
	"slices"
	"time"
)

// nextAttemptAfter is RFC 8305's delay between a name's addresses.
const nextAttemptAfter = 250 * time.Millisecond

// Try staggers attempts until one has connected. It must be given at least one. Those that have lately failed come last.
func (d *Dial) Try(attempts []Attempt) error {
	list := &list{Dial: d, pursuits: d.order(attempts)}
	defer list.releaseTurn()
	if len(attempts) == 1 {
		err := list.pursuits[0].run(d.life)
		if err != nil {
			list.failed(0, err)
		}
		return list.failure
	}
	_, err := Hedge[struct{}]{Try: list.try, Due: list.due, Failed: list.failed}.Run(d.life)
	if err != nil {
		return list.failure
	}
	return nil
}

func (d *Dial) order(attempts []Attempt) []*pursuit {
	var working, failing []*pursuit
	for _, attempt := range attempts {
		p := &pursuit{Attempt: attempt, dial: d, last: d.runner.History.Of(attempt.Key)}
		if p.last.failing() {
			failing = append(failing, p)
		} else {
			working = append(working, p)
		}
	}
	return slices.Concat(working, failing)
}

// list is one call of Try.
type list struct {
	*Dial
	pursuits []*pursuit
	// failure is the one to report so far: the earliest of the widest scope.
	failure error
	scope   Scope
	hasTurn bool
}

func (l *list) try(ctx context.Context, n int) (struct{}, error) {
	return struct{}{}, l.pursuits[n].run(ctx)
}

func (l *list) due(progress Progress) time.Duration {
	if progress.Started == len(l.pursuits) || !l.CanGoOn() {
		return Never
	}
	latest := l.pursuits[progress.Started-1]
	delay := latest.Link.Patience(max(nextAttemptAfter, min(2*latest.last.Usual, maxPatience)))
	if l.turn.isTaken() {
		return delay // another stream could only wait for the one that has the turn
	}
	return Staggered(len(l.pursuits), delay)(progress)
}

func (l *list) failed(n int, err error) (final bool) {
	p := l.pursuits[n]
	scope, err := p.explain(err)
	// The turn keeps the others from taking the caller's bytes while they are being cancelled.
	l.hasTurn = scope == OfAll && l.turn.takeIfFree()
	final = p.spent || l.hasTurn
	if l.failure == nil || scope > l.scope || final {
		l.failure = err
		l.scope = scope
	}
	return final
}

func (l *list) releaseTurn() {
	if l.hasTurn {
		l.turn.release()
	}
}
