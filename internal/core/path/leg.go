package path

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/names"
)

// Leg resolves a target and tries its addresses by one carrier.
type Leg struct {
	Resolve func(ctx context.Context, host string) (names.Resolved, error)
	Carrier Carrier
	// Check, if set, fails for an address that must not be dialled. It sees the
	// very addresses that are, so DNS cannot change its answer after the check.
	Check func(netip.AddrPort) error
	// Far is set for a leg through the tunnel, where a lookup costs round trips.
	Far bool
}

type onlyBy struct{}

// OnlyBy has a dial go through the tunnel by that carrier alone, with no guess and no fallback.
func OnlyBy(ctx context.Context, carrier Carrier) context.Context {
	return context.WithValue(ctx, onlyBy{}, carrier)
}

func chosenCarrier(ctx context.Context) (Carrier, bool) {
	carrier, chosen := ctx.Value(onlyBy{}).(Carrier)
	return carrier, chosen
}

// Connect returns nil once d has connected to hop, which listens at to.
func (l Leg) Connect(ctx context.Context, d *dial.Dial, to target.Target, hop fault.Hop) error {
	if carrier, chosen := chosenCarrier(ctx); chosen && l.Far {
		l.Carrier = carrier
		l.Far = false
	}
	if !l.Far || to.Addr.IsValid() {
		return l.lookUpFirst(ctx, d, to, hop)
	}
	name := dial.Key{Carrier: "a name", Address: to.String()}
	last := d.History().Of(name).Address
	var err error
	if l.mayGuess(last) {
		err = l.guess(ctx, d, to, hop, last)
	} else {
		err = l.lookUpFirst(ctx, d, to, hop)
	}
	switch {
	case err != nil && last != "":
		d.History().Led(name, "") // the next caller is then told of a failure as a reply
	case err == nil && d.Winner().Address != last:
		d.History().Led(name, d.Winner().Address)
	}
	return err
}

func (l Leg) lookUpFirst(ctx context.Context, d *dial.Dial, to target.Target, hop fault.Hop) error {
	addresses, err := l.addresses(ctx, to)
	if err != nil {
		return err
	}
	return l.connectTo(to, hop, addresses)(ctx, d)
}

func (l Leg) mayGuess(last string) bool {
	address, err := netip.ParseAddrPort(last)
	return err == nil && l.check(address) == nil
}

// guess dials the address that last worked while it looks the name up. The fresh answer decides.
func (l Leg) guess(ctx context.Context, d *dial.Dial, to target.Target, hop fault.Hop, last string) error {
	guess := d.Guess(l.connectTo(to, hop, []string{last}))
	addresses, err := l.addresses(ctx, to)
	at := slices.Index(addresses, last)
	switch {
	case err != nil:
		guess.Withdraw()
		return err
	case at < 0 || !guess.Started():
		guess.Withdraw()
		return l.connectTo(to, hop, addresses)(ctx, d)
	case len(addresses) == 1:
		return guess.Confirm(nil)
	}
	others := slices.Delete(addresses, at, at+1)
	return guess.Confirm(l.connectTo(to, hop, others))
}

func (l Leg) connectTo(to target.Target, hop fault.Hop, addresses []string) func(context.Context, *dial.Dial) error {
	goal := Goal{Addresses: addresses, Hop: hop}
	if !to.Addr.IsValid() {
		goal.Name = to.Host
	}
	return func(ctx context.Context, d *dial.Dial) error { return l.Carrier.Connect(ctx, d, goal) }
}

// addresses lists the "host:port" to try. There is at least one.
func (l Leg) addresses(ctx context.Context, to target.Target) (addresses []string, err error) {
	found := names.Resolved{Addrs: []netip.Addr{to.Addr}}
	if !to.Addr.IsValid() {
		found, err = l.Resolve(ctx, to.Host)
	}
	if err != nil {
		return nil, err
	}
	if found.Name != "" {
		return []string{target.Target{Host: found.Name, Port: to.Port}.String()}, nil
	}
	var firstRefusal error
	for _, addr := range found.Addrs {
		address := netip.AddrPortFrom(addr, to.Port)
		if refusal := l.check(address); refusal != nil {
			firstRefusal = cmp.Or(firstRefusal, refusal)
		} else {
			addresses = append(addresses, address.String())
		}
	}
	if len(addresses) == 0 {
		return nil, firstRefusal
	}
	return addresses, nil
}

func (l Leg) check(address netip.AddrPort) error {
	if l.Check == nil {
		return nil
	}
	return l.Check(address)
}
