package conformance

import (
	"errors"
	"net/url"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/internal/base/sniff"
)

// far makes a lookup take long enough for the last address to be dialled beside it.
var far = lab.TunnelOptions{RTT: 60 * time.Millisecond}

func guessCases() []Case {
	guess := func(id, reason string, run func(*T)) Case {
		return check("dns/"+id, Choice, reason, run).inFleet(far).ofKegress()
	}
	return []Case{
		guess("moved", "A name's old address may be dialled beside its lookup, but the login follows the answer. The old one gets no bind.", func(t *T) {
			for _, protocol := range []client.Protocol{client.LDAP, client.LDAPS} {
				service, port := lab.LDAP, ":389"
				if protocol == client.LDAPS {
					service, port = lab.LDAPS, ":636"
				}
				old := t.answer(t.name(), 0)
				t.goes(lab.ViaTunnel, protocol, t.name()+port)
				moved := t.answer(t.name(), 0)
				watch := t.lab.Watch(service, 0)
				t.goes(lab.ViaTunnel, protocol, t.name()+port)
				t.logged(t.name()+port, `"address":"`+moved+port+`"`, `"result":"ok"`)
				t.want(len(t.lab.Journal.Find(lab.AgentDial, old+port)) == 2, "the old address to be dialled again", "it was not")
				seen := watch.Connections()
				harmless := len(seen) == 2 && (seen[0].Bytes == 0 || sniff.Repeatable(seen[0].Head))
				t.want(harmless, "the old address to get nothing but a ClientHello", "%v", seen)
			}
		}),
		guess("gone", "If the name is gone or now denied, the login fails for that reason.", func(t *T) {
			for phrase, record := range map[string]lab.Record{"dns: no such host": {}, "kegress: denied": {Addrs: []string{"127.77.253.7"}}} {
				t.answer(t.name(), 0)
				t.goes(lab.ViaTunnel, client.LDAP, t.name()+":389")
				t.lab.DNS.Set(t.name(), record)
				_ = t.fails(client.LDAP, t.name()+":389")
				t.logged(phrase, `"level":"WARN"`)
				refusal, _ := errors.AsType[*client.Refusal](t.fails(client.LDAP, t.name()+":389"))
				t.want(refusal != nil && refusal.Reason == phrase, "the next to be told "+phrase, "%v", refusal)
			}
		}).flags("--deny-networks=127.77.253.0/24"),
		guess("moved-proxy", "A proxy's old address does not get its password.", func(t *T) {
			t.answer(lab.ProxyHost, 0)
			t.goes(lab.ViaTunnelProxy, client.HTTPS, t.public("443"))
			t.answer(lab.ProxyHost, 0)
			t.goes(lab.ViaTunnelProxy, client.HTTPS, t.public("443"))
			dials := t.lab.Journal.Find(lab.AgentDial, ":"+lab.ProxyAuthPort)
			asked := t.lab.Journal.Find(lab.Proxied, t.public("443"))
			t.want(len(dials) == 3 && len(asked) == 2, "three dials, and two CONNECTs", "%v, %v", dials, asked)
		}).flags("--https-proxy=http://" + url.UserPassword(lab.ProxyUser, lab.ProxyPassword).String() + "@" + lab.ProxyHost + ":" + lab.ProxyAuthPort),
	}
}
