package integration

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
	"github.com/kegress/kegress/proxy"
)

// The lab's DNS gives no name an address in deniedNetwork by itself.
const deniedNetwork, deniedAddress = "127.77.255.0/24", "127.77.255.1"

// denies requires that each front end says "denied".
func (s sidecar) denies(targets ...string) {
	s.t.Helper()
	for _, target := range targets {
		for front, code := range map[client.Front]int{client.SOCKS5: 2, client.Connect: http.StatusForbidden, client.Forward: http.StatusForbidden} {
			way, err := s.visit(front, client.HTTP, target)
			if refusal, _ := errors.AsType[*client.Refusal](err); way != "" || refusal == nil || refusal.Code != code {
				s.t.Errorf("%s by %s: came by %q with error %v, want a denial", target, front, way, err)
			}
		}
	}
}

func TestAllowList(t *testing.T) {
	eachCarrier(t, func(t *testing.T, place subject.Place, _ *lab.Tunnel, gateway string) {
		s := startSidecar(t, place, "serve --allow=idp.corp.test,idp.shared.test:443,web.shared.test,bücher.corp.test,sts.amazonaws.com,127.77.1.0/24"+
			" --rule=ruled.corp.test=tunnel --connect-directly-to-cloud-apis --fallback-direct --sniff"+proxyFlags+gateway, subject.Settings{MgmtProxy: true})
		for _, front := range client.Fronts {
			for _, host := range []string{"idp.corp.test", "IDP.Corp.Test.", "xn--bcher-kva.corp.test", somewhere, "[::ffff:" + somewhere + "]"} {
				s.goes(lab.ViaTunnel, front, client.HTTP, host+":80")
			}
		}
		s.goes(lab.ViaTunnelProxy, client.Connect, client.HTTPS, "idp.shared.test:443")
		s.goes(lab.ViaMgmtProxy, client.Connect, client.HTTPS, "sts.amazonaws.com:443")
		s.denies("other.corp.test:80", "notidp.corp.test:80", "idp.corp.test.shared.test:80", "idp.shared.test:80", "idp.shared.test:8081", "ruled.corp.test:80",
			"s3.amazonaws.com:80", "bucher.corp.test:80", "localhost:80", "127.0.0.1:80", "127.77.2.1:80", lab.ProxyHost+":"+lab.ProxyPort)
		s.logs(`"route":"deny"`, `"rule":"allow"`)
		run(t, 0, s.commandOf("explain", "https://other.corp.test"), s.Env, "route deny", "--allow is set and does not list it")

		// On a stream to an allowed host, kegress writes the proxy's request.
		for _, head := range []string{
			"GET / HTTP/1.1\r\nHost: smuggled.shared.test", "GET http://smuggled.shared.test/ HTTP/1.1\r\nHost: smuggled.shared.test",
			"GET @smuggled.shared.test/ HTTP/1.1\r\nHost: web.shared.test", "CONNECT smuggled.shared.test:443 HTTP/1.1\r\nHost: web.shared.test",
		} {
			conn := labtest.Must(client.Open(client.SOCKS5, s.Address, "web.shared.test:80"))(t)
			labtest.Check(t, errors.Join(client.Exchange(conn, head+"\r\n\r\n", "HTTP/1.1 "), conn.Close()))
		}
		if got := s.lab.Journal.Find("", "smuggled"); len(got) > 0 || len(s.lab.Journal.Find(lab.Proxied, "http://web.shared.test/")) != 2 {
			t.Errorf("the proxy saw %q", s.lab.Journal.Find(lab.Proxied, ""))
		}
	})
}

func TestDeniedNetworks(t *testing.T) {
	eachCarrier(t, func(t *testing.T, place subject.Place, server *lab.Tunnel, gateway string) {
		l, direct := place.Lab, ":"+place.Lab.DirectPort(lab.HTTP)
		for name, record := range map[string]lab.Record{
			"inside": {Addrs: []string{deniedAddress}}, "alias": {CNAME: "inside.corp.test"}, "bare": {CNAME: "inside.corp.test", Bare: true},
			"nat64": {Addrs: []string{"64:ff9b::" + deniedAddress}}, "zero": {Addrs: []string{"0.0.0.0", "::"}}, "xn--bcher-kva": {Addrs: []string{deniedAddress}},
			"mixed": {Addrs: []string{deniedAddress, somewhere, "127.77.255.2"}},
		} {
			l.DNS.Set(name+".corp.test", record)
		}
		l.API.Set(lab.ServiceNamespace, "inside", lab.ServiceSpec{ClusterIP: deniedAddress})
		l.API.Set(lab.ServiceNamespace, "alias", lab.ServiceSpec{Type: "ExternalName", ExternalName: "alias.corp.test"})
		// The DNS server and the customer's proxy are no targets, and may be in a denied network.
		l.DNS.Set(lab.ProxyHost, lab.Record{Addrs: []string{"127.77.254.1"}})
		s := startSidecar(t, place, "serve --deny-networks="+deniedNetwork+",127.0.0.1,127.77.254.1,"+lab.DNSAddress+
			" --rule=direct.shared.test=direct --resolve-from-management-cluster-dns"+proxyFlags+gateway, subject.Settings{NoProxy: subject.NoProxy + ",.mgmt.test,bypass.shared.test"})

		s.denies(deniedAddress+":80", "[::ffff:"+deniedAddress+"]:80", "[::ffff:7f4d:ff01]:80", "[64:ff9b::7f4d:ff01]:80", "[::"+deniedAddress+"]:80", "0.0.0.0:80", "[::]:80",
			"inside.corp.test:80", "INSIDE.corp.test.:80", "alias.corp.test:80", "bare.corp.test:80", "nat64.corp.test:80", "XN--bcher-kva.corp.test:80",
			"inside.apps.svc:80", "inside.apps:80", "alias.apps.svc:80", "zero.corp.test:80", "direct.shared.test"+direct, "only.mgmt.test"+direct)
		for _, odd := range []string{"bücher.corp.test", "127.77.65281", "0x7f.77.255.1", "127.077.255.1", "2135817985", "１２７.77.255.1", deniedAddress + "."} {
			s.fails(client.SOCKS5, odd+":7", "echo\n")
		}
		for _, front := range client.Fronts {
			s.goes(lab.ViaTunnel, front, client.HTTP, "mixed.corp.test:80")
		}
		s.goes(lab.ViaTunnelProxy, client.Connect, client.HTTPS, "idp.shared.test:443")
		l.DNS.Set("inside.shared.test", lab.Record{Addrs: []string{deniedAddress}})
		s.denies("inside.shared.test:443") // although the proxy would resolve it
		for _, dial := range l.Journal.Find(lab.AgentDial, "") {
			if !slices.Contains([]string{somewhere + ":80", "127.77.254.1:3128", lab.DNSAddress + ":53", lab.GatewayAddress}, strings.Trim(dial.Subject, `"`)) {
				t.Errorf("the data plane was asked for %s", dial)
			}
		}
		run(t, 0, s.commandOf("explain", deniedAddress+":80", "https://inside.corp.test", "https://idp.shared.test"), s.Env,
			"--deny-networks has "+deniedNetwork, "its addresses are checked")
		s.probe(0, "--probe-ca-path="+l.Path("origin-ca.crt")+" ldap://mixed.corp.test", somewhere)
		s.probe(1, "https://inside.corp.test", "is in the denied network "+deniedNetwork)

		labtest.Check(t, server.StopAgent())
		s.denies("bypass.shared.test" + direct)
	})
}

// kept sends requests on one connection to a sidecar, and returns each status.
func (s sidecar) kept() func(url string) int {
	conn := dialListener(s.t, "tcp", s.Address)
	replies := bufio.NewReader(conn)
	return func(url string) int {
		labtest.Must(fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: kept\r\n\r\n", url))(s.t)
		resp := labtest.Must(http.ReadResponse(replies, nil))(s.t)
		defer resp.Body.Close()
		labtest.Must(io.Copy(io.Discard, resp.Body))(s.t)
		return resp.StatusCode
	}
}

func TestPolicyReloads(t *testing.T) {
	eachCarrier(t, func(t *testing.T, place subject.Place, _ *lab.Tunnel, gateway string) {
		l := place.Lab
		l.DNS.Set("inside.corp.test", lab.Record{Addrs: []string{deniedAddress}})
		for name, c := range map[string]struct {
			flags, policy string
			status        int
		}{
			"allow":         {"", "allow: [idp.corp.test]", http.StatusForbidden},
			"deny-networks": {"", "deny-networks: [" + deniedNetwork + "]", http.StatusForbidden},
			// The agent has resolved the name, so nobody knows where the kept connection leads.
			"no-dns-server": {" --dns-service=no/such", "deny-networks: [" + deniedNetwork + "]", http.StatusBadGateway},
		} {
			t.Run(name, func(t *testing.T) {
				config := l.Path(name + ".yaml")
				labtest.Check(t, os.WriteFile(config, []byte("sniff: false"), 0o600))
				s := startSidecar(t, place, "serve --config="+config+c.flags+gateway, subject.Settings{})
				ask := s.kept()
				if got := ask("http://inside.corp.test/"); got != http.StatusOK {
					t.Fatalf("before the reload: %d", got)
				}
				labtest.Check(t, os.WriteFile(config, []byte(c.policy), 0o600))
				s.Process.Signal(syscall.SIGHUP)
				s.logs("reloaded")
				before := len(l.Journal.Find(lab.Arrival, ""))
				for which, ask := range map[string]func(string) int{"kept": ask, "new": s.kept()} {
					if got := ask("http://inside.corp.test/"); got != c.status || len(l.Journal.Find(lab.Arrival, "")) != before {
						t.Errorf("on a %s connection: %d, want %d and no arrival", which, got, c.status)
					}
				}
			})
		}
	})
}

func TestPolicyInTheLibrary(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	l.DNS.Set("inside.corp.test", lab.Record{Addrs: []string{deniedAddress}})
	config := libraryConfig(l, server)
	d := newDialer(t, config)
	reaches := func(url string, way lab.Way) {
		t.Helper()
		if got, err := get(d, url); got != string(way) {
			t.Errorf("%s: %q, %v; want %s", url, got, err, way)
		}
	}
	reaches("https://inside.corp.test", lab.ViaTunnel) // and leaves a connection in the pool
	config.Routing = proxy.Routing{Allow: []string{".corp.test", "idp.shared.test"}, DenyNetworks: []netip.Prefix{netip.MustParsePrefix("::ffff:127.77.255.0/120")}}
	labtest.Check(t, d.Reload(config))
	reaches("https://idp.corp.test", lab.ViaTunnel)
	reaches("http://idp.shared.test", lab.ViaTunnelProxy)
	for _, host := range []string{"inside.corp.test", "other.shared.test"} {
		_, dialErr := d.DialContext(t.Context(), "tcp", host+":443")
		if _, err := get(d, "https://"+host); !errors.Is(err, proxy.Denied) || !errors.Is(dialErr, proxy.Denied) {
			t.Errorf("%s: RoundTrip: %v; DialContext: %v", host, err, dialErr)
		}
	}
	for _, req := range []*http.Request{
		{URL: &url.URL{Scheme: "http", Host: "idp.shared.test"}, Host: "smuggled.shared.test"},
		{URL: &url.URL{Scheme: "http", Host: "idp.shared.test", Opaque: "//smuggled.shared.test/"}},
		{URL: &url.URL{Scheme: "http", Host: "idp.shared.test", Path: "@smuggled.shared.test/"}},
		{URL: &url.URL{Scheme: "http", Host: "idp.shared.test", Path: ".smuggled.shared.test/"}},
	} {
		if resp, err := d.RoundTrip(req.WithContext(t.Context())); err == nil {
			_ = resp.Body.Close()
		}
	}
	for _, request := range l.Journal.Find(lab.Proxied, "") {
		if !strings.HasPrefix(request.Subject, "http://idp.shared.test/") {
			t.Errorf("the proxy was asked for %s", request.Subject)
		}
	}
}

func TestAReloadOpensNothingByMistake(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	config := l.Path("config.yaml")
	labtest.Check(t, os.WriteFile(config, []byte("allow: [idp.corp.test]"), 0o600))
	s := startSidecar(t, subject.At(l, server), "serve --config="+config, subject.Settings{})
	for text, cause := range map[string]string{"allow: []": "given, but empty", "rule: ['*=mgmt-proxy']": "neither HTTPS_PROXY nor HTTP_PROXY is set"} {
		labtest.Check(t, os.WriteFile(config, []byte(text), 0o600))
		s.Process.Signal(syscall.SIGHUP)
		s.logs("reload failed", cause)
		s.denies("other.corp.test:443")
	}
}
