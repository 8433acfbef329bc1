package gateway

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/noproxy"
)

// sessionTries is how many sessions a dial tries, since one may have just ended, or begun to drain.
const sessionTries = 2

// Carrier connects through a gateway, and by Plain where it cannot.
type Carrier struct {
	Pool  *Pool
	Plain path.Each
	Link  *dial.Link
	// Exclude lists the addresses that always go by Plain.
	Exclude *noproxy.List
	// Answered is told of each answer from a gateway, and Missed of each dial that went by Plain for want of one.
	Answered, Missed func()
}

// Connect implements path.Carrier.
func (c *Carrier) Connect(ctx context.Context, d *dial.Dial, addresses []string, hop fault.Hop) error {
	if !slices.ContainsFunc(addresses, c.carries) {
		return c.Plain.Connect(ctx, d, addresses, hop)
	}
	start := time.Now()
	r := &request{Carrier: c, dial: d, hop: hop, untried: slices.Clone(addresses)}
	for range sessionTries {
		s := c.Pool.acquire(ctx)
		if s == nil {
			break
		}
		if err := r.try(s); r.isOver(err) {
			return err
		}
	}
	if ctx.Err() == nil {
		c.Missed()
	}
	err := c.Plain.Connect(ctx, d, r.untried, hop)

	// An attached gateway needs no agent, so one that is still being looked for is worth a wait.
	if !c.Pool.Finder.Address.Attached || !fault.IsTunnelDown(err) || !d.CanGoOn() {
		return err
	}
	s := c.Pool.awaitAttempts(ctx, start.Add(lastWait))
	if s == nil {
		return err
	}
	if last := r.try(s); r.isOver(last) {
		return last
	}
	return err
}

func (c *Carrier) carries(address string) bool {
	to, err := target.Parse(address)
	if err != nil {
		return true
	}
	_, excluded := c.Exclude.Match(to.Host, to.Port)
	return !excluded
}

// request is one dial's way through the sessions.
type request struct {
	*Carrier
	dial *dial.Dial
	hop  fault.Hop
	// untried holds the addresses that have not failed for a reason of their own.
	untried []string
}

func (r *request) isOver(err error) bool {
	return err == nil || len(r.untried) == 0 || !r.dial.CanGoOn()
}

// try asks one session for each address.
func (r *request) try(s *session) error {
	var attempts []dial.Attempt
	for _, address := range r.untried {
		attempt := r.attempt(s, address)
		if !r.carries(address) {
			attempt = r.Plain(address, r.hop)
		}
		explain := attempt.Explain
		attempt.Explain = func(err error) (dial.Scope, error) {
			scope, err := explain(err)
			if scope == dial.OfAddress {
				r.untried = slices.DeleteFunc(r.untried, func(other string) bool { return other == address })
			}
			return scope, err
		}
		attempts = append(attempts, attempt)
	}
	return r.dial.Try(attempts)
}

// explain tells a target's failure from a session's, and keeps new streams from a session that will not serve them.
// One that is paused needs nothing: it takes streams again when it gets through.
func (r *request) explain(s *session, err error) (dial.Scope, error) {
	refusal, refused := errors.AsType[*mux.Refusal](err)
	switch {
	case refused && refusal.Cause == mux.Busy:
		r.Pool.spare(s)
	case refused && refusal.Cause == mux.Draining:
		r.Pool.retire(s)
	case refused, errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return dial.OfAddress, fault.Blame(err, r.hop, fault.Unreachable)
	}
	return dial.OfAll, fault.Blame(err, fault.Gateway, fault.Unreachable)
}
