package gateway

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/core/fault"
)

const (
	// attachedGoneAfter leaves a gateway time to find a new server. Until then its door is refused there.
	attachedGoneAfter = 10 * time.Second
	// nextPairAfter is how long one pair of side doors is waited for alone.
	nextPairAfter = 200 * time.Millisecond
	// Once they have led nowhere, they are left alone for sideDoorsRest. It may be the agents that are frozen.
	sideDoorsRest = time.Minute
)

var (
	// errNotAttached is an agent's refusal of a gateway's name.
	errNotAttached = errors.New("no such gateway is attached to the Konnectivity server")
	errNoOther     = errors.New("no other gateway answers")
)

// knock starts a session with an attached gateway. If there is none, that costs one
// dial. The side doors are tried only if the common one is silent, or its gateway is full.
func (f *Finder) knock(ctx context.Context, open func(context.Context, place) (*session, error)) (*session, error) {
	ask := func(ctx context.Context, n int) (mux.Ticket, error) {
		if n == 0 {
			return f.askDoor(ctx, mux.AnyDoor)
		}
		return f.askSideDoors(ctx, nil)
	}
	due := func(progress dial.Progress) time.Duration {
		if progress.Failed {
			return dial.Never
		}
		return dial.Staggered(2, nextAfter)(progress)
	}
	ticket, err := dial.Hedge[mux.Ticket]{Try: ask, Due: due}.Run(ctx)
	if err != nil {
		return nil, err
	}
	s, err := open(ctx, newDoor(f, ticket))
	if _, full := errors.AsType[*mux.Refusal](err); full {
		if other, sideErr := f.askSideDoors(ctx, ticket.Gateway.SharedDoors()); sideErr == nil {
			return open(ctx, newDoor(f, other))
		}
	}
	return s, err
}

func (f *Finder) askSideDoors(ctx context.Context, except []string) (mux.Ticket, error) {
	if tried := f.sideDoorsTried.Load(); tried != nil && time.Since(*tried) < sideDoorsRest {
		return mux.Ticket{}, errNoOther
	}
	f.sideDoorsTried.Store(new(time.Now()))
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	askPair := func(ctx context.Context, bit int) (mux.Ticket, error) {
		var refused atomic.Int32
		ask := func(ctx context.Context, value int) (mux.Ticket, error) {
			name := mux.SideDoor(bit, value)
			if slices.Contains(except, name) {
				return mux.Ticket{}, errNoOther
			}
			ticket, err := f.askDoor(ctx, name)
			if errors.Is(err, errNotAttached) && refused.Add(1) == 2 { // any gateway has one of the two
				giveUp()
			}
			return ticket, err
		}
		return dial.Hedge[mux.Ticket]{Try: ask, Due: dial.Staggered(2, 0)}.Run(ctx)
	}
	ticket, err := dial.Hedge[mux.Ticket]{Try: askPair, Due: dial.Staggered(mux.SideDoors, nextPairAfter)}.Run(ctx)
	if err == nil || errors.Is(context.Cause(ctx), context.Canceled) {
		f.sideDoorsTried.Store(nil)
	}
	return ticket, err
}

func (f *Finder) askDoor(ctx context.Context, name string) (mux.Ticket, error) {
	conn, err := f.dialName(ctx, name)
	if err != nil {
		return mux.Ticket{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	return mux.ReadTicket(conn)
}

// dialName returns once the gateway has spoken, which it does first.
func (f *Finder) dialName(ctx context.Context, name string) (net.Conn, error) {
	conn, err := f.Plain(dial.Repeatable(ctx), net.JoinHostPort(name, mux.Port))
	if err == nil {
		err = dial.Wait(ctx, conn)
		if ctx.Err() != nil {
			err = mux.ErrSilent
		}
		if err != nil {
			_ = conn.Close()
		}
	}
	if failure, ok := errors.AsType[*fault.Error](err); ok && failure.Hop == fault.Gateway && failure.Cause == fault.Unreachable {
		return nil, errNotAttached
	}
	return conn, err
}

// door is the place of an attached gateway.
type door struct {
	*Finder
	name  string
	first atomic.Pointer[mux.Ticket]
}

func newDoor(f *Finder, first mux.Ticket) *door {
	d := &door{Finder: f, name: first.Gateway.Door()}
	d.first.Store(&first)
	return d
}

func (d *door) String() string { return d.name }

func (d *door) dial(ctx context.Context) (net.Conn, error) {
	ticket := d.first.Swap(nil)
	if ticket == nil {
		next, err := d.askDoor(ctx, d.name)
		if errors.Is(err, errNotAttached) {
			return nil, refusedError{err}
		} else if err != nil {
			return nil, err
		}
		ticket = &next
	}
	// The dial can overtake the name on its way to a server, or meet one that the gateway has yet to find.
	for pause := 2 * time.Millisecond; ; pause *= 4 {
		if conn, err := d.dialName(ctx, ticket.Name()); !errors.Is(err, errNotAttached) || pause > nextPairAfter {
			return conn, err
		}
		time.Sleep(pause)
	}
}
