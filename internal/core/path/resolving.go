package path

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/early"
	"github.com/kegress/kegress/internal/base/stagger"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/names"
)

// nextAddressAfter is RFC 8305's delay between a name's addresses.
const nextAddressAfter = 250 * time.Millisecond

// Resolving resolves a target and tries its addresses on one carrier.
type Resolving struct {
	Resolve func(ctx context.Context, host string) (names.Resolved, error)
	Carrier Carrier
	// Hop is who listens at the target: the target itself, or a proxy.
	Hop fault.Hop
	// Check, if set, fails for an address that must not be dialled. It sees the
	// very addresses that are, so DNS cannot change its answer after the check.
	Check func(netip.AddrPort) error
	// Failures, if set, remembers the addresses whose dial failed late.
	Failures *Failures
	// History, if set, spaces the addresses by how long the carrier takes.
	History *stagger.History
}

// Dial implements Path.
func (p Resolving) Dial(ctx context.Context, request Request) (Conn, error) {
	addresses, err := p.addresses(ctx, request.Target)
	if err != nil {
		return Conn{}, err
	}
	if len(addresses) == 1 {
		return p.connect(ctx, addresses[0])
	}
	s := &search{Resolving: p}
	conn, err := s.dialAny(ctx, p.Failures.sortLast(addresses))
	conn.Conn, err = early.Observe(conn.Conn, err, s.blame)
	return conn, err
}

// addresses lists the "host:port" to try for t. There is at least one.
func (p Resolving) addresses(ctx context.Context, t target.Target) (addresses []string, err error) {
	found := names.Resolved{Addrs: []netip.Addr{t.Addr}}
	if !t.Addr.IsValid() {
		if found, err = p.Resolve(ctx, t.Host); err != nil {
			return nil, err
		}
	}
	if found.Name != "" {
		return []string{target.Target{Host: found.Name, Port: t.Port}.String()}, nil
	}
	for _, addr := range slices.Backward(found.Addrs) {
		address := netip.AddrPortFrom(addr, t.Port)
		if p.Check != nil {
			if refusal := p.Check(address); refusal != nil {
				err = refusal
				continue
			}
		}
		addresses = append(addresses, address.String())
	}
	if slices.Reverse(addresses); len(addresses) > 0 {
		err = nil
	}
	return addresses, err
}

// search is one dial's way through a name's addresses. Only the dial's deadline bounds how many it tries.
type search struct {
	Resolving
	noAgent atomic.Pointer[fault.Error] // of an address that no agent serves
}

// goesOn reports whether another address may fare better after err. A server
// can choose the agent by the address, so "no agent" holds for that one alone.
func (s *search) goesOn(err error) bool {
	if failure, ok := errors.AsType[*fault.Error](err); ok && failure.Cause == fault.NoAgent {
		s.noAgent.Store(failure)
		return true
	}
	return !fault.IsTunnelDown(err)
}

// blame spares a target that could not be tried at all its addresses.
func (s *search) blame(err error) error {
	if failure, ok := errors.AsType[*fault.Error](err); ok && failure.Hop == s.Hop && s.noAgent.Load() != nil {
		return s.noAgent.Load()
	}
	return err
}

// dialAny staggers the addresses. A dial whose outcome is still open wins the
// race, since only one may be given the client's bytes; if it fails later, the
// addresses behind it have their turn.
func (s *search) dialAny(ctx context.Context, addresses []string) (Conn, error) {
	type winner struct {
		Conn
		index int
	}
	race, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	won, err := stagger.First(race, len(addresses), s.History.Delay(nextAddressAfter), func(ctx context.Context, i int) (winner, error) {
		conn, err := s.connect(ctx, addresses[i])
		if !s.goesOn(err) {
			giveUp(err)
		}
		return winner{conn, i}, err
	}, func(late winner) { _ = late.Close() })
	if down, ok := errors.AsType[*fault.Error](context.Cause(race)); ok && err != nil {
		return Conn{}, down // not the error of an attempt that was cancelled for it
	}
	rest := addresses[won.index+1:]
	if err != nil || len(rest) == 0 {
		return won.Conn, err
	}
	return OrElse(ctx, won.Conn, nil, func(ctx context.Context, failure error) (Conn, error) {
		if !s.goesOn(failure) {
			return Conn{}, failure
		}
		return s.dialAny(ctx, rest)
	})
}

func (p Resolving) connect(ctx context.Context, address string) (Conn, error) {
	start := time.Now()
	conn, err := p.Carrier.Connect(ctx, address, p.Hop)
	if err == nil {
		p.History.Note(start)
	}
	if p.Failures == nil || !conn.Pending() {
		return conn, err
	}
	wait := p.Failures.worthWaiting(address)
	conn.Conn, err = early.Observe(conn.Conn, nil, func(err error) error {
		if failure, _ := errors.AsType[*fault.Error](err); failure == nil || failure.Hop == p.Hop {
			p.Failures.note(address, time.Since(start), err != nil)
		}
		return err
	})
	if wait > 0 {
		early.WaitFor(ctx, conn.Conn, wait)
		conn.Conn, err = early.Result(conn.Conn, err)
	}
	return conn, err
}
