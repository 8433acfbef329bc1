package resolver

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

func TestReadRecords(t *testing.T) {
	const soa = "t. 20 SOA n. m. 1 1 1 1 "
	for _, c := range []struct{ answer, authority, want string }{
		{"a.t. 60 A 10.0.0.1; other.t. 1 A 10.6.6.6", "", "{[10.0.0.1]  false 1m0s}"},
		{"B.T. 60 A 10.0.0.1; a.t. 7 CNAME b.t.", "", "{[10.0.0.1]  false 7s}"},
		{"a.t. 7 CNAME b.t.", "", "{[] b.t. false 7s}"},
		{"", soa + "300", "{[]  false 20s}"},
		{"", soa + "5", "{[]  false 5s}"},
		{"", "", "{[]  false 0s}"},
	} {
		reply := new(dns.Msg).SetQuestion("a.t.", dns.TypeA)
		for section, text := range map[*[]dns.RR]string{&reply.Answer: c.answer, &reply.Ns: c.authority} {
			for line := range strings.SplitSeq(text, ";") {
				if rr, _ := dns.NewRR(strings.TrimSpace(line)); rr != nil {
					*section = append(*section, rr)
				}
			}
		}
		found, err := readRecords(reply)
		if got := fmt.Sprintf("{%v %s %t %s}", interleave(found.addrs, false), found.alias, found.denied, found.ttl); err != nil || got != c.want {
			t.Errorf("%+v: got %s, %v", c, got, err)
		}
	}
}

func TestInterleave(t *testing.T) {
	var addrs []netip.Addr
	for _, text := range []string{"fd00::1", "fd00::2", "::ffff:10.0.0.1", "10.0.0.2", "10.0.0.3"} {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	got := fmt.Sprint(interleave(addrs, false), interleave(addrs, true), interleave(addrs[:1], true))
	if want := "[10.0.0.1 fd00::1 10.0.0.2 fd00::2 10.0.0.3] [10.0.0.1 10.0.0.2 10.0.0.3] [fd00::1]"; got != want {
		t.Errorf("got %s", got)
	}
}

func TestAnAnswerKeeps64OfEachFamily(t *testing.T) {
	var addrs []netip.Addr
	for i := range byte(100) {
		addrs = append(addrs, netip.AddrFrom4([4]byte{10, 3: i}), netip.AddrFrom16([16]byte{0xfd, 15: i}))
	}
	if got := interleave(addrs, false); !slices.Equal(got, addrs[:128]) {
		t.Errorf("got %d: %v", len(got), got)
	}
}

func TestSearchOrder(t *testing.T) {
	d := DNS{Search: []string{"x", "y."}}
	if got := fmt.Sprint(d.candidates("a"), d.candidates("a.b")); got != "[a.x. a.y. a.] [a.b. a.b.x. a.b.y.]" {
		t.Errorf("got %s", got)
	}
}

func TestServiceNames(t *testing.T) {
	for host, want := range map[string]bool{
		"a.b": true, "a.b.svc": true, "a.b.svc.k8s.test": true,
		"a": false, "login.corp.example": false, "a.b.svc.cluster.local": false, "a.b.svc.k8s.test.evil": false, "pod.a.b.svc": false,
	} {
		if got := (Services{ClusterDomain: "k8s.test"}).IsName(host); got != want {
			t.Errorf("%s: got %t", host, got)
		}
	}
}
