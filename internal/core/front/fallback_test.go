package front

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/route"
)

// In a fallback it is a tenant who chooses what this network dials, be it a target or the proxy.
func TestDirectDenyInAFallback(t *testing.T) {
	type row struct{ request, deny, way, record string }
	const connect, plain = "CONNECT public:443 HTTP/1.1||", "GET http://public/ HTTP/1.1|Host: public||"
	each(t, map[string]row{
		"the proxy":         {connect, "192.0.2.0/24", "", "direct-proxy kegress denied"},
		"the proxy, plain":  {plain, "192.0.2.0/24", "", "direct-proxy kegress denied"},
		"the proxy, SOCKS5": {socks("public", 443), "192.0.2.0/24", "", "direct-proxy kegress denied"},
		"a target":          {socks("inside.public", 22), "10.0.0.0/8", "", "direct kegress denied"},
		"another network":   {connect, "10.0.0.0/8", "direct 192.0.2.1:3128", ""},
	}, func(w *world, r row) {
		w.policy.FallbackDirect, w.policy.DirectDeny = true, []netip.Prefix{netip.MustParsePrefix(r.deny)}
		w.fail("tunnel", errNoAgent)
		w.connect(r.request)
		w.dialled(r.way)
		w.recorded(r.record)
	})
}

func TestAFallbackIsNotKept(t *testing.T) {
	inWorld(t, func(w *world) {
		w.policy.FallbackDirect = true
		w.fail("tunnel", errNoAgent)
		w.connect(get)
		w.dialled("direct a:80").send(ok)
		w.client.gets(closing + "Content-Length: 2||ok<EOF>")
		done := w.roundTrip("GET", "http://a/", nil)
		w.dialled("direct a:80").send(ok)
		w.check(<-done)
		w.fail("tunnel", nil)
		done = w.roundTrip("GET", "http://a/", nil)
		w.dialled(toA).send(ok)
		w.check(<-done)
		w.recorded("direct ok", "direct ok", "tunnel ok")
	})
}

func TestNoProxyMatchResolved(t *testing.T) {
	type row struct {
		dns         error
		way, record string
	}
	for _, request := range []string{"CONNECT inside.public:80 HTTP/1.1||", "GET http://inside.public/ HTTP/1.1|Host: a||", socks("inside.public", 80) + gotGet} {
		each(t, map[string]row{
			"listed":       {nil, "tunnel 10.1.1.1:80", ""},
			"no such name": {fault.New(fault.DNS, fault.NoSuchHost, nil), viaProxy, ""},
			"DNS fails":    {fault.New(fault.DNS, fault.LookupFailed, errors.New("SERVFAIL")), "", "tunnel-proxy dns lookup-failed"},
			"DNS is slow":  {fault.New(fault.DNS, fault.Timeout, nil), "", "tunnel-proxy dns timeout"},
		}, func(w *world, r row) {
			w.configure(func(c *route.Config) { c.NoProxyMatchResolved = true })
			w.fail("dns", r.dns)
			w.connect(request)
			w.dialled(r.way)
			w.recorded(r.record)
		})
	}
}
