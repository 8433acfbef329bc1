package conformance

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/subject"
)

// name is this case's name that only the cluster's DNS knows.
func (t *T) name() string { return t.host(lab.ClusterZone) }

// reach requires an echo from host through the tunnel.
func (t *T) reach(host string) { t.goes(lab.ViaTunnel, client.Echo, host+":7") }

// tryReach is reach for any goroutine, or for eventually.
func (t *T) tryReach(host string) error {
	return t.try(lab.ViaTunnel, t.newVisit(client.Echo, host+":7"))
}

// answer has data-plane DNS give host an address of its own, which it returns.
func (t *T) answer(host string, ttl uint32) string {
	address := lab.AddressOf(t.token())
	t.lab.DNS.Set(host, lab.Record{Addrs: []string{address}, TTL: ttl})
	return address
}

// queries counts the A queries for host.
func (t *T) queries(host string) int {
	return len(slices.DeleteFunc(t.lab.Journal.Find(lab.DNSQuery, host), func(e lab.Event) bool { return e.Detail != "A" || e.Subject != host }))
}

// together runs f n times at once.
func together(n int, f func(i int) error) error {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = f(i) })
	}
	wg.Wait()
	if failed := slices.DeleteFunc(errs, func(err error) bool { return err == nil }); len(failed) > 0 {
		return fmt.Errorf("%d of %d failed, the first with: %w", len(failed), n, failed[0])
	}
	return nil
}

func dnsCases() []Case {
	record := func(id string, level Level, reason string, r lab.Record) Case {
		return check("dns/"+id, level, reason, func(t *T) {
			t.lab.DNS.Set(t.name(), r)
			t.reach(t.name())
		})
	}
	const alive = "127.77.9.9"
	return slices.Concat(
		check("dns/data-plane-name", Contract, "A name that only the cluster's DNS knows is resolved there.", func(t *T) {
			protocol, port := t.web()
			t.goes(lab.ViaTunnel, protocol, t.name()+":"+port)
			t.saw(lab.AgentDial, lab.AddressOf(t.name())+":"+port)
		}).on(client.Fronts...),
		[]Case{
			check("dns/split-horizon", Contract, "A name that both networks know gets the data plane's address.", func(t *T) {
				t.reach(t.host(lab.SharedZone))
				t.never(lab.LocalQuery, t.id)
			}).with(subject.Settings{Proxy: subject.ProxyUnset}),
			check("dns/management-name", Contract, "A name that only the management network knows is not reached.", func(t *T) {
				t.goes(lab.ViaTunnel, client.Echo, t.anywhere(lab.SharedZone, lab.Raw))
				_ = t.fails(client.Echo, t.anywhere(lab.MgmtZone, lab.Raw))
			}).with(subject.Settings{Proxy: subject.ProxyUnset}),
			check("dns/proxied-name-unresolved", Contract, "A name bound for the proxy need not exist in the data plane.", func(t *T) {
				t.goes(lab.ViaTunnelProxy, client.HTTPS, t.public("443"))
			}).needing("{https_proxy}"),
			record("cname", Standard, "A CNAME is followed (RFC 1034, 3.6.2).", lab.Record{CNAME: "alias." + lab.ClusterZone, TTL: 30}),
			record("cname-unfollowed", Choice, "A CNAME that comes without its addresses is asked for in turn.", lab.Record{CNAME: "alias." + lab.ClusterZone, Bare: true, TTL: 30}),
			record("ipv6-only", Contract, "A name with only an AAAA record is reached.", lab.Record{Addrs: []string{"::1"}, TTL: 30}),
			record("silent-aaaa", Choice, "A server that ignores AAAA queries does not fail the name.", lab.Record{Addrs: []string{alive}, MuteAAAA: true, TTL: 30}),
			record("second-address", Choice, "An address that refuses is followed by the next.", lab.Record{Addrs: []string{lab.RefusingAddress, alive}, TTL: 30}),
			check("dns/silent-address", Choice, "An address that is silent is overtaken by the next.", func(t *T) {
				addrs := []string{lab.SilentAddress, lab.SilentAddress, lab.SilentAddress, alive}
				if t.earlyOK {
					addrs = addrs[2:] // only the agent's timeout tells it from a quiet target
				}
				t.lab.DNS.Set(t.name(), lab.Record{Addrs: addrs, TTL: 30})
				t.reach(t.name())
			}).alone(ownProcess),
			check("dns/cname-loop", Standard, "A CNAME loop is an error (RFC 1034, 3.6.2).", func(t *T) {
				t.lab.DNS.Set(t.name(), lab.Record{CNAME: t.name(), TTL: 30})
				_, answered := errors.AsType[*client.Refusal](t.fails(client.Echo, t.name()+":7"))
				t.want(answered, "a refusal", "no answer")
				t.reach("other." + t.name())
			}),
			check("dns/prefer-ipv4", Contract, "With IPv4 preferred, a name's IPv6 address is left alone.", func(t *T) {
				t.lab.DNS.Set(t.name(), lab.Record{Addrs: []string{"::1", lab.RefusingAddress}, TTL: 30})
				_ = t.fails(client.Echo, t.name()+":7")
				t.lab.DNS.Set("six."+t.name(), lab.Record{Addrs: []string{"::1"}, TTL: 30})
				t.reach("six." + t.name())
			}).with(subject.Settings{PreferIPv4: true}),
			check("dns/search", Choice, "--dns-search completes a short name.", func(t *T) {
				t.reach(t.id)
				t.saw(lab.DNSQuery, t.name())
			}).by(client.SOCKS5).flags("--dns-search=" + lab.MissingZone + "," + lab.ClusterZone),
			check("dns/second-server", Choice, "A DNS server that is dead or silent is followed by the next.", func(t *T) { t.reach(t.name()) }).
				flags("--dns-server=" + lab.RefusingAddress + " --dns-server=" + lab.SilentAddress + " --dns-server={dns}"),
			check("dns/no-server", Choice, "With no DNS server known, the name goes into the tunnel.", func(t *T) {
				t.reach(t.host(lab.CorpZone))
				t.saw(lab.AgentDial, t.corp("7"))
				t.refused(t.fails(client.Echo, t.name()+":7"), http.StatusBadGateway, "no such host", 0)
			}).flags("--kubeconfig="),
			check("dns/connection-reused", Choice, "Lookups share a connection to the DNS server.", func(t *T) {
				t.reach("a." + t.name())
				t.reach("b." + t.name())
				a, b := t.saw(lab.DNSQuery, "a."+t.name()), t.saw(lab.DNSQuery, "b."+t.name())
				t.want(a.Peer == b.Peer, "one connection", "%s and %s", a.Peer, b.Peer)
			}).alone(ownProcess),
			check("dns/server-hangs-up", Standard, "A server may close a connection between queries (RFC 7766, 6.2.4).", func(t *T) {
				t.lab.DNS.Hangup.Store(true)
				for i := range 4 {
					t.reach(fmt.Sprint("n", i, ".", t.name()))
				}
				t.lab.DNS.Set(t.name(), lab.Record{Addrs: []string{"::1"}, TTL: 30})
				t.reach(t.name())
			}).alone(ownLab),
			check("dns/slow-name", Choice, "A name that gets no answer does not hold up the others.", func(t *T) {
				t.lab.DNS.Set(t.name(), lab.Record{Mute: true})
				waiting := t.dial()
				t.send(waiting, client.Request(client.Connect, t.name()+":7"))
				t.saw(lab.DNSQuery, t.name())
				t.reach("other." + t.name())
				t.refused(client.ReadAnswer(client.Connect, waiting), http.StatusGatewayTimeout, "dns: timeout", 0)
			}),
		},
		cacheCases(),
	)
}

func cacheCases() []Case {
	return []Case{
		check("dns/cached", Choice, "An answer is kept for its TTL, and concurrent askers share one query.", func(t *T) {
			t.ok(together(20, func(int) error { return t.tryReach(t.name()) }), "20 streams")
			t.reach(t.name())
			t.want(t.queries(t.name()) == 1, "one A query", "%d", t.queries(t.name()))
		}),
		check("dns/ttl-ends", Standard, "An answer is not used beyond its TTL while DNS works (RFC 1035, 3.2.1).", func(t *T) {
			t.answer(t.name(), 1)
			t.reach(t.name())
			moved := t.answer(t.name(), 1)
			time.Sleep(1100 * time.Millisecond)
			t.reach(t.name())
			t.saw(lab.AgentDial, moved+":7")
		}),
		check("dns/denial-cached", Choice, "A denial is kept too.", func(t *T) {
			t.lab.DNS.Set(t.name(), lab.Record{TTL: 30})
			for range 3 {
				_ = t.fails(client.Echo, t.name()+":7")
			}
			t.reach("other." + t.name())
			t.want(t.queries(t.name()) == 1, "one A query", "%d", t.queries(t.name()))
		}),
		check("dns/denial-ends", Standard, "A denial ends with the SOA's MINIMUM (RFC 2308, 5).", func(t *T) {
			t.lab.DNS.Set(t.name(), lab.Record{TTL: 1})
			_ = t.fails(client.Echo, t.name()+":7")
			t.answer(t.name(), 30)
			time.Sleep(1100 * time.Millisecond)
			t.reach(t.name())
		}),
		check("dns/failure-not-kept", Choice, "A name works at once after its server has stopped failing.", func(t *T) {
			t.lab.DNS.Set(t.name(), lab.Record{Fail: true})
			t.refused(t.fails(client.Echo, t.name()+":7"), http.StatusBadGateway, "dns: lookup failed", 0)
			t.answer(t.name(), 30)
			t.reach(t.name())
		}),
		check("dns/stale", Choice, "An expired answer stands in while DNS fails (RFC 8767).", func(t *T) {
			t.answer(t.name(), 1)
			t.reach(t.name())
			t.lab.DNS.Set(t.name(), lab.Record{Fail: true})
			time.Sleep(1100 * time.Millisecond)
			t.reach(t.name())
			t.want(t.queries(t.name()) > 1, "DNS to be asked again first", "it was not")
		}),
	}
}

func serviceCases() []Case {
	const namespace = lab.ServiceNamespace
	service := func(id string, level Level, reason string, run func(t *T, short string)) Case {
		return check("dns/service-"+id, level, reason, func(t *T) { run(t, t.host(namespace)) }).by(client.SOCKS5).needing("{kubeconfig}")
	}
	form := func(id, suffix string) Case {
		return service(id, Contract, "name.namespace"+suffix+" is a Service's cluster IP.", func(t *T, short string) {
			t.lab.API.Set(namespace, t.id, lab.ServiceSpec{ClusterIP: lab.AddressOf(t.id)})
			t.reach(short + suffix)
			t.saw(lab.AgentDial, lab.AddressOf(t.id)+":7")
		})
	}
	return []Case{
		form("short", ""), form("svc", ".svc"), form("full", ".svc.cluster.local"),
		service("lookalike", Contract, "login.corp.test is not Service login in namespace corp.", func(t *T, _ string) {
			t.lab.API.Set("corp", t.id, lab.ServiceSpec{ClusterIP: lab.RefusingAddress})
			t.reach(t.host(lab.CorpZone))
		}),
		service("two-labels", Contract, "A name of two labels that is no Service goes to DNS.", func(t *T, _ string) { t.reach(t.host("test")) }),
		service("headless", Contract, "A headless Service is resolved to its pods.", func(t *T, short string) {
			t.lab.API.Set(namespace, t.id, lab.ServiceSpec{ClusterIP: "None"})
			pod := t.answer(short+".svc.cluster.local", 30)
			t.reach(short + ".svc")
			t.saw(lab.AgentDial, pod+":7")
		}),
		service("external-name", Contract, "An ExternalName Service leads to its name.", func(t *T, short string) {
			t.lab.API.Set(namespace, t.id, lab.ServiceSpec{Type: "ExternalName", ExternalName: t.name()})
			t.lab.DNS.Set(short+".svc.cluster.local", lab.Record{CNAME: t.name(), TTL: 30})
			t.reach(short + ".svc.cluster.local")
			t.saw(lab.AgentDial, lab.AddressOf(t.name())+":7")
		}),
		service("cached", Choice, "A Service is read once, not for each connection.", func(t *T, short string) {
			t.lab.API.Set(namespace, t.id, lab.ServiceSpec{ClusterIP: lab.AddressOf(t.id)})
			t.reach(short)
			t.reach(short)
			reads := t.lab.Journal.Find(lab.APIRequest, short)
			t.want(len(reads) == 1, "one read", "%d", len(reads))
		}),
		service("kube-dns", Choice, "Without OpenShift's DNS Service, kube-dns is used.", func(t *T, _ string) {
			t.lab.API.Set("openshift-dns", "dns-default", lab.ServiceSpec{})
			t.lab.API.Set("kube-system", "kube-dns", lab.ServiceSpec{ClusterIP: "127.77.0.53"})
			t.reach(t.name())
			t.saw(lab.AgentDial, "127.77.0.53:53")
		}).alone(ownLab),
	}
}
