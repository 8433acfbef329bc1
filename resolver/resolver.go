// Package resolver turns names into addresses for a network that the process
// is not part of.
//
//	dns := &resolver.DNS{Dialer: tunnel, Servers: resolver.Servers("172.30.0.10:53")}
//	cache := &resolver.Cache{Source: dns.Lookup}
//	answer, err := cache.Lookup(ctx, "ldap.corp.example")
//
// A [Source] does one uncached lookup: [DNS] over any dialer, Kubernetes
// [Services], or [Local] DNS. A [Cache] goes in front of any of them. Names are
// lower-case ASCII without a trailing dot. Nothing runs, and after a few
// seconds nothing is held open, while nobody asks.
package resolver

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"
)

// Answer is what a source knows of a name. One with neither addresses nor an
// alias says that the name does not exist. Callers must not change Addrs.
type Answer struct {
	// Addrs alternates between the families, IPv4 first.
	Addrs []netip.Addr
	// Alias is a name to ask DNS for instead. Only Services sets it.
	Alias string
	// TTL is how long the answer holds, from when the source gave it.
	TTL time.Duration
}

// Source looks a name up. An error means that it could not find out.
type Source func(ctx context.Context, name string) (Answer, error)

// Local asks the process's own DNS.
type Local struct {
	// Resolver is net.DefaultResolver if nil.
	Resolver *net.Resolver
	// PreferIPv4 leaves IPv6 addresses out if there is an IPv4 one.
	PreferIPv4 bool
}

// Lookup is a [Source]. Package net tells no TTL, so answers hold briefly.
func (l Local) Lookup(ctx context.Context, name string) (Answer, error) {
	addrs, err := l.Resolver.LookupNetIP(ctx, "ip", name)
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok && dnsErr.IsNotFound {
		return Answer{TTL: time.Second}, nil
	}
	if err != nil {
		return Answer{}, err
	}
	return Answer{Addrs: interleave(addrs, l.PreferIPv4), TTL: 5 * time.Second}, nil
}

// maxPerFamily bounds a cache entry. A Windows domain's name lists all its controllers.
const maxPerFamily = 64

// interleave alternates the families, so that a broken one costs one attempt.
func interleave(addrs []netip.Addr, preferIPv4 bool) []netip.Addr {
	var v4, v6, all []netip.Addr
	for _, addr := range addrs {
		if addr = addr.Unmap(); addr.Is4() {
			v4 = append(v4, addr)
		} else {
			v6 = append(v6, addr)
		}
	}
	if preferIPv4 && len(v4) > 0 {
		v6 = nil
	}
	for i := range maxPerFamily {
		for _, family := range [...][]netip.Addr{v4, v6} {
			if i < len(family) {
				all = append(all, family[i])
			}
		}
	}
	return all
}
