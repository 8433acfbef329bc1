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
)

const (
	// A gateway that cannot reach an address tries it again when a dial goes there, from minRecheck to maxRecheck after its last failure.
	minRecheck = 2 * time.Second
	maxRecheck = time.Minute
	// recheckLimit is longer than a gateway gives its own dial.
	recheckLimit = 7 * time.Second
	// A handshake that is given up after unansweredAfter keeps its address from that gateway for
	// unansweredFor. No recheck can tell, since such a way connects, as one with too small an MTU does.
	unansweredAfter = 2 * time.Second
	unansweredFor   = 5 * time.Minute
)

// These stand in the history for a gateway's failure that it has not told of itself.
var (
	errOvertaken  = errors.New("another way connected first")
	errUnanswered = errors.New("a TLS handshake was not answered")
)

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
		if recheckIsDue(last) && s.rechecking.CompareAndSwap(false, true) {
			go r.recheck(s, winner.Address, last)
		}
	}
}

func recheckIsDue(last dial.Outcome) bool {
	switch {
	case errors.Is(last.Err, errOvertaken):
		return true
	case errors.Is(last.Err, errUnanswered):
		return time.Since(last.Failed) > unansweredFor
	}
	pause := min(max(last.Failed.Sub(last.FailingSince)/2, minRecheck), maxRecheck)
	return time.Since(last.Failed) > mux.Jitter(pause)
}

// recheck has s connect to address and close, with nobody waiting for it. The dial's outcome goes into the history.
func (r *request) recheck(s *session, address string, last dial.Outcome) {
	defer s.rechecking.Store(false)
	ctx, cancel := context.WithTimeout(r.Pool.life, recheckLimit)
	defer cancel()
	result, err := r.Runner.Run(ctx, func(_ context.Context, d *dial.Dial) error {
		return d.Try([]dial.Attempt{r.attempt(s, r.goal, address)})
	})
	if err == nil {
		_ = result.Conn.Close()
		return
	}
	// The dial that overtook this gateway has yet to be told of.
	failure := fault.Blame(err, r.goal.Hop, fault.Unreachable)
	if errors.Is(last.Err, errOvertaken) && failure.Hop == r.goal.Hop && !isSessions(failure) {
		r.Observer.Detoured(r.goal.Name, asGateways(failure))
	}
}

// asGateways turns what a gateway says of a target into its own failure.
func asGateways(failure *fault.Error) *fault.Error {
	detail := fmt.Errorf("it cannot reach what another way can: %w", cmp.Or[error](failure.Err, failure.Cause))
	return fault.New(fault.Gateway, failure.Cause, detail).At(failure.Address, failure.Gateway)
}
