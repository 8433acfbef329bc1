package names

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
	"go.uber.org/goleak"

	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/resolver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// zone is a dialer to a DNS server that gives each name an address, "SERVFAIL" or "silence", and denies the rest.
type zone map[string]string

func (z zone) DialContext(context.Context, string, string) (net.Conn, error) {
	near, far := pipe.New()
	go func() {
		for conn := (&dns.Conn{Conn: far}); ; {
			query, err := conn.ReadMsg()
			if err != nil {
				return
			}
			reply, q := new(dns.Msg).SetReply(query), query.Question[0]
			switch reply.RecursionAvailable = true; z[q.Name] {
			case "silence":
				continue
			case "":
				reply.Rcode = dns.RcodeNameError
			case "SERVFAIL":
				reply.Rcode = dns.RcodeServerFailure
			default:
				if q.Qtype == dns.TypeA {
					reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 30}, A: net.ParseIP(z[q.Name])}}
				}
			}
			_ = conn.WriteMsg(reply)
		}
	}()
	return near, nil
}

var dataPlane = zone{
	"web-0.nginx.default.svc.cluster.local.": "10.0.0.1",
	"nginx.default.svc.cluster.local.":       "10.0.0.2",
	"10-0-0-3.default.pod.cluster.local.":    "10.0.0.3",
	"dc1.old.test.":                          "SERVFAIL",
	"dc1.corp.test.":                         "10.0.0.4",
	"example.test.":                          "10.0.0.5",
	"api.down.svc.cluster.local.":            "10.0.0.6",
	"api.slow.svc.cluster.local.":            "10.0.0.7",
	"a.broken.test.":                         "SERVFAIL",
	"a.silent.test.":                         "silence",
}

func services(ctx context.Context, namespace, name string) (resolver.Service, error) {
	service, ok := map[string]resolver.Service{
		"kube-system/kube-dns": {ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.10")}},
		"default/nginx":        {},
		"default/alias":        {ExternalName: "kube-dns.kube-system.svc"},
		"default/loop":         {ExternalName: "loop.default.svc"},
	}[namespace+"/"+name]
	switch {
	case namespace == "down":
		return service, errors.New("the API server is down")
	case namespace == "slow":
		<-ctx.Done()
		return service, ctx.Err()
	case !ok:
		return service, resolver.ErrNoService
	}
	return service, nil
}

func TestRemote(t *testing.T) {
	for by, wants := range map[route.Resolver]map[string]string{
		route.ByDataPlane: {
			"web-0.nginx.default.svc":               "[10.0.0.1]",
			"web-0.nginx.default.svc.cluster.local": "[10.0.0.1]",
			"10-0-0-3.default.pod":                  "[10.0.0.3]",
			"10-0-0-3.default.pod.cluster.local":    "[10.0.0.3]",
			"web-1.nginx.default.svc":               "dns: no such host",
			"nginx.default":                         "[10.0.0.2]",
			"alias.default.svc":                     "[10.96.0.10]",
			"loop.default":                          "kube-api: lookup failed",
			"api.down.svc":                          "[10.0.0.6]",
			"api.slow.svc":                          "[10.0.0.7]",
			"web-0.nginx.default":                   "[10.0.0.1]",
			"dc1":                                   "[10.0.0.4]",
			"example.test":                          "[10.0.0.5]",
			"a.missing.test":                        "dns: no such host",
			"a.broken.test":                         "dns: lookup failed",
			"a.silent.test":                         "dns: timeout",
		},
		route.ByAgent: {"web-0.nginx.default.svc": "web-0.nginx.default.svc[]", "nginx.default": "nginx.default[]"},
	} {
		for host, want := range wants {
			synctest.Test(t, func(t *testing.T) {
				n, err := New(DNS{
					Resolver: by, Services: services, DNSServices: []string{"kube-system/kube-dns"}, Search: []string{"old.test", "corp.test"}, ClusterDomain: "cluster.local",
				}, dataPlane, nil)
				if err != nil {
					t.Fatal(err)
				}
				defer n.Close()
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
				defer cancel()
				found, err := n.Remote(ctx, host)
				got := fmt.Sprintf("%s%v", found.Name, found.Addrs)
				if failure, ok := errors.AsType[*fault.Error](err); ok {
					got = failure.Summary()
				}
				if got != want || ctx.Err() != nil {
					t.Errorf("%s by %s: got %s (%v), want %s", host, by, got, err, want)
				}
			})
		}
	}
}

// This network may be a cluster too, with pods of the same names.
func TestPodsAreNeverLeftToLocalDNS(t *testing.T) {
	n, err := New(DNS{Resolver: route.ByLocalDNS, Services: services, ClusterDomain: "cluster.local"}, dataPlane, nil)
	if err != nil {
		t.Fatal(err)
	}
	for host, want := range map[string]route.Resolver{
		"web-0.nginx.default.svc": route.ByDataPlane, "web-0.nginx.default.svc.cluster.local": route.ByDataPlane,
		"10-0-0-3.default.pod.cluster.local": route.ByDataPlane, "a.b.svc.example.test": route.ByLocalDNS, "a.b.svccluster.local": route.ByLocalDNS,
	} {
		if got, _ := n.Plan(host); got != want {
			t.Errorf("%s is resolved by %s", host, got)
		}
	}
}
