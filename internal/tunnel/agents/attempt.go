package agents

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

// Carrier is in the key of each attempt.
const Carrier = "konnectivity"

const (
	// A dial that meets no agent is made dial.BlindStreams times, and up to maxMisses if probes find one.
	maxMisses = 24
	// If they find none, the dials to such hosts share doomedRate streams a second for doomedFor.
	doomedRate = 8
	doomedFor  = 2 * time.Second
	// A Service goes on for a moment to pick a server that is gone. A dial tries up to maxServers within
	// serverSearch. A connection that was dropped says less, and is always tried staleTries times.
	maxServers   = 10
	serverSearch = time.Second
	staleTries   = 3
)

// attempt is one dial's way to one address. It is a [dial.Agents].
type attempt struct {
	agents  *Agents
	host    *host
	address string
	began   time.Time
	// These count its streams that met no agent, that met no server, and that were closed without a word.
	misses, unreached int
	unexplained       atomic.Int32
}

// Attempt has an agent connect to address.
func (a *Agents) Attempt(address string) dial.Attempt {
	a.mu.Lock()
	defer a.mu.Unlock()
	t := &attempt{agents: a, host: a.hostOf(address), address: address}
	return dial.Attempt{Key: dial.Key{Carrier: Carrier, Address: address}, Open: t.open, Explain: explain, Link: a.link, Agents: t}
}

func explain(failure error) (dial.Scope, error) {
	switch {
	case errors.Is(failure, wire.ErrNoAgent): // a server can choose the agent by the address
		return dial.OfCarrier, failure
	case errors.Is(failure, wire.ErrUnreachable), errors.Is(failure, wire.ErrAgentSilent):
		return dial.OfAll, failure
	}
	return dial.OfAddress, failure
}

// Admit refuses a host that has no agent, once such dials have had their share.
// While all of a host's agents are frozen, dials share a probe, and leave nothing in the server.
func (t *attempt) Admit(ctx context.Context) error {
	a := t.agents
	if t.began.IsZero() {
		t.began = time.Now()
		a.mu.Lock()
		a.allowance = min(a.allowance+earned, maxAllowance)
		a.mu.Unlock()
	}
	if t.isDoomed() && !a.doomedDials.Allow() {
		return wire.ErrNoAgent
	}
	if !errors.Is(a.verdict(t.host), wire.ErrAgentSilent) {
		return nil
	}
	_, verdict := a.awaitAnswer(ctx, t.host, t.began)
	err := cmp.Or(verdict, ctx.Err())
	if err != nil {
		trace.Note(ctx, trace.Agent, t.address, t.began, err)
	}
	return err
}

func (t *attempt) isDoomed() bool {
	last := t.agents.history.Of(t.host.served())
	return errors.Is(last.Err, wire.ErrNoAgent) && within(last.Failed, doomedFor)
}

func (t *attempt) open(ctx context.Context, rival bool) (net.Conn, error) {
	t.agents.mu.Lock()
	mode := t.agents.mode
	t.agents.mu.Unlock()
	if mode == nil {
		return nil, net.ErrClosed
	}
	start := time.Now()
	conn, err := mode.Open(ctx, t.address, rival)
	if early, ok := conn.(Early); ok {
		return &stream{Early: early, attempt: t, began: time.Now()}, nil
	}
	t.learn(err, time.Since(start), rival)
	return conn, err
}

// learn notes what a stream's answer, or its failure, says of the agents.
func (t *attempt) learn(err error, took time.Duration, rival bool) {
	a := t.agents
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case err == nil:
		a.noteAnswer(t.host, took)
		if rival {
			a.renew()
		}
	case wire.FromAgent(err):
		a.noteAnswer(t.host, 0)
	}
}

func (t *attempt) Again(ctx context.Context, failure error) bool {
	switch {
	case errors.Is(failure, errUnexplained):
		return true
	case errors.Is(failure, wire.ErrNoAgent):
		return t.anotherServerHasAgent(ctx)
	case errors.Is(failure, wire.ErrUnreachable):
		return t.anotherServerLives(errors.Is(failure, wire.ErrStale))
	}
	return false
}

func (t *attempt) anotherServerHasAgent(ctx context.Context) bool {
	t.misses++
	switch {
	case t.isDoomed(), t.misses >= maxMisses:
		return false
	case t.misses < dial.BlindStreams:
		return true
	}
	answered, _ := t.agents.awaitAnswer(ctx, t.host, t.began)
	return answered
}

func (t *attempt) anotherServerLives(stale bool) bool {
	a := t.agents
	a.mu.Lock()
	defer a.mu.Unlock()
	t.unreached++
	switch {
	case stale && t.unreached < staleTries:
		return true
	case within(a.noServer, serverSearch): // another dial has just searched in vain
		return false
	case t.unreached < maxServers && within(t.began, serverSearch):
		return true
	}
	a.noServer = time.Now()
	return false
}

func (t *attempt) Suspect(since time.Time) {
	t.agents.mu.Lock()
	defer t.agents.mu.Unlock()
	t.agents.ask(t.host, since, true)
}

func (t *attempt) Lost() bool {
	t.agents.mu.Lock()
	defer t.agents.mu.Unlock()
	return t.agents.isLost()
}

func (t *attempt) AllowRival(began time.Time) bool {
	a := t.agents
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.verdict(t.host) == nil && a.spend(t.host, began)
}

func (*attempt) Missed(err error) bool {
	return errors.Is(err, wire.ErrNoAgent) || errors.Is(err, wire.ErrUnreachable)
}

func (*attempt) Refused(err error) bool { return wire.FromAgent(err) }
