package gateway

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/early"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/stagger"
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
func (w *Way) knock(ctx context.Context, open func(context.Context, place) (*session, error)) (*session, error) {
	var answered atomic.Bool
	ticket, err := stagger.First(ctx, 2, nextAfter, func(ctx context.Context, i int) (mux.Ticket, error) {
		if i == 0 {
			defer answered.Store(true)
			return w.askDoor(ctx, mux.AnyDoor)
		} else if answered.Load() {
			return mux.Ticket{}, errNoOther
		}
		return w.askSideDoors(ctx, nil)
	}, nil)
	if err != nil {
		return nil, err
	}
	s, err := open(ctx, newDoor(w, ticket))
	if _, full := errors.AsType[*mux.Refusal](err); full {
		if other, sideErr := w.askSideDoors(ctx, ticket.Gateway.SharedDoors()); sideErr == nil {
			return open(ctx, newDoor(w, other))
		}
	}
	return s, err
}

func (w *Way) askSideDoors(ctx context.Context, except []string) (mux.Ticket, error) {
	if tried := w.sideDoorsTried.Load(); tried != nil && time.Since(*tried) < sideDoorsRest {
		return mux.Ticket{}, errNoOther
	}
	w.sideDoorsTried.Store(new(time.Now()))
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	ticket, err := stagger.First(ctx, mux.SideDoors, nextPairAfter, func(ctx context.Context, bit int) (mux.Ticket, error) {
		var refused atomic.Int32
		return stagger.First(ctx, 2, 0, func(ctx context.Context, value int) (mux.Ticket, error) {
			name := mux.SideDoor(bit, value)
			if slices.Contains(except, name) {
				return mux.Ticket{}, errNoOther
			}
			ticket, err := w.askDoor(ctx, name)
			if errors.Is(err, errNotAttached) && refused.Add(1) == 2 { // any gateway has one of the two
				giveUp()
			}
			return ticket, err
		}, nil)
	}, nil)
	if err == nil || errors.Is(context.Cause(ctx), context.Canceled) {
		w.sideDoorsTried.Store(nil)
	}
	return ticket, err
}

func (w *Way) askDoor(ctx context.Context, name string) (mux.Ticket, error) {
	conn, err := w.dialName(ctx, name)
	if err != nil {
		return mux.Ticket{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	return mux.ReadTicket(conn)
}

// dialName returns once the gateway has spoken, which it does first.
func (w *Way) dialName(ctx context.Context, name string) (net.Conn, error) {
	conn, err := w.Plain.Connect(early.Repeatable(ctx), net.JoinHostPort(name, mux.Port), fault.Gateway)
	if err == nil {
		if err = early.Wait(ctx, conn.Conn); ctx.Err() != nil {
			err = mux.ErrSilent
		}
		if err != nil {
			_ = conn.Close()
		}
	}
	if failure, ok := errors.AsType[*fault.Error](err); ok && failure.Hop == fault.Gateway && failure.Cause == fault.Unreachable {
		return nil, errNotAttached
	}
	return conn.Conn, err
}

// door is the place of an attached gateway.
type door struct {
	*Way
	name  string
	first atomic.Pointer[mux.Ticket]
}

func newDoor(w *Way, first mux.Ticket) *door {
	d := &door{Way: w, name: first.Gateway.Door()}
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
