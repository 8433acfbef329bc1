package lab

import (
	"hash/crc32"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/miekg/dns"
)

// The zones, by who resolves the names in them. Any other name, such as a
// cloud's, is known everywhere, and is 127.0.0.1 in the management network.
const (
	// CorpZone is known to the cluster's DNS, the agent's node and the customer's proxy.
	CorpZone = "corp.test"
	// ClusterZone is known to the cluster's DNS alone.
	ClusterZone = "cluster.test"
	// PublicZone is known to the customer's proxy alone.
	PublicZone = "public.test"
	// MgmtZone is known to the management network alone.
	MgmtZone = "mgmt.test"
	// SharedZone is one of those other names.
	SharedZone = "shared.test"
	// MissingZone is known to nobody.
	MissingZone = "missing.test"
)

// Addresses in the data plane with a meaning of their own.
const (
	DNSAddress      = "127.77.0.10"
	RefusingAddress = "127.77.0.11"
	SilentAddress   = "127.77.0.12"
)

func inZone(name string, zones ...string) bool {
	for _, zone := range zones {
		if strings.HasSuffix("."+name, "."+zone) {
			return true
		}
	}
	return false
}

// AddressOf returns the address that data-plane DNS gives a name by default.
func AddressOf(name string) string {
	sum := crc32.ChecksumIEEE([]byte(name))
	return netip.AddrFrom4([4]byte{127, 77, 1 + byte(sum>>8)%250, 1 + byte(sum)%250}).String()
}

// Record overrides what a DNS server says of one name.
type Record struct {
	// Addrs and CNAME both empty deny the name.
	Addrs []string
	// CNAME is answered without its target's addresses if Bare is set.
	CNAME string
	Bare  bool
	TTL   uint32
	// Fail answers SERVFAIL, and Mute nothing. MuteAAAA is Mute for that type alone.
	Fail, Mute, MuteAAAA bool
}

// DNS is a DNS server. Like CoreDNS, it answers a connection's queries in turn.
type DNS struct {
	*Server
	journal  *Journal
	kind     Kind
	standard func(name string) Record

	mu        sync.Mutex
	overrides map[string]Record
	// Hangup makes it close each connection after one answer.
	Hangup atomic.Bool
}

// Set overrides a name.
func (d *DNS) Set(name string, r Record) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.overrides[name] = r
}

func (d *DNS) record(name string) Record {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r, ok := d.overrides[name]; ok {
		return r
	}
	return d.standard(name)
}

func (l *Lab) startDNS() (err error) {
	known := func(name string, unknownZones ...string) bool {
		return strings.Contains(name, ".") && !inZone(name, append(unknownZones, PublicZone, MissingZone, "svc", "local", ServiceNamespace)...)
	}
	l.DNS = &DNS{journal: l.Journal, kind: DNSQuery, overrides: map[string]Record{}, standard: func(name string) Record {
		if known(name, MgmtZone) {
			return Record{Addrs: []string{AddressOf(name)}, TTL: 30}
		}
		return Record{TTL: 30}
	}}
	l.LocalDNS = &DNS{journal: l.Journal, kind: LocalQuery, overrides: map[string]Record{}, standard: func(name string) Record {
		if known(name, CorpZone, ClusterZone) {
			return Record{Addrs: []string{"127.0.0.1"}, TTL: 30}
		}
		return Record{TTL: 30}
	}}
	if l.DNS.Server, err = l.listen("", eachConn(l.DNS.serveTCP)); err != nil {
		return err
	}
	address := ""
	if l.Port53 {
		address = "127.0.0.1:53"
	}
	if l.LocalDNS.Server, err = l.listen(address, eachConn(l.LocalDNS.serveTCP)); err != nil {
		return err
	}
	udp, err := net.ListenPacket("udp", l.LocalDNS.Address)
	if err != nil {
		return err
	}
	l.OnClose(func() { _ = udp.Close() })
	go l.LocalDNS.serveUDP(udp)
	return nil
}

func (d *DNS) serveTCP(conn net.Conn) {
	for framed := (&dns.Conn{Conn: conn}); ; {
		query, err := framed.ReadMsg()
		if err != nil {
			return
		}
		if reply := d.answer(query, conn.RemoteAddr()); reply != nil && (framed.WriteMsg(reply) != nil || d.Hangup.Load()) {
			return
		}
	}
}

func (d *DNS) serveUDP(conn net.PacketConn) {
	for buf := make([]byte, 4096); ; {
		n, peer, err := conn.ReadFrom(buf)
		if err != nil {
			return
		}
		var query dns.Msg
		if query.Unpack(buf[:n]) != nil {
			continue
		}
		if reply := d.answer(&query, peer); reply != nil {
			packed, _ := reply.Pack()
			_, _ = conn.WriteTo(packed, peer)
		}
	}
}

// answer returns nil for silence.
func (d *DNS) answer(query *dns.Msg, peer net.Addr) *dns.Msg {
	if len(query.Question) != 1 {
		return nil
	}
	q := query.Question[0]
	name := strings.TrimSuffix(strings.ToLower(q.Name), ".")
	if inZone(name, silentName) {
		return nil
	}
	d.journal.add(Event{Kind: d.kind, Subject: name, Detail: dns.TypeToString[q.Qtype], Peer: peer.String()})
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	r, owner := d.record(name), q.Name
	header := func(kind uint16) dns.RR_Header {
		return dns.RR_Header{Name: owner, Rrtype: kind, Class: dns.ClassINET, Ttl: r.TTL}
	}
	for r.CNAME != "" {
		reply.Answer = append(reply.Answer, &dns.CNAME{Hdr: header(dns.TypeCNAME), Target: r.CNAME + "."})
		if r.Bare || len(reply.Answer) > 4 {
			return reply
		}
		r, owner = d.record(r.CNAME), r.CNAME+"."
	}
	switch {
	case r.Mute, r.MuteAAAA && q.Qtype == dns.TypeAAAA:
		return nil
	case r.Fail:
		return reply.SetRcode(query, dns.RcodeServerFailure)
	case len(r.Addrs) == 0:
		reply.Rcode = dns.RcodeNameError
	}
	aliases := len(reply.Answer)
	for _, text := range r.Addrs {
		if ip := net.ParseIP(text); ip.To4() != nil && q.Qtype == dns.TypeA {
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header(dns.TypeA), A: ip})
		} else if ip.To4() == nil && q.Qtype == dns.TypeAAAA {
			reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header(dns.TypeAAAA), AAAA: ip})
		}
	}
	if len(reply.Answer) == aliases {
		// The SOA's own TTL is long: the denial lasts for the lesser of the two.
		soa := dns.RR_Header{Name: "test.", Rrtype: dns.TypeSOA, Class: dns.ClassINET, Ttl: 3600}
		reply.Ns = []dns.RR{&dns.SOA{Hdr: soa, Ns: "ns.test.", Mbox: "lab.test.", Minttl: r.TTL}}
	}
	return reply
}
