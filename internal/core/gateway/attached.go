package gateway

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
)

const (
	// A ticket's dial is made again until its pause has grown to maxTicketPause.
	maxTicketPause = 200 * time.Millisecond
	// ticketLife is a little less than a gateway keeps a ticket's name.
	ticketLife = 8 * time.Second
	// placeEvery is how often a gateway that is out of reach is asked whether it has restarted.
	placeEvery = time.Second
)

// connectAttached starts a session with an attached gateway. If there is none, that costs one dial.
func (f *finder) connectAttached(ctx context.Context, except []*session) (*session, error) {
	var passed []mux.ID
	for _, s := range except {
		passed = append(passed, s.location.(*ownDoor).id)
	}
	ticket, err := f.doors.find(ctx, passed)
	if err != nil {
		return nil, err
	}
	s, err := f.openAttached(ctx, ticket)
	if _, full := errors.AsType[*mux.Refusal](err); !full {
		return s, err
	}
	other, noOther := f.doors.find(ctx, append(passed, ticket.Gateway))
	if noOther != nil {
		return nil, err
	}
	return f.openAttached(ctx, other)
}

func (f *finder) openAttached(ctx context.Context, ticket mux.Ticket) (*session, error) {
	door := &ownDoor{doors: &f.doors, id: ticket.Gateway, unused: &ticket, issued: time.Now()}
	s, err := f.open(ctx, door)
	if err == nil {
		door.mu.Lock()
		defer door.mu.Unlock()
		door.place = s.Place()
	}
	return s, err
}

// avoid keeps dials from the side doors of a gateway that hangs.
func (f *finder) avoid(s *session) {
	if door, attached := s.location.(*ownDoor); attached {
		f.doors.markSilent(door.id.SharedDoors()...)
	}
}

// ownDoor is the location of an attached gateway.
type ownDoor struct {
	doors *doors
	id    mux.ID

	mu sync.Mutex
	// unused is kept for the next attempt, since this one's dial may meet a frozen server.
	unused     *mux.Ticket
	issued     time.Time
	place      mux.Place
	placeAsked time.Time
}

func (d *ownDoor) String() string { return d.id.Door() }

func (d *ownDoor) dial(ctx context.Context) (net.Conn, error) {
	ticket := d.kept()
	if ticket == nil {
		issued, err := d.askForTicket(ctx)
		if err != nil {
			return nil, err
		}
		ticket = &issued
		d.keep(ticket)
		// A session takes an attempt that has reached a server, and is silent, for a sign that its gateway hangs. This one does not.
		trace.From(ctx).Clear()
	}
	conn, err := d.redeem(ctx, *ticket)
	if ctx.Err() == nil {
		d.keep(nil)
	}
	return conn, err
}

func (d *ownDoor) kept() *mux.Ticket {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.issued) > ticketLife {
		return nil
	}
	return d.unused
}

func (d *ownDoor) keep(ticket *mux.Ticket) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unused = ticket
	d.issued = time.Now()
}

func (d *ownDoor) redeem(ctx context.Context, ticket mux.Ticket) (net.Conn, error) {
	// The dial can overtake the name on its way to a server, or meet one that the gateway has yet to find.
	for pause := 2 * time.Millisecond; ; pause *= 4 {
		conn, err := d.doors.dial(ctx, ticket.Name())
		if !isRefused(err) && !fault.IsTunnelDown(err) || pause > maxTicketPause {
			return conn, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, err
		}
	}
}

// askForTicket fails with ErrRestarted only if another ID answers at the gateway's place. A refusal may be for want of a link.
func (d *ownDoor) askForTicket(ctx context.Context) (mux.Ticket, error) {
	ticket, err := d.doors.ask(ctx, d.id.Door())
	if !isRefused(err) {
		return ticket, err
	}
	place, due := d.placeToAsk()
	if !due {
		return ticket, err
	}
	ticket, nobody := d.doors.ask(ctx, place.Door())
	switch {
	case nobody != nil:
		return ticket, err
	case ticket.Gateway != d.id:
		return ticket, mux.ErrRestarted
	}
	return ticket, nil
}

func (d *ownDoor) placeToAsk() (_ mux.Place, due bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.placeAsked) < placeEvery {
		return d.place, false
	}
	d.placeAsked = time.Now()
	return d.place, true
}
