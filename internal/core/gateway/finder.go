package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/names"
	"github.com/kegress/kegress/internal/core/path"
)

const (
	// The server picks an agent for each attempt, and on loopback only some may have a gateway.
	attempts = 6
	// nextAfter is how long one gateway of several is waited for alone.
	nextAfter      = 300 * time.Millisecond
	connectTimeout = 10 * time.Second
)

// Address is where gateways listen.
type Address struct {
	target.Target
	TLS bool
	// Attached stands for the gateways that are attached to the servers. They have no address.
	Attached bool
}

// ParseAddress reads "attached", "host:port" or "tls://host:port".
func ParseAddress(text string) (a Address, err error) {
	if text == "attached" {
		return Address{Attached: true}, nil
	}
	if text, a.TLS = strings.CutPrefix(text, "tls://"); strings.Contains(text, "://") || !a.TLS && !strings.Contains(text, ":") {
		return a, errors.New("write attached, host:port or tls://host:port")
	}
	a.Target, err = target.Parse(text)
	return a, err
}

// Finder finds the gateways, and dials transports to them. Set the fields first.
type Finder struct {
	Address Address
	// Resolve is for a name with TLS. Neither it nor Plain may use a gateway.
	Resolve func(ctx context.Context, host string) (names.Resolved, error)
	Plain   path.DialFunc
	Budget  *mux.Budget
	// TLS is needed before the first dial to an address with TLS.
	TLS atomic.Pointer[tls.Config]

	sideDoorsTried atomic.Pointer[time.Time]
}

// connect makes one round of attempts.
func (f *Finder) connect(ctx context.Context, idle time.Duration, recovered func(string, mux.Pause)) (s *session, err error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()

	open := func(ctx context.Context, at place) (*session, error) {
		client := &mux.Client{
			Dial: at.dial, Budget: f.Budget, IdleTimeout: idle, Wide: f.Address.Attached, GoneAfter: time.Second,
			Recovered: func(s *mux.Session, pause mux.Pause) { recovered(s.Name()+" at "+at.String(), pause) },
		}
		if f.Address.Attached {
			client.GoneAfter = attachedGoneAfter
		}
		opened, err := client.Connect(ctx)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", at, err)
		}
		return &session{Session: opened, name: opened.Name() + " at " + at.String()}, nil
	}
	if f.Address.Attached {
		return f.knock(ctx, open)
	}
	addresses, err := f.find(ctx)
	if err != nil {
		return nil, err
	}
	try := func(ctx context.Context, i int) (*session, error) { return open(ctx, listener{f, addresses[i]}) }
	for range attempts {
		s, err = dial.Hedge[*session]{Try: try, Due: dial.Staggered(len(addresses), nextAfter), Discard: (*session).Close}.Run(ctx)
		if failure, ok := errors.AsType[*fault.Error](err); err == nil || f.Address.TLS || ctx.Err() != nil || ok && failure.Hop != fault.Gateway {
			break
		}
	}
	return s, err
}

// place is where one gateway is found again.
type place interface {
	fmt.Stringer
	dial(ctx context.Context) (net.Conn, error)
}

// listener is the place of a gateway that agents dial.
type listener struct {
	*Finder
	address string
}

func (l listener) String() string { return l.address }

// find lists the gateways in an order of chance, so that sidecars spread over them.
func (f *Finder) find(ctx context.Context) ([]string, error) {
	to := f.Address.Target
	if !f.Address.TLS || to.Addr.IsValid() {
		return []string{to.String()}, nil
	}
	found, err := f.Resolve(ctx, to.Host)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", to.Host, err)
	}
	if found.Name != "" { // no DNS server is known, which leaves it to the agent
		return []string{target.Target{Host: found.Name, Port: to.Port}.String()}, nil
	}
	addresses := make([]string, len(found.Addrs))
	for i, j := range rand.Perm(len(addresses)) {
		addresses[i] = netip.AddrPortFrom(found.Addrs[j], to.Port).String()
	}
	return addresses, nil
}

// dial returns a transport. A session keeps to its address, which DNS drops while that gateway drains.
func (l listener) dial(ctx context.Context) (net.Conn, error) {
	conn, err := l.Plain(dial.Repeatable(ctx), l.address)
	if !l.Address.TLS { // a refusal may be another node's
		return conn, err
	}
	if err == nil {
		conn, err = mux.Secure(ctx, conn, tls.Client, l.TLS.Load())
	}
	if errors.Is(err, fault.Refused) {
		err = refusedError{err}
	}
	return conn, err
}

// refusedError says that nothing listens at a gateway's own address.
type refusedError struct{ error }

func (e refusedError) Unwrap() []error { return []error{e.error, mux.ErrGone} }
