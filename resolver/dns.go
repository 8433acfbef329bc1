package resolver

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/base/stagger"
)

const (
	// hedgeAfter is how long a server may be silent before the next is asked too.
	hedgeAfter = time.Second
	maxAliases = 8
)

// ErrNoServers means that [DNS.Servers] named none.
var ErrNoServers = errors.New("no DNS server is known")

// DNS asks DNS servers over TCP through any dialer. Unlike net.Resolver it
// knows nothing of this machine's search list and hosts file, which belong to
// another network. Set the fields before the first Lookup.
type DNS struct {
	Dialer proxy.ContextDialer
	// Servers returns "address:port" of each server, at each lookup.
	Servers func(context.Context) ([]string, error)
	// Search lists domains to append: first for a name without dots, otherwise
	// after the name itself is denied.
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
	for _, candidate := range d.candidates(name) {
		found, err := d.addresses(ctx, servers, candidate)
		if err != nil {
			return Answer{}, err
		}
		if len(found.addrs) > 0 {
			return Answer{Addrs: interleave(found.addrs, d.PreferIPv4), TTL: found.ttl}, nil
		}
		ttl = min(ttl, found.ttl)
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

var errAliases = fmt.Errorf("the name has a CNAME loop or more than %d aliases", maxAliases)

func (d *DNS) askServers(ctx context.Context, servers []string, name string, types []uint16) (records, error) {
	first := int(d.preferred.Load())
	// A lone server gets a second try, in case its connection is what is silent.
	return stagger.First(ctx, max(2, len(servers)), hedgeAfter, func(ctx context.Context, attempt int) (records, error) {
		i := (first + attempt) % len(servers)
		found, err := d.conns.exchange(ctx, d.Dialer, servers[i], attempt < len(servers), name, types)
		if err != nil {
			return records{}, fmt.Errorf("DNS server %s: %w", servers[i], err)
		}
		d.preferred.Store(int64(i))
		return found, nil
	}, nil)
}

// records is what one or more replies say of a name.
type records struct {
	addrs  []netip.Addr
	alias  string // the end of a CNAME chain that the server did not follow
	denied bool   // NXDOMAIN
	ttl    time.Duration
}

// readRecords takes from a reply only what its CNAME chain leads to.
func readRecords(reply *dns.Msg) (records, error) {
	if reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
		return records{}, fmt.Errorf("it answered %s", dns.RcodeToString[reply.Rcode])
	}
	found := records{ttl: maxTTL, denied: reply.Rcode == dns.RcodeNameError}
	limit := func(seconds uint32) { found.ttl = min(found.ttl, time.Duration(seconds)*time.Second) }
	name := reply.Question[0].Name
	for aliases := 0; ; aliases++ {
		next := ""
		for _, rr := range reply.Answer {
			if !strings.EqualFold(rr.Header().Name, name) {
				continue
			}
			var ip []byte
			switch rr := rr.(type) {
			case *dns.A:
				ip = rr.A
			case *dns.AAAA:
				ip = rr.AAAA
			case *dns.CNAME:
				next = rr.Target
			default:
				continue
			}
			if addr, ok := netip.AddrFromSlice(ip); ok {
				found.addrs = append(found.addrs, addr)
			}
			limit(rr.Header().Ttl)
		}
		if len(found.addrs) > 0 {
			return found, nil
		}
		if next == "" {
			break
		}
		if aliases == maxAliases {
			return records{}, errAliases
		}
		name = next
	}
	for _, rr := range reply.Ns {
		if soa, ok := rr.(*dns.SOA); ok {
			limit(min(soa.Hdr.Ttl, soa.Minttl))
			return found, nil
		}
	}
	if name != reply.Question[0].Name && !found.denied {
		found.alias = name
	} else {
		found.ttl = 0 // without an SOA a denial is not to be kept (RFC 2308)
	}
	return found, nil
}

// merge adds the reply for another type. A denial does not shorten the life of addresses.
func (r *records) merge(other records) {
	switch {
	case len(r.addrs) == 0 && (len(other.addrs) > 0 || other.alias != ""):
		*r = other
	case (len(r.addrs) > 0) == (len(other.addrs) > 0):
		r.addrs, r.ttl = append(r.addrs, other.addrs...), min(r.ttl, other.ttl)
		r.denied = r.denied || other.denied
	}
}
