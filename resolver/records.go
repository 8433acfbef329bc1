package resolver

import (
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"
)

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
		return records{}, nameError("it answered " + dns.RcodeToString[reply.Rcode])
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
