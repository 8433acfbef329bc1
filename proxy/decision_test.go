package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/resolver"
)

// These tests decide, and open no stream. The ways that streams really take are
// checked by the conformance suite.
func everything() Config {
	return Config{
		Konnectivity:    Konnectivity{UDS: "/nonexistent"},
		CustomerProxy:   Upstream{HTTP: "plain.test", HTTPS: "bob:secret@px.amazonaws.com:3128", NoProxy: ".corp.test,10.0.0.0/8,.svc"},
		ManagementProxy: Upstream{HTTPS: "mgmt.test:1", NoProxy: "private.azure.com"},
		Routing:         Routing{CloudAPIsDirect: true, Rules: []Rule{{Pattern: "bad.corp.test,192.0.2.0/24", Route: Deny}, {Pattern: "s3.amazonaws.com:443", Route: TunnelProxy}}},
		DNS:             DNS{Services: func(context.Context, string, string) (resolver.Service, error) { panic("a decision does no I/O") }},
	}
}

func TestDecide(t *testing.T) {
	d, err := New(everything())
	if err != nil {
		t.Fatal(err)
	}
	for url, want := range map[string]string{
		"https://bad.corp.test":          "https deny rule bad.corp.test nobody",
		"ldap://[::ffff:192.0.2.9]":      "ldap deny rule 192.0.2.0/24 nobody",
		"https://s3.amazonaws.com":       "https tunnel-proxy rule s3.amazonaws.com:443 proxy http://xxxxx@px.amazonaws.com:3128",
		"https://EC2.amazonaws.com.":     "https mgmt-proxy cloud-api .amazonaws.com proxy http://mgmt.test:1",
		"http://ec2.amazonaws.com":       "http direct cloud-api .amazonaws.com local-dns",
		"https://a.private.azure.com":    "https direct mgmt-no-proxy private.azure.com local-dns",
		"px.amazonaws.com:3128":          "other tunnel class data-plane-dns",
		"ldaps://a.elb.x.amazonaws.com":  "ldap tunnel class data-plane-dns",
		"https://elb.x.amazonaws.com":    "https mgmt-proxy cloud-api .amazonaws.com proxy http://mgmt.test:1",
		"ldaps://dc.other.test:443":      "ldap tunnel class data-plane-dns",
		"https://dc.other.test:636":      "https tunnel-proxy default proxy http://xxxxx@px.amazonaws.com:3128",
		"dc.other.test:3269":             "ldap tunnel class data-plane-dns",
		"ws://a.other.test":              "http tunnel-proxy default proxy http://plain.test:80",
		"https://10.1.2.3":               "https tunnel no-proxy 10.0.0.0/8 nobody",
		"https://11.1.2.3":               "https tunnel-proxy default nobody http://xxxxx@px.amazonaws.com:3128",
		"https://api.ns.svc":             "https tunnel no-proxy .svc data-plane-dns service",
		"postgres://u:p@db.other.test:5": "other tunnel class data-plane-dns",
	} {
		c, err := d.Decide(url)
		got := fmt.Sprintln(c.Class, c.Route, c.Reason, c.Match, c.Resolver, c.Proxy, map[bool]string{true: "service"}[c.Service])
		if got = strings.Join(strings.Fields(got), " "); got != want || err != nil {
			t.Errorf("%s: got %s, %v\nwant %s", url, got, err, want)
		}
	}
	for _, url := range []string{"https://bob:secret%@a.test", "bob:secret@a.test:1", "ftp://a.test", "a.test", "https://0x7f.1"} {
		if _, err := d.Decide(url); !errors.Is(err, BadRequest) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v", url, err)
		}
	}
}

func TestDecisionAllocatesNothing(t *testing.T) {
	d, _ := New(everything())
	p := d.core().Policy()
	for _, address := range []string{"a.b.other.test:443", "api.ns.svc:443", "a.elb.x.amazonaws.com:443", "10.1.2.3:443", "[fd00::1]:80"} {
		parsed, _ := target.Parse(address)
		if n := testing.AllocsPerRun(100, func() { p.Decide(parsed, "") }); n != 0 {
			t.Errorf("%s: %v allocations", address, n)
		}
	}
}

func TestDefaultDirectDeny(t *testing.T) {
	for text, want := range map[string]bool{
		"127.9.9.9": true, "::1": true, "169.254.0.1": true, "fe80::1": true, "0.0.0.0": true, "::": true, "10.0.0.1": false, "fd00::1": false,
	} {
		addr := netip.MustParseAddr(text)
		if got := slices.ContainsFunc(Defaults().Routing.DirectDeny, func(p netip.Prefix) bool { return p.Contains(addr) }); got != want {
			t.Errorf("%s: denied is %t", text, got)
		}
	}
}

func TestDirectDenyReadsAMappedNetworkAsIPv4(t *testing.T) {
	deny := []netip.Prefix{netip.MustParsePrefix("::ffff:127.0.0.0/104")}
	d, err := New(Config{Konnectivity: Konnectivity{Disabled: true}, Routing: Routing{DirectDeny: deny}})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	own, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer own.Close()
	if _, err := d.DialContext(t.Context(), "tcp", own.Addr().String()); err == nil || !strings.Contains(err.Error(), "denied") {
		t.Errorf("got %v", err)
	}
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	for want, spoil := range map[string]func(*Config){
		"host:port or a Unix socket":         func(c *Config) { c.Konnectivity.UDS = "" },
		"a CA, a certificate and a key":      func(c *Config) { c.Konnectivity = Konnectivity{Address: "k:1"} },
		"neither http-connect nor grpc":      func(c *Config) { c.Konnectivity.Mode = "GRPC" },
		"customer-proxy URL for https":       func(c *Config) { c.CustomerProxy.HTTPS = "ftp://bob:secret@p" },
		`rule 2: entry "10.*" never`:         func(c *Config) { c.Routing.Rules[1].Pattern = "10.*" },
		`the route "direct-proxy" is not`:    func(c *Config) { c.Routing.Rules[0].Route = DirectProxy },
		"no customer proxy is set":           func(c *Config) { c.CustomerProxy = Upstream{} },
		"neither HTTPS_PROXY nor HTTP_PROXY": func(c *Config) { c.ManagementProxy, c.Routing.Rules[0].Route = Upstream{}, ManagementProxy },
		"(--allow) are given, but empty":     func(c *Config) { c.Routing.Allow = []string{} },
		"are given, but empty":               func(c *Config) { c.Routing.Allow = []string{"", " ,"} },
		"--direct-deny: network 1":           func(c *Config) { c.Routing.DirectDeny = []netip.Prefix{{}} },
		"--direct-allow: network 1":          func(c *Config) { c.Routing.DirectAllow = []netip.Prefix{{}} },
		"cloud API hosts":                    func(c *Config) { c.Routing.CloudAPIHosts = []string{"*aws"} },
		"DNS server 1":                       func(c *Config) { c.DNS.Servers = []string{"10.0.0.1:dns"} },
		`"kube-dns" must be namespace/name`:  func(c *Config) { c.DNS.DNSServices = []string{"kube-dns"} },
	} {
		config := everything()
		spoil(&config)
		if _, err := New(config); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v; want a mention of %s", err, want)
		}
	}
}
