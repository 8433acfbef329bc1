package gateway

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/noproxy"
)

// Carrier connects through a gateway, and by Plain where it cannot.
type Carrier struct {
	Pool   *Pool
	Plain  path.Each
	Runner *dial.Runner
	// Exclude lists the addresses that always go by Plain.
	Exclude  *noproxy.List
	Observer Observer
}

// Observer follows a Carrier and its Pool. Its methods must not wait.
type Observer interface {
	// Changed is told when new streams begin to use a gateway, and with an error when they cease to.
	Changed(gateway string, err error)
	// Recovered is told when a session gets through again, and Lost when one ends and cuts streams.
	Recovered(gateway string, pause mux.Pause)
	Lost(gateway string, err error)
	// Answered is told of each answer from a gateway, and Missed of each dial that went by Plain for want of one.
	Answered()
	Missed()
	// Detoured is told of each dial that has connected by another way to what a gateway cannot reach.
	Detoured(name string, failure *fault.Error)
}

// Connect implements path.Carrier.
func (c *Carrier) Connect(ctx context.Context, d *dial.Dial, goal path.Goal) error {
	carried := slices.DeleteFunc(slices.Clone(goal.Addresses), c.excludes)
	if len(carried) == 0 {
		return c.Plain.Connect(ctx, d, goal)
	}
	r := &request{Carrier: c, goal: goal, carried: carried, began: time.Now()}
	return r.connect(d)
}

func (c *Carrier) excludes(address string) bool {
	to, err := target.Parse(address)
	if err != nil {
		return false
	}
	_, excluded := c.Exclude.Match(to.Host, to.Port)
	return excluded
}

// Way is a carrier that has no other way to go by.
type Way struct {
	// Gateway names it. It is empty for the agents.
	Gateway string
	Carrier path.Carrier
}

// ByAgent returns the way past all gateways.
func (c *Carrier) ByAgent() Way { return Way{Carrier: c.Plain} }

// ByGateway returns a way for each gateway that it finds.
func (c *Carrier) ByGateway(ctx context.Context) (ways []Way) {
	for _, s := range c.Pool.all(ctx) {
		ways = append(ways, Way{s.name, bySession{Carrier: c, session: s}})
	}
	return ways
}

// bySession is a path.Carrier that goes by one session.
type bySession struct {
	*Carrier
	session *session
	// connected, if not nil, is set once the gateway has.
	connected *atomic.Bool
}

func (b bySession) Connect(_ context.Context, d *dial.Dial, goal path.Goal) error {
	attempts := make([]dial.Attempt, len(goal.Addresses))
	for i, address := range goal.Addresses {
		attempts[i] = b.attempt(goal, address)
	}
	return d.Try(attempts)
}
