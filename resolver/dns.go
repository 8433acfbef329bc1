package resolver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/base/dial"
)

const (
	// hedgeAfter is how long a server may be silent before the next is asked too.
	hedgeAfter = time.Second
	// afterFailure is how long the other servers have once one has failed a
	// name. It leaves time for the next search domain.
	afterFailure = 3 * time.Second
	maxAliases   = 8
)

// ErrNoServers means that [DNS.Servers] named none.
var ErrNoServers = errors.New("no DNS server is known")

// DNS asks DNS servers over TCP through any dialer. Unlike net.Resolver it
// knows nothing of this machine's search list and hosts file, which belong to
// another network. Set the fields before the first Lookup.
type DNS struct {
	// Dialer reaches the servers. If an error of it, or of a new connection, has
	// a method TunnelDown() that returns true, no other server is tried.
	Dialer proxy.ContextDialer
	// Servers returns "address:port" of each server, at each lookup.
	Servers func(context.Context) ([]string, error)
	// Search lists domains to append: first for a name without dots, otherwise
	// after the name itself. A name that the servers deny or fail is followed
	// by the next.
	Search []string
	// PreferIPv4 asks for IPv6 addresses only if there is no IPv4 one.
	PreferIPv4 bool

	conns     connPool
	preferred atomic.Int64 // index of the server that answered last
}

// Servers returns a fixed list for [DNS.Servers].
func Servers(addresses ...string) func(context.Context) ([]string, error) {
	return func(context.Context) ([]string, error) { return addresses, nil }
}

// CloseIdleConnections drops the connections kept for the next query.
func (d *DNS) CloseIdleConnections() { d.conns.closeIdle() }

// Lookup is a [Source].
func (d *DNS) Lookup(ctx context.Context, name string) (Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	servers, err := d.Servers(ctx)
	if err != nil {
		return Answer{}, err
	}
	if len(servers) == 0 {
		return Answer{}, ErrNoServers
	}
	ttl := maxTTL
	var failure error
	for _, candidate := range d.candidates(name) {
		found, err := d.addresses(ctx, servers, candidate)
		switch {
		case isNameFailure(err):
			failure = cmp.Or(failure, err)
		case err != nil:
			return Answer{}, err
		case len(found.addrs) > 0:
			if failure != nil {
				found.ttl = min(found.ttl, partialTTL) // the failed name comes first once it works
			}
			return Answer{Addrs: interleave(found.addrs, d.PreferIPv4), TTL: found.ttl}, nil
		default:
			ttl = min(ttl, found.ttl)
		}
	}
	if failure != nil {
		return Answer{}, failure
	}
	return Answer{TTL: ttl}, nil
}

func (d *DNS) candidates(name string) []string {
	var names []string
	for _, domain := range d.Search {
		if full := name + "." + strings.Trim(domain, ".") + "."; len(full) <= 254 {
			names = append(names, full)
		}
	}
	if strings.Contains(name, ".") {
		return slices.Insert(names, 0, name+".")
	}
	return append(names, name+".")
}

func (d *DNS) addresses(ctx context.Context, servers []string, name string) (records, error) {
	if !d.PreferIPv4 {
		return d.followAliases(ctx, servers, name, dns.TypeA, dns.TypeAAAA)
	}
	found, err := d.followAliases(ctx, servers, name, dns.TypeA)
	if err != nil || len(found.addrs) > 0 || found.denied {
		return found, err
	}
	return d.followAliases(ctx, servers, name, dns.TypeAAAA)
}

// followAliases asks again where a server gave an alias but not its addresses.
func (d *DNS) followAliases(ctx context.Context, servers []string, name string, types ...uint16) (records, error) {
	ttl := maxTTL
	for range maxAliases {
		found, err := d.askServers(ctx, servers, name, types)
		if ttl = min(ttl, found.ttl); err != nil || len(found.addrs) > 0 || found.alias == "" {
			found.ttl = ttl
			return found, err
		}
		name = found.alias
	}
	return records{}, errAliases
}

// askServers returns the first answer of any server. A lone server gets a
// second try if its connection is silent or dropped.
func (d *DNS) askServers(ctx context.Context, servers []string, name string, types []uint16) (records, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	first, lone := int(d.preferred.Load()), len(servers) == 1
	var dialFailure, nameFailure atomic.Pointer[error]
	ask := func(ctx context.Context, attempt int) (records, error) {
		if err := dialFailure.Load(); lone && err != nil {
			return records{}, *err
		}
		if attempt > 0 && ctx.Err() != nil {
			return records{}, ctx.Err()
		}
		i := (first + attempt) % len(servers)
		found, err := d.conns.exchange(ctx, d.Dialer, servers[i], attempt < len(servers), name, types)
		if err == nil {
			d.preferred.Store(int64(i))
			return found, nil
		}
		err = fmt.Errorf("DNS server %s: %w", servers[i], err)
		switch {
		case isTunnelDown(err), lone && isNameFailure(err):
			stop(err)
		case isNameFailure(err) && nameFailure.CompareAndSwap(nil, &err):
			timer := time.AfterFunc(afterFailure, func() { stop(err) })
			context.AfterFunc(ctx, func() { timer.Stop() })
		case isDialFailure(err):
			dialFailure.Store(&err)
		}
		return records{}, err
	}
	due := dial.Staggered(max(2, len(servers)), d.conns.link.Patience(hedgeAfter))
	found, err := dial.Hedge[records]{Try: ask, Due: due}.Run(ctx)
	if err == nil {
		return found, nil
	}
	// These say more than the earliest error, which may be of an attempt that they ended.
	if cause := context.Cause(ctx); isTunnelDown(cause) || isNameFailure(cause) {
		return records{}, cause
	}
	if failure := nameFailure.Load(); failure != nil {
		return records{}, *failure
	}
	return records{}, err
}
