package gateway

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/tunnel/agents"
)

const (
	// sessionTries is how many sessions a dial tries, since one may have just ended, or begun to drain.
	sessionTries = 2
	// A way is waited for alone for perAddress, and so long again for each of its first leadAddresses.
	perAddress    = 250 * time.Millisecond
	leadAddresses = 3
	// together is how much later the agents start while the target fails by both ways. It then fails as soon as by one.
	together = 10 * time.Millisecond
	// busyAgent is how long an agent on a busy node may take, beyond the round trips, to tell of a refused dial.
	busyAgent = 500 * time.Millisecond
	// lastWait is how long a dial that no agent serves waits for a session. That is time to get past a frozen gateway.
	lastWait = 3 * time.Second
)

var errNoSession = fault.Newf(fault.Gateway, fault.Unreachable, "there is no session")

// request is one dial. It has three ways: a gateway, the agents, and another gateway if no agent serves.
// The agents come first while that gateway is known not to reach the target.
type request struct {
	*Carrier
	goal    path.Goal
	carried []string // the addresses that a gateway may have
	began   time.Time
	// blocked holds the sessions whose gateways have lately failed to reach the goal.
	blocked []*session
	// asked is the first way's session, once it has one.
	asked atomic.Pointer[asking]
	// connected is set once a gateway has, though its address may yet await a lookup.
	connected atomic.Bool
}

type asking struct {
	session *session
	at      time.Time
}

func (r *request) connect(d *dial.Dial) error {
	usable := r.Pool.usableSessions()
	for _, s := range usable {
		if !r.failingSince(s).IsZero() {
			r.blocked = append(r.blocked, s)
		}
	}
	gateway, agents := 0, 1
	agentsDue := r.agentsDue
	if len(usable) > 0 && len(r.blocked) == len(usable) {
		agentsDue = r.after(together)
		if !r.agentsFailedSince(r.failingSince(usable[0])) {
			gateway, agents = 1, 0
		}
	}

	var ways [3]dial.Way
	ways[gateway] = dial.Way{Connect: r.byGateway, Due: r.after(r.lead())}
	ways[agents] = dial.Way{Connect: r.byAgents, Due: agentsDue}
	ways[2] = dial.Way{Connect: r.byAnotherGateway, Due: func(failures []error) time.Duration {
		if fault.IsTunnelDown(failures[agents]) {
			return 0
		}
		return dial.Never
	}}
	failures := d.TryWays(ways[:]...)
	if failures != nil {
		return r.blame(failures[gateway], failures[agents], failures[2])
	}
	r.noteWinner(d.Winner())
	return nil
}

func (r *request) agentsKey(address string) dial.Key {
	return dial.Key{Carrier: agents.Carrier, Address: address}
}

// failingSince is zero unless a gateway fails for some address, and works for none.
func (r *request) failingSince(s *session) (since time.Time) {
	for _, address := range r.carried {
		last := r.Runner.History.Of(s.key(address))
		if last.Works() {
			return time.Time{}
		}
		if last.Err != nil && since.IsZero() {
			since = last.FailingSince
		}
	}
	return since
}

// agentsFailedSince reports whether they have for some address, and work for none. An older failure is of another outage.
func (r *request) agentsFailedSince(since time.Time) (failed bool) {
	for _, address := range r.carried {
		last := r.Runner.History.Of(r.agentsKey(address))
		if last.Works() {
			return false
		}
		failed = failed || last.Err != nil && !last.Failed.Before(since)
	}
	return failed
}

func (r *request) after(delay time.Duration) func([]error) time.Duration {
	return func([]error) time.Duration { return delay - time.Since(r.began) }
}

func (r *request) lead() time.Duration {
	addresses := time.Duration(min(len(r.carried), leadAddresses))
	return max(perAddress+addresses*r.Runner.Link.Patience(perAddress), r.Pool.extraWait()/2)
}

// agentsDue waits for a gateway that has had the request, and has connected to nobody there for too long.
// One that has not had it needs nothing: its session is in trouble, and will soon fail the request.
func (r *request) agentsDue([]error) time.Duration {
	asked := r.asked.Load()
	if asked == nil || r.connected.Load() {
		return perAddress
	}
	since, lead := asked.at, r.lead()
	for _, address := range r.carried {
		last := r.Runner.History.Of(asked.session.key(address))
		lead = max(lead, 2*last.Usual)
		if last.Succeeded.After(since) {
			since = last.Succeeded // it is only busy
		}
	}
	wait := lead - time.Since(since)
	if wait <= 0 && !asked.session.HeardSince(asked.at) {
		return perAddress
	}
	return wait
}

func (r *request) byGateway(ctx context.Context, d *dial.Dial) error {
	var err error = errNoSession
	for try := 0; try < sessionTries || r.waitsOut(err); try++ {
		s := r.Pool.acquire(ctx, r.blocked, r.began)
		if s == nil {
			break
		}
		r.asked.Store(&asking{s, time.Now()})
		err = r.by(ctx, d, s)
		if !isSessions(err) || !d.CanGoOn() {
			return err
		}
		r.asked.Store(nil)
	}
	if ctx.Err() == nil {
		r.Observer.Missed()
	}
	return err
}

// waitsOut reports whether a session's failure is a pause, and the dial has patience left for it.
func (r *request) waitsOut(err error) bool {
	_, refused := errors.AsType[*mux.Refusal](err)
	return !refused && time.Since(r.began) < r.Pool.extraWait()
}

func (r *request) by(ctx context.Context, d *dial.Dial, s *session) error {
	goal := r.goal
	goal.Addresses = r.carried
	return bySession{r.Carrier, s, &r.connected}.Connect(ctx, d, goal)
}

func (r *request) byAgents(ctx context.Context, d *dial.Dial) error {
	// Where a gateway has been asked, a quick failure is likely. It is worth a short wait to give it as a reply.
	var hold time.Duration
	if asked := r.asked.Load(); asked != nil {
		hold = 2*asked.session.RoundTrip() + busyAgent
	}
	held := path.Each(func(address string, hop fault.Hop) dial.Attempt {
		attempt := r.Plain(address, hop)
		attempt.Hold = hold
		return attempt
	})
	return held.Connect(ctx, d, r.goal)
}

// byAnotherGateway needs no agent only if the gateways are attached.
func (r *request) byAnotherGateway(ctx context.Context, d *dial.Dial) error {
	var s *session
	asked := r.asked.Load()
	switch {
	case !r.Pool.finder.address.Attached:
	case asked == nil:
		s = r.Pool.awaitSearch(ctx, r.began.Add(lastWait))
	default:
		s = r.Pool.another(ctx, asked.session)
	}
	if s == nil {
		return errNoSession
	}
	return r.by(ctx, d, s)
}

// isSessions reports a failure that says nothing of the target.
func isSessions(err error) bool {
	failure, ok := errors.AsType[*fault.Error](err)
	return ok && failure.Hop == fault.Gateway && failure.Gateway == ""
}

// blame picks the failure to report: the target's own word, or else its silence, or else the lack of a way.
func (r *request) blame(byGateway, byAgents, byAnother error) error {
	var ofTarget []*fault.Error
	for _, err := range []error{byGateway, byAgents, byAnother} {
		failure := fault.Blame(err, r.goal.Hop, fault.Unreachable)
		if failure != nil && failure.Hop == r.goal.Hop && !isSessions(failure) {
			ofTarget = append(ofTarget, failure)
		}
	}
	if len(ofTarget) == 0 {
		return cmp.Or(byAgents, byGateway, byAnother)
	}
	r.Observer.Answered() // whatever the lack of an agent has said since
	if len(ofTarget) == 1 && r.isGatewaysOwn(ofTarget[0]) {
		return asGateways(ofTarget[0])
	}
	word := slices.IndexFunc(ofTarget, func(failure *fault.Error) bool { return failure.Cause != fault.Timeout })
	return ofTarget[max(word, 0)]
}

// isGatewaysOwn reports whether an agent has reached the address while that gateway could not.
func (r *request) isGatewaysOwn(failure *fault.Error) bool {
	asked := r.asked.Load()
	if asked == nil || failure.Gateway != asked.session.name {
		return false
	}
	byGateway := r.Runner.History.Of(asked.session.key(failure.Address))
	byAgent := r.Runner.History.Of(r.agentsKey(failure.Address))
	return byGateway.Err != nil && byAgent.Works() && byAgent.Succeeded.After(byGateway.FailingSince)
}
