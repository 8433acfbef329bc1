package front

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/names"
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
		w.policy.FallbackDirect = true
		w.configure(func(c *route.Config) { c.DirectDeny = []netip.Prefix{netip.MustParsePrefix(r.deny)} })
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

func TestAFallbackDialsNoPrivateAddress(t *testing.T) {
	type row struct{ host, allow, way string }
	each(t, map[string]row{
		"10/8": {"10.0.0.5", "", ""}, "172.16/12": {"172.31.0.5", "", ""}, "192.168/16": {"192.168.0.5", "", ""},
		"shared": {"100.64.0.5", "", ""}, "unique local": {"fd00::5", "", ""}, "NAT64": {"64:ff9b::a00:5", "", ""},
		"6to4": {"2002:a00:5::1", "", ""}, "Teredo": {"2001:0:a00:5::1", "", ""},
		"by name":         {"inside.public", "", ""},
		"another allowed": {"10.0.0.5", "10.1.0.0/16", ""},
		"denied too":      {"169.254.0.5", "169.254.0.0/16", ""},
		"allowed":         {"inside.public", "10.1.0.0/16", "direct 10.1.1.1:389"},
		"public":          {"192.0.2.5", "", "direct 192.0.2.5:389"},
	}, func(w *world, r row) {
		w.policy.FallbackDirect = true
		if r.allow != "" {
			w.configure(func(c *route.Config) { c.DirectAllow = []netip.Prefix{netip.MustParsePrefix(r.allow)} })
		}
		w.fail("tunnel", errNoAgent)
		w.connect(socks(r.host, 389))
		if w.dialled(r.way); r.way == "" {
			w.recorded("direct kegress denied")
		}
	})
	inWorld(t, func(w *world) {
		w.policy.FallbackDirect = true
		w.configure(func(c *route.Config) { c.Customer.HTTPS = "10.0.0.9:3128" })
		w.fail("tunnel", errNoAgent)
		w.connect("CONNECT public:443 HTTP/1.1||")
		w.dialled("")
		if w.recorded("direct-proxy kegress denied"); !strings.Contains(w.log.String(), "only if --direct-allow lists it") {
			t.Error(&w.log)
		}
	})
}

func TestACustomersCloudNameIsNotDialledAtAPrivateAddress(t *testing.T) {
	const balancer, api = "internal-a.eu-west-1.elb.amazonaws.com", "ec2.eu-west-1.amazonaws.com"
	type row struct{ host, addrs, proxy, allow, way string }
	each(t, map[string]row{
		"private":               {balancer, "10.0.0.5", "", "", "tunnel " + balancer + ":443"},
		"one of two":            {balancer, "192.0.2.5 10.0.0.5", "", "", "tunnel " + balancer + ":443"},
		"metadata":              {balancer, "169.254.0.5", "", "", "tunnel " + balancer + ":443"},
		"private, with a proxy": {balancer, "10.0.0.5", "10.9.9.9:1", "", "tunnel " + balancer + ":443"},
		"unknown, with a proxy": {balancer, "", "10.9.9.9:1", "", "tunnel " + balancer + ":443"},
		"public":                {balancer, "192.0.2.5", "", "", "direct 192.0.2.5:443"},
		"public, with a proxy":  {balancer, "192.0.2.5", "10.9.9.9:1", "", "direct 10.9.9.9:1"},
		"allowed":               {balancer, "10.0.0.5", "", "10.0.0.0/8", "direct 10.0.0.5:443"},
		"an API's own endpoint": {api, "10.0.0.5", "", "", "direct 10.0.0.5:443"},
	}, func(w *world, r row) {
		w.policy.Network.Local = func(context.Context, string) (found names.Resolved, _ error) {
			for text := range strings.FieldsSeq(r.addrs) {
				found.Addrs = append(found.Addrs, netip.MustParseAddr(text))
			}
			if r.addrs == "" {
				return found, fault.New(fault.LocalDNS, fault.NoSuchHost, nil)
			}
			return found, nil
		}
		w.configure(func(c *route.Config) {
			c.Customer, c.Management.HTTPS, c.CloudAPIsDirect, c.CloudAPIExclude = route.Upstream{}, r.proxy, true, []string{}
			if r.allow != "" {
				c.DirectAllow = []netip.Prefix{netip.MustParsePrefix(r.allow)}
			}
		})
		w.connect("CONNECT " + r.host + ":443 HTTP/1.1||")
		w.dialled(r.way)
	})
}

func TestNoNamePassesDeniedNetworksUnchecked(t *testing.T) {
	type row struct {
		request     string
		dns         error
		way, record string
	}
	const connect = "CONNECT inside.public:443 HTTP/1.1||"
	each(t, map[string]row{
		"by the tunnel":      {socks("inside.public", 22), nil, "", "tunnel kegress denied"},
		"left to the agent":  {socks("a", 22), nil, "", "tunnel kegress denied"},
		"by the proxy":       {connect, nil, "", "tunnel-proxy kegress denied"},
		"a plain request":    {"GET http://inside.public/ HTTP/1.1|Host: a||", nil, "", "tunnel-proxy kegress denied"},
		"DNS fails":          {connect, fault.New(fault.DNS, fault.Timeout, nil), "", "tunnel-proxy dns timeout"},
		"only the proxy can": {connect, fault.New(fault.DNS, fault.NoSuchHost, nil), viaProxy, ""},
	}, func(w *world, r row) {
		w.configure(func(c *route.Config) {
			c.Customer.NoProxy, c.DenyNetworks = "", []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}
		})
		w.fail("dns", r.dns)
		w.connect(r.request)
		w.dialled(r.way)
		w.recorded(r.record)
	})
}
