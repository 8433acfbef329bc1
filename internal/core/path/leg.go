package path

import (
	"cmp"
	"context"
	"net/netip"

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
}

// Connect returns nil once d has connected to hop, which listens at to.
func (l Leg) Connect(ctx context.Context, d *dial.Dial, to target.Target, hop fault.Hop) error {
	addresses, err := l.addresses(ctx, to)
	if err != nil {
		return err
	}
	return l.Carrier.Connect(ctx, d, addresses, hop)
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
