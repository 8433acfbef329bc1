package gateway

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
)

// An old server keeps each dial that it has given to a hung gateway. So a dial to the common
// door is waited for, and not made again, and a side door that was silent is left alone.
const (
	// commonLimit is how long the common door is waited for, and pairLimit a pair of side doors.
	commonLimit = time.Minute
	pairLimit   = 3 * time.Second
	// Once one door of a pair is refused, the other has as long again, and at least doorPatience.
	doorPatience = 200 * time.Millisecond
	silentFor    = 5 * time.Minute
	// Rounds of the side doors that find nothing are from minRest to maxRest apart.
	minRest = 2 * time.Second
	maxRest = time.Minute
	// serverTries allows for a server that is gone, or has no link at all.
	serverTries = 3
)

// errNotAttached is an agent's refusal of a gateway's name.
var errNotAttached = errors.New("no such gateway is attached to the Konnectivity server")

// isRefused reports that the server has no link of that name.
func isRefused(err error) bool {
	return errors.Is(err, errNotAttached) || errors.Is(err, fault.NoAgent)
}

// doors gets tickets from attached gateways.
type doors struct {
	// call makes one dial, and returns once the gateway has spoken.
	call path.DialFunc

	mu        sync.Mutex
	silent    map[string]time.Time // by the names of side doors
	rest      time.Duration
	nextRound time.Time
}

// find returns a ticket from any gateway but those passed. The side doors are tried only for that, or if the common one is silent.
func (d *doors) find(ctx context.Context, passed []mux.ID) (mux.Ticket, error) {
	if len(passed) > 0 {
		return d.askSideDoors(ctx, passed)
	}
	ask := func(ctx context.Context, n int) (mux.Ticket, error) {
		if n == 0 {
			return d.askCommonDoor(ctx)
		}
		return d.askSideDoors(ctx, nil)
	}
	due := func(progress dial.Progress) time.Duration {
		if progress.Running > 1 {
			return dial.Never
		}
		return max(nextAfter-time.Since(progress.Latest), d.untilNextRound())
	}
	isCommon := func(n int, _ error) bool { return n == 0 }
	return dial.Hedge[mux.Ticket]{Try: ask, Due: due, Failed: isCommon}.Run(ctx)
}

func (d *doors) askCommonDoor(ctx context.Context) (ticket mux.Ticket, err error) {
	ctx, cancel := context.WithTimeout(ctx, commonLimit)
	defer cancel()
	for range serverTries {
		ticket, err = d.ask(ctx, mux.AnyDoor)
		if !fault.IsTunnelDown(err) {
			break
		}
	}
	if err == nil {
		d.forgive()
	}
	return ticket, err
}

// askSideDoors makes one round, pair by pair, unless the last was too recent.
func (d *doors) askSideDoors(ctx context.Context, passed []mux.ID) (mux.Ticket, error) {
	if !d.beginRound() {
		return mux.Ticket{}, errNoOther
	}
	for bit := range mux.SideDoors {
		ticket, err := d.askPair(ctx, d.pair(bit, passed))
		if err == nil {
			d.endRest()
			return ticket, nil
		}
		if !errors.Is(err, errNextPair) {
			break
		}
	}
	return mux.Ticket{}, errNoOther
}

var errNextPair = errors.New("another pair may tell the gateways apart")

// askPair asks up to two doors at once.
func (d *doors) askPair(ctx context.Context, names []string) (mux.Ticket, error) {
	if len(names) == 0 {
		return mux.Ticket{}, errNextPair
	}
	start := time.Now()
	asking, giveUp := context.WithCancel(ctx)
	defer giveUp()
	limit := time.AfterFunc(pairLimit, giveUp)
	defer limit.Stop()

	refusals := 0
	ask := func(ctx context.Context, n int) (mux.Ticket, error) { return d.ask(ctx, names[n]) }
	failed := func(n int, err error) (final bool) {
		if isRefused(err) {
			refusals++
			limit.Reset(max(doorPatience, time.Since(start)))
		} else if errors.Is(err, mux.ErrSilent) && ctx.Err() == nil {
			d.markSilent(names[n])
		}
		return false
	}
	ticket, err := dial.Hedge[mux.Ticket]{Try: ask, Due: dial.Staggered(len(names), 0), Failed: failed}.Run(asking)
	// Two refusals show that there is no gateway, and none that it is the servers that are slow or gone.
	if err != nil && refusals == 1 {
		return ticket, errNextPair
	}
	return ticket, err
}

// pair returns those of a bit's doors that are worth a dial.
func (d *doors) pair(bit int, passed []mux.ID) (names []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for value := range 2 {
		name := mux.SideDoor(bit, value)
		isPassed := slices.ContainsFunc(passed, func(id mux.ID) bool { return slices.Contains(id.SharedDoors(), name) })
		if !isPassed && time.Since(d.silent[name]) > silentFor {
			names = append(names, name)
		}
	}
	return names
}

func (d *doors) markSilent(names ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.silent == nil {
		d.silent = map[string]time.Time{}
	}
	for _, name := range names {
		d.silent[name] = time.Now()
	}
}

// forgive is for a gateway that was silent, and has answered.
func (d *doors) forgive() {
	d.endRest()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.silent = nil
}

// beginRound reports whether a round is due, and puts off the next.
func (d *doors) beginRound() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Now().Before(d.nextRound) {
		return false
	}
	d.rest = min(max(2*d.rest, minRest), maxRest)
	d.nextRound = time.Now().Add(mux.Jitter(d.rest))
	return true
}

func (d *doors) endRest() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.rest = 0
	d.nextRound = time.Time{}
}

func (d *doors) untilNextRound() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	return max(time.Until(d.nextRound), 0)
}

func (d *doors) ask(ctx context.Context, name string) (mux.Ticket, error) {
	conn, err := d.dial(ctx, name)
	if err != nil {
		return mux.Ticket{}, err
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	return mux.ReadTicket(conn)
}

func (d *doors) dial(ctx context.Context, name string) (net.Conn, error) {
	conn, err := d.call(ctx, net.JoinHostPort(name, mux.Port))
	failure := fault.BlameTunnel(err, fault.Gateway, fault.Unreachable)
	switch {
	case err == nil:
		return conn, nil
	case ctx.Err() != nil, failure.Hop == fault.Agent && failure.Cause == fault.Timeout:
		return nil, mux.ErrSilent
	case failure.Hop == fault.Gateway && failure.Cause == fault.Unreachable:
		return nil, errNotAttached
	}
	return nil, failure
}
