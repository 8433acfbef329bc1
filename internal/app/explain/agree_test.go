package explain

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/kegress/kegress/proxy"
)

// speaker accepts on loopback and says who it is, after its 200 if it is a proxy.
func speaker(t *testing.T, name string) (address string) {
	if name == "target" {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = l.Close() })
		go func() {
			for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
				_, _ = io.WriteString(conn, name)
				_ = conn.Close()
			}
		}()
		return l.Addr().String()
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n"+name)
		_ = conn.Close()
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// promised reads a report as an operator would. The tunnel is down.
func promised(r Report) string {
	says := func(text string) bool {
		return slices.ContainsFunc(r.Notes, func(note string) bool { return strings.Contains(note, text) })
	}
	switch {
	case r.Route == proxy.Deny, says("it has no fallback"):
		return "denied"
	case says("URL cannot be used"):
		return "bad config"
	case r.tunnelled() && !says("while the tunnel is down it leaves"):
		return "tunnel"
	case r.Route == proxy.ManagementProxy:
		return "management proxy"
	case r.Proxy != "":
		return "customer's proxy"
	}
	return "target"
}

func happens(ctx context.Context, d *proxy.Dialer, url string) string {
	conn, err := d.DialURL(ctx, url)
	switch failure, _ := errors.AsType[*proxy.Error](err); {
	case err == nil:
		defer conn.Close()
		who, _ := io.ReadAll(conn)
		return string(who)
	case failure.Hop == proxy.HopKonnectivity:
		return "tunnel"
	case failure.Cause == proxy.Denied, failure.Cause == proxy.BadConfig:
		return failure.Cause.Error()
	}
	return err.Error()
}

func TestExplainAndDialAgree(t *testing.T) {
	target, customer, management := speaker(t, "target"), speaker(t, "customer's proxy"), speaker(t, "management proxy")
	_, port, _ := net.SplitHostPort(target)
	random, seen := rand.New(rand.NewPCG(1, 2)), map[string]int{}
	coin := func() bool { return random.IntN(2) == 0 }
	pick := func(values ...string) string { return values[random.IntN(len(values))] }
	pattern := func() string { return pick("127.0.0.0/8", "*:"+port, "*:1", "other.test", "127.0.0.1") }
	networks := func() []netip.Prefix {
		return []netip.Prefix{netip.MustParsePrefix(pick("127.0.0.0/8", "192.0.2.0/24", "192.0.2.0/24"))}
	}
	for i := range 400 {
		c := proxy.Defaults()
		c.Konnectivity = proxy.Konnectivity{Disabled: random.IntN(4) == 0}
		if !c.Konnectivity.Disabled {
			c.Konnectivity.UDS = t.TempDir() + "/gone"
		}
		c.CustomerProxy = proxy.Upstream{HTTPS: pick("", customer, customer, "socks5://p"), Lenient: true}
		c.ManagementProxy = proxy.Upstream{HTTPS: pick("", management)}
		r := &c.Routing
		r.DirectDeny, r.FallbackDirect, r.CloudAPIsDirect, r.CloudAPIHosts = networks(), coin(), coin(), []string{pattern()}
		r.FallbackClasses = []proxy.Class{proxy.Other, proxy.Class(pick("https", "ldap"))}
		if random.IntN(4) == 0 {
			r.Allow, r.DenyNetworks = []string{pattern()}, networks()
		}
		if route := pick("", "tunnel", "tunnel-proxy", "mgmt-proxy", "direct", "deny"); route != "" && (route != "tunnel-proxy" || c.CustomerProxy.HTTPS != "") && (route != "mgmt-proxy" || c.ManagementProxy.HTTPS != "") {
			r.Rules = []proxy.Rule{{Pattern: pattern(), Route: proxy.Route(route)}}
		}
		d, err := proxy.New(c)
		if err != nil {
			t.Fatal(err)
		}
		for _, url := range []string{"https://" + target, "ldap://" + target, "[::ffff:127.0.0.1]:" + port} {
			report := Decide(d, c, url)
			want, got := promised(report), happens(t.Context(), d, url)
			if seen[got]++; got != want {
				t.Errorf("settings %d, %s: explain says %s, and it is %s\n%+v\n%s", i, url, want, got, *r, fmt.Sprint(report))
			}
		}
		_ = d.Close()
	}
	if len(seen) != 6 {
		t.Errorf("the outcomes were %v", seen)
	}
}
