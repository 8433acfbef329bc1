package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
)

const (
	// A gateway that cannot reach an address tries it again when a dial goes there, from minRecheck to maxRecheck after its last failure.
	minRecheck = 2 * time.Second
	maxRecheck = 45 * time.Second
	// recheckLimit is longer than a gateway gives its own dial.
	recheckLimit = 7 * time.Second
)

// errOvertaken stands in the history until the gateway has told of a failure itself.
var errOvertaken = errors.New("another way connected first")

// noteWinner looks into each gateway that was asked, or passed over, and is not the one that has connected.
func (r *request) noteWinner(winner dial.Key) {
	if !slices.Contains(r.carried, winner.Address) {
		return
	}
	history := &r.Runner.History
	losers := r.blocked
	if asked := r.asked.Load(); asked != nil && !slices.Contains(losers, asked.session) {
		losers = append(losers, asked.session)
	}
	for _, s := range losers {
		key := s.key(winner.Address)
		if key == winner {
			continue
		}
		if history.Of(key).Err == nil {
			history.Fail(key, errOvertaken, time.Since(r.began))
		}
		last := history.Of(key)
		if failure, told := errors.AsType[*fault.Error](last.Err); told {
			r.Observer.Detoured(r.goal.Name, asGateways(failure))
		}
		if recheckIsDue(last) {
			r.recheck(s, r.goal, winner.Address)
		}
	}
}

func recheckIsDue(last dial.Outcome) bool {
	pause := min(max(last.Failed.Sub(last.FailingSince)/2, minRecheck), maxRecheck)
	return errors.Is(last.Err, errOvertaken) || time.Since(last.Failed) > mux.Jitter(pause)
}

// recheck has s try an address again with nobody waiting for it, unless it is busy with another. The outcome goes into the history.
func (c *Carrier) recheck(s *session, goal path.Goal, address string) {
	if !s.rechecking.CompareAndSwap(false, true) {
		return
	}
	last := c.Runner.History.Of(s.key(address)).Err
	go func() {
		defer s.rechecking.Store(false)
		var failure *fault.Error
		if opening, ok := errors.AsType[unanswered](last); ok {
			failure = c.compareOpenings(s, goal, address, opening)
		} else {
			failure = c.connectAndClose(s, goal, address)
		}
		// The dial that has raised the doubt has yet to be told of.
		if _, told := errors.AsType[*fault.Error](last); failure != nil && !told {
			c.Observer.Detoured(goal.Name, asGateways(failure))
		}
	}()
}

// connectAndClose returns the gateway's failure to reach address, if it has one.
func (c *Carrier) connectAndClose(s *session, goal path.Goal, address string) *fault.Error {
	ctx, cancel := context.WithTimeout(c.Pool.life, recheckLimit)
	defer cancel()
	goal.Addresses = []string{address}
	result, err := c.Runner.Run(ctx, func(ctx context.Context, d *dial.Dial) error {
		return bySession{Carrier: c, session: s}.Connect(ctx, d, goal)
	})
	if err == nil {
		_ = result.Conn.Close()
		return nil
	}
	if failure := fault.Blame(err, goal.Hop, fault.Unreachable); failure.Gateway != "" {
		return failure
	}
	return nil
}

// asGateways turns what a gateway says of a target into its own failure.
func asGateways(failure *fault.Error) *fault.Error {
	detail := fmt.Errorf("it cannot reach what another way can: %w", cmp.Or[error](failure.Err, failure.Cause))
	return fault.New(fault.Gateway, failure.Cause, detail).At(failure.Address, failure.Gateway)
}
