package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
)

// The server picks an agent for each attempt, and on loopback only some may have a gateway.
const attempts = 6

// listener is the location of a gateway that agents dial.
type listener struct {
	*finder
	at string
}

func (l listener) String() string { return l.at }

func (f *finder) connectListening(ctx context.Context, except []*session) (s *session, err error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	addresses, err := f.findListeners(ctx)
	if err != nil {
		return nil, err
	}
	try := func(ctx context.Context, i int) (*session, error) {
		s, err := f.open(ctx, listener{f, addresses[i]})
		if err == nil && slices.ContainsFunc(except, func(known *session) bool { return known.name == s.name }) {
			s.Close()
			return nil, errNoOther
		}
		return s, err
	}
	hedge := dial.Hedge[*session]{Try: try, Due: dial.Staggered(len(addresses), nextAfter), Discard: (*session).Close}
	for range attempts {
		s, err = hedge.Run(ctx)
		failure, named := errors.AsType[*fault.Error](err)
		ofTunnel := named && failure.Hop != fault.Gateway
		if err == nil || f.address.TLS || ctx.Err() != nil || ofTunnel {
			break
		}
	}
	return s, err
}

// findListeners lists the gateways in an order of chance, so that sidecars spread over them.
func (f *finder) findListeners(ctx context.Context) ([]string, error) {
	to := f.address.Target
	if !f.address.TLS || to.Addr.IsValid() {
		return []string{to.String()}, nil
	}
	found, err := f.resolve(ctx, to.Host)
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
	conn, err := l.plain(dial.ForTransport(dial.Repeatable(ctx)), l.at)
	if !l.address.TLS { // a refusal may be another node's
		return conn, err
	}
	if err == nil {
		conn, err = mux.Secure(ctx, conn, tls.Client, l.tls.Load())
	}
	if errors.Is(err, fault.Refused) {
		err = refusedError{err}
	}
	return conn, err
}

// refusedError says that nothing listens at a gateway's own address.
type refusedError struct{ error }

func (e refusedError) Unwrap() []error { return []error{e.error, mux.ErrGone} }
