package conformance

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/subject"
)

// goes is the commonest case: a visit to this case's name in a zone must take one way.
func goes(id string, level Level, reason string, way lab.Way, protocol client.Protocol, zone, port string) Case {
	c := check(id, level, reason, func(t *T) { t.goes(way, protocol, t.host(zone)+":"+port) })
	if way == lab.ViaTunnelProxy {
		return c.needing("{https_proxy}")
	}
	return c
}

// webGoes is goes for HTTP or HTTPS, whichever suits the front.
func webGoes(id string, level Level, reason string, way lab.Way, zone string) Case {
	c := goes(id, level, reason, way, "", "", "")
	c.run = func(t *T) {
		protocol, port := t.web()
		t.goes(way, protocol, t.host(zone)+":"+port)
	}
	return c
}

func routingCases() []Case {
	const tunnel, proxied, shared = lab.ViaTunnel, lab.ViaTunnelProxy, lab.SharedZone
	return slices.Concat(
		webGoes("routing/proxied", Contract, "Web traffic goes through the customer's proxy.", proxied, lab.PublicZone).on(client.Fronts...),
		webGoes("routing/bypassed", Contract, "A host in NO_PROXY goes through the tunnel alone.", tunnel, lab.CorpZone).on(client.Fronts...),
		webGoes("routing/no-proxy-set", Contract, "Without a customer's proxy, web traffic goes through the tunnel.", tunnel, shared).
			with(subject.Settings{Proxy: subject.ProxyUnset}).on(client.Fronts...),
		[]Case{
			check("routing/proxy-gets-name", Contract, "The customer's proxy gets the name, since its rules and its DNS need it.", func(t *T) {
				t.goes(proxied, client.HTTPS, t.host(shared)+":443")
				t.saw(lab.Proxied, t.host(shared)+":443")
			}).needing("{https_proxy}"),
			goes("routing/https-proxy-only", Contract, "The proxy for https does not carry plain requests.", tunnel, client.HTTP, shared, "80").
				by(client.Forward).with(subject.Settings{Proxy: subject.ProxyHTTPSOnly}),
			goes("routing/connect-any-port", Choice, "A CONNECT to an unusual port is https.", proxied, client.HTTPS, shared, "9443"),
			goes("routing/socks5-other-port", Contract, "A SOCKS5 stream that is not web traffic stays off the proxy.", tunnel, client.Echo, shared, "7").by(client.SOCKS5),
			goes("routing/socks5-8443", Choice, "Port 8443 is https for a SOCKS5 client.", proxied, client.HTTPS, shared, "8443").by(client.SOCKS5),
			goes("routing/socks5-plain-http", Choice, "SOCKS5 to port 80 reaches a proxy that refuses CONNECT to it.", proxied, client.HTTP, lab.PublicZone, "80").by(client.SOCKS5),
			check("routing/socks5-plain-http-pinned", Choice, "A Host field cannot turn such a stream to another target.", func(t *T) {
				conn, token := t.open(t.public("8080")), t.token()
				t.send(conn, fmt.Sprintf("GET /a?b HTTP/1.1\r\nHost: elsewhere.%s\r\n%s: %s\r\n\r\n", lab.PublicZone, lab.TokenField, token))
				t.ok(t.cameBy(proxied, token), "the request to arrive by the proxy")
				t.saw(lab.Proxied, "http://"+t.public("8080")+"/a?b")
			}).by(client.SOCKS5).needing("{https_proxy}"),
			goes("routing/https-ports", Choice, "--https-ports names further ports.", proxied, client.HTTPS, shared, "9443").by(client.SOCKS5).flags("--https-ports=default,9443"),
			check("routing/no-other-way", Contract, "Nothing meant for the tunnel leaves another way while there is no agent.", func(t *T) {
				t.goes(tunnel, client.HTTPS, t.anywhere(shared, lab.HTTPS))
				stopAgent(t)
				_ = t.fails(client.HTTPS, t.anywhere(shared, lab.HTTPS))
			}).with(subject.Settings{Proxy: subject.ProxyUnset}).alone(ownLab),
			check("routing/unix-socket", Choice, "The server may be reached over a Unix socket.", func(t *T) {
				t.goes(tunnel, client.HTTPS, t.corp("443"))
				t.goes(proxied, client.HTTPS, t.public("443"))
			}).needing("{uds}").after(func(t *T) {
				t.place = subject.At(t.lab, t.startTunnel(lab.TunnelOptions{UDS: true}))
			}),
		},
		ruleCases(), sniffCases(),
	)
}

func ruleCases() []Case {
	const rules = "--rule=first.rules.test=deny --rule=.first.rules.test,.tunnel.rules.test=tunnel --rule=.direct.rules.test=direct " +
		"--rule=.mgmt.rules.test=mgmt-proxy --rule=.proxy.corp.test=tunnel-proxy --rule=127.77.251.0/24=deny"
	settings := subject.Settings{Flags: rules, MgmtProxy: true}
	ruled := func(id string, way lab.Way, zone string) Case {
		return check("routing/rule-"+id, Choice, "A --rule can choose the route "+string(way)+".", func(t *T) {
			t.goes(way, client.HTTPS, t.anywhere(zone, lab.HTTPS))
		}).with(settings)
	}
	none := subject.Settings{Proxy: subject.ProxyShared, NoProxy: ".bypass.test", Flags: "--konnectivity-mode=none"}
	return slices.Concat(
		[]Case{
			ruled("tunnel", lab.ViaTunnel, "tunnel.rules.test"), ruled("direct", lab.ViaDirect, "direct.rules.test"),
			ruled("mgmt-proxy", lab.ViaMgmtProxy, "mgmt.rules.test"), ruled("tunnel-proxy", lab.ViaTunnelProxy, "proxy.corp.test"),
			check("routing/no-tunnel", Choice, "Without a Konnectivity server, the same rules choose between the proxy and a direct dial.", func(t *T) {
				t.goes(lab.ViaDirectProxy, client.HTTPS, t.public("443"))
				t.goes(lab.ViaDirect, client.HTTPS, t.anywhere("bypass.test", lab.HTTPS))
			}).with(none),
			check("routing/no-tunnel-ldap", Choice, "Without a Konnectivity server, LDAP still avoids the proxy.", func(t *T) {
				t.goes(lab.ViaDirect, client.LDAP, t.anywhere(lab.SharedZone, lab.LDAP))
			}).by(client.SOCKS5).with(none),
		},
		check("routing/rule-deny", Choice, "The first matching --rule wins, and deny dials nothing.", func(t *T) {
			protocol, port := t.web()
			t.refused(t.fails(protocol, t.host("first.rules.test")+":"+port), http.StatusForbidden, "denied", 2)
			t.refused(t.fails(protocol, "127.77.251.9:"+port), http.StatusForbidden, "denied", 2)
			t.never(lab.DNSQuery, t.id)
		}).with(settings).on(client.Fronts...),
	)
}

func sniffCases() []Case {
	sniffed := func(id, reason string, way lab.Way, protocol client.Protocol, port string, alpn ...string) Case {
		return check("routing/sniff-"+id, Choice, reason, func(t *T) {
			v := t.newVisit(protocol, t.host(lab.SharedZone)+":"+port)
			v.ALPN = alpn
			t.ok(t.try(way, v), "it to arrive by "+string(way))
		}).flags("--sniff")
	}
	return slices.Concat(
		sniffed("http", "With --sniff, HTTP on any port goes to the proxy.", lab.ViaTunnelProxy, client.HTTP, "8081").onStreams(),
		[]Case{
			sniffed("ldap", "With --sniff, LDAP on any port avoids the proxy.", lab.ViaTunnel, client.LDAP, "1389"),
			sniffed("alpn", "With --sniff, TLS that offers HTTP goes to the proxy.", lab.ViaTunnelProxy, client.HTTPS, "9443", "http/1.1").by(client.SOCKS5),
			sniffed("bare-tls-socks5", "With --sniff, other TLS stays other for SOCKS5.", lab.ViaTunnel, client.LDAPS, "1636").by(client.SOCKS5),
			sniffed("bare-tls-connect", "With --sniff, other TLS stays https for CONNECT.", lab.ViaTunnelProxy, client.HTTPS, "9443"),
			check("routing/sniff-silence", Choice, "With --sniff, a client that waits for a greeting gets it through the tunnel.", func(t *T) {
				conn := t.open(t.host(lab.SharedZone) + ":22")
				t.exchange(conn, "", lab.Greeting)
				t.exchange(conn, "way "+t.token()+"\n", "tunnel\n")
			}).flags("--sniff"),
		},
	)
}

func noProxyCases() []Case {
	settings := subject.Settings{NoProxy: "bare.test,.dot.test,*.star.test,port.test:8443,UPPER.Test, padded.test ,rooted.test.," +
		"space1.test space2.test,https://url.test/,grün.test,10.*,127.77.0.0/16"}
	entry := func(id string, level Level, reason string, way lab.Way, targets ...string) Case {
		return check("noproxy/"+id, level, reason, func(t *T) {
			for _, target := range targets {
				t.goes(way, client.HTTPS, target)
			}
		}).with(settings)
	}
	const bypass, proxied = lab.ViaTunnel, lab.ViaTunnelProxy
	return []Case{
		entry("domain", Contract, "A domain covers itself.", bypass, "bare.test:443"),
		entry("domain-children", Contract, "A domain covers its children at any depth.", bypass, "a.bare.test:443", "a.b.c.bare.test:443"),
		entry("label-boundary", Contract, "A domain matches whole labels at the end only.", proxied, "notbare.test:443", "bare.test.shared.test:443"),
		entry("leading-dot", Contract, "A leading dot covers children.", bypass, "a.dot.test:443"),
		entry("leading-dot-apex", Choice, "A leading dot leaves the domain itself out, as in Go.", proxied, "dot.test:443"),
		entry("star-dot", Contract, "A leading *. covers children.", bypass, "a.b.star.test:443"),
		entry("port", Contract, "An entry with a port matches that port.", bypass, "port.test:8443"),
		entry("other-port", Contract, "An entry with a port matches no other.", proxied, "port.test:443"),
		entry("case", Contract, "Case matters neither in the entry nor in the host.", bypass, "upper.test:443", "A.BARE.TEST:443"),
		entry("padding", Contract, "Spaces round an entry are dropped.", bypass, "padded.test:443"),
		entry("international", Contract, "A Unicode entry matches its punycode.", bypass, "xn--grn-ioa.test:443"),
		entry("cidr-and-names", Contract, "A CIDR does not match a name that resolves into it.", proxied, "a.shared.test:443"),
		entry("trailing-dot", Choice, "A trailing dot matters neither in the entry nor in the host.", bypass, "rooted.test:443", "bare.test.:443"),
		entry("space-separates", Choice, "A space separates entries.", bypass, "space1.test:443", "space2.test:443"),
		entry("url", Choice, "A URL stands for its host.", bypass, "url.test:443"),
		check("noproxy/loopback", Choice, "A loopback address needs no entry.", func(t *T) { t.reach("127.77.3.4") }).needing("{no_proxy}"),
		entry("star", Contract, "A lone * covers everything.", bypass, "a.shared.test:443").with(subject.Settings{NoProxy: "*"}),
		check("noproxy/warning", Choice, "An entry that cannot match is reported with its right spelling.", func(t *T) {
			t.logged("10.*", "10.0.0.0/8")
		}).with(settings).ofKegress(),
		check("noproxy/match-resolved", Choice, "With --no-proxy-match-resolved, a CIDR matches a name's address.", func(t *T) {
			t.lab.DNS.Set("in."+t.host(lab.SharedZone), lab.Record{Addrs: []string{"127.77.252.7"}, TTL: 30})
			t.goes(bypass, client.HTTPS, "in."+t.host(lab.SharedZone)+":443")
			t.goes(proxied, client.HTTPS, t.host(lab.SharedZone)+":443")
			t.goes(proxied, client.HTTPS, t.public("443"))
		}).with(subject.Settings{NoProxy: "127.77.252.0/24", Flags: "--no-proxy-match-resolved"}),
	}
}

func ldapCases() []Case {
	direct := func(id string, protocol client.Protocol, port string) []Case {
		c := check("ldap/"+id, Contract, fmt.Sprintf("%s on port %s never goes to the customer's proxy.", protocol, port), func(t *T) {
			t.goes(lab.ViaTunnel, protocol, t.host(lab.SharedZone)+":"+port)
			t.never(lab.Proxied, t.id)
		})
		cases := c.onStreams()
		cases[0].Level = Choice // LDAP clients use SOCKS5
		return cases
	}
	return slices.Concat(
		direct("plain", client.LDAP, "389"), direct("tls", client.LDAPS, "636"), direct("starttls", client.StartTLS, "389"),
		direct("catalog", client.LDAP, "3268"), direct("catalog-tls", client.LDAPS, "3269"),
		[]Case{
			goes("ldap/unusual-port", Contract, "LDAP over SOCKS5 avoids the proxy on any port.", lab.ViaTunnel, client.LDAP, lab.SharedZone, "1389").by(client.SOCKS5),
			goes("ldap/ports-flag", Choice, "--ldap-ports names further ports.", lab.ViaTunnel, client.LDAPS, lab.SharedZone, "1636").flags("--ldap-ports=1636"),
			goes("ldap/on-http-port", Choice, "LDAP's first bytes outweigh a port that is listed as http.", lab.ViaTunnel, client.LDAP, lab.SharedZone, "1389").
				by(client.SOCKS5).flags("--http-ports=1389"),
			check("ldap/warning", Choice, "LDAP that reaches the proxy is reported once, with the flag that mends it.", func(t *T) {
				for range 3 {
					t.goes(lab.ViaTunnelProxy, client.LDAP, t.host(lab.SharedZone)+":1389")
				}
				t.logged("LDAP", "--ldap-ports", t.id)
				t.want(t.logCount("--ldap-ports") == 1, "one warning", "%d", t.logCount("--ldap-ports"))
			}).ofKegress().alone(ownProcess),
		},
	)
}
