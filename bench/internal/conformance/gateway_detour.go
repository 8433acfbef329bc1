package conformance

import (
	"errors"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
)

func detourCases() []Case {
	firewalled := func(id, at string, firewall lab.Firewall) Case {
		const reason = "Logins that a gateway cannot make go by an agent, the first within 3 s and the rest at once. They return to it when it can."
		return gatewayCase(id, reason, "", func(t *T) { goesRound(t, firewall) }).withGateway(at).againstTheClock()
	}
	return []Case{
		firewalled("attached-firewall-drops", lab.Attached, lab.Drop),
		firewalled("attached-firewall-rejects", lab.Attached, lab.Reject),
		firewalled("firewall-drops", lab.GatewayAddress, lab.Drop),
		attachedCase("firewall-no-agent", "Where no agent serves, they go by the other gateway.", func(t *T) {
			t.ok(t.tunnel.StopAgent(), "the agent to stop")
			blocked := t.block(lab.Drop)
			t.loginsAreQuick()
			t.ok(t.tryPromptly(lab.ViaTunnel, t.newVisit(client.LDAPS, t.name()+":636")), "a login")
			dials := t.lab.Journal.Find(lab.AgentDial, lab.AddressOf(t.name())+":636")
			t.want(len(dials) == 2 && dials[0].Agent == blocked && dials[1].Agent != blocked, "each gateway to dial once", "%v", dials)
		}).againstTheClock(),
		attachedCase("firewall-policy", "What --deny-networks refuses is dialled by no way.", func(t *T) {
			t.block(lab.Reject)
			t.secondProxy("--deny-networks=127.77.253.0/24")
			t.lab.DNS.Set(t.name(), lab.Record{Addrs: []string{"127.77.253.7"}, TTL: 30})
			t.refused(t.fails(client.LDAP, t.name()+":389"), http.StatusForbidden, "denied", 0)
			t.never(lab.AgentDial, "127.77.253.7")
		}),
		attachedCase("target-down", "A target that is down costs one more dial for each login, and is blamed.", func(t *T) {
			const logins = 5
			for range logins {
				t.refused(t.fails(client.Echo, lab.RefusingAddress+":7"), http.StatusBadGateway, "target: refused", 0)
			}
			dials := t.lab.Journal.Find(lab.AgentDial, lab.RefusingAddress)
			t.want(len(dials) <= 2*logins, "at most two dials for each", "%v", dials)
			t.metricIs("kegress_gateway_detours_total", 0)
		}),
		attachedCase("small-mtu", "A handshake that a gateway's way never answers is a failure, and the next goes by an agent.", func(t *T) {
			t.block(lab.SmallMTU)
			err := t.tryPromptly(lab.ViaTunnel, t.newVisit(client.LDAPS, t.name()+":636"))
			t.want(errors.Is(err, os.ErrDeadlineExceeded) || err != nil && strings.Contains(err.Error(), "timeout"), "no answer", "%v", err)
			t.logged(t.name(), `"result":"timeout"`, `"received":0`, `"gateway":`)
			t.ok(t.tryPromptly(lab.ViaTunnel, t.newVisit(client.LDAPS, t.name()+":636")), "the next login")
			t.eventually(2*patience, "the gateway to be named", func() error {
				if t.logCount("a TLS handshake is not answered") == 0 {
					return errors.New("it is not")
				}
				return nil
			})
			time.Sleep(3 * time.Second) // for the gateway to be tried again
			t.ok(inTurn(3, func(int) error {
				return t.tryPromptly(lab.ViaTunnel, t.newVisit(client.LDAPS, t.name()+":636"))
			}), "later logins")
		}),
		attachedCase("proxy-forbids", "A proxy that refuses only the gateway is asked by an agent. One that refuses both is blamed.", func(t *T) {
			t.refused(t.fails(client.HTTPS, "forbidden."+t.public("443")), http.StatusForbidden, "customer-proxy: proxy 403", 0)
			t.metricIs("kegress_gateway_detours_total", 0)
			t.block(lab.Forbid)
			t.goes(lab.ViaTunnelProxy, client.HTTPS, t.public("443"))
			t.metricIs("kegress_gateway_detours_total", 1)
		}),
		attachedCase("agent-up", "A cluster that has a gateway and no agent is told from a healthy one.", func(t *T) {
			t.metricIs("kegress_agent_up", 1)
			t.ok(t.tunnel.StopAgent(), "the agent to stop")
			t.secondProxy("")
			t.metricIs("kegress_agent_up", 0)
			t.logged("no Konnectivity agent answers")
			t.carriedByGateway(true)
		}),
	}
}

// block puts a firewall before the gateway in use, and returns its name.
func (t *T) block(firewall lab.Firewall) string {
	t.findsGateway()
	name := lab.GatewayNames(t.gatewayAt)[slices.Index(t.gateway, t.gatewayInUse())]
	t.ok(t.lab.SetFirewall(name, firewall), "a firewall")
	return name
}

func goesRound(t *T, firewall lab.Firewall) {
	blocked := t.block(firewall)
	t.loginsAreQuick()

	host := t.name()
	address := lab.AddressOf(host) + ":636"
	logIn := func() { t.ok(t.tryPromptly(lab.ViaTunnel, t.newVisit(client.LDAPS, host+":636")), "a login") }
	dials := func() (byGateway, byAgent int) {
		for _, dial := range t.lab.Journal.Find(lab.AgentDial, address) {
			if dial.Detail != "" {
				byGateway++
			} else {
				byAgent++
			}
		}
		return byGateway, byAgent
	}
	const logins = 8
	for range logins {
		logIn()
	}
	byGateway, byAgent := dials()
	t.want(byGateway <= 2 && byAgent >= logins, "the gateway to dial for the first, and once again", "%d by it, %d by an agent", byGateway, byAgent)

	process := t.gateway[slices.Index(lab.GatewayNames(t.gatewayAt), blocked)]
	t.eventually(4*patience, "both ends to tell of it", func() error {
		logIn()
		time.Sleep(200 * time.Millisecond)
		told := regexp.MustCompile(`"dial failed","target":"` + host + `","address":"` + address + `".*"sidecar":"[^"]`).MatchString(process.Log())
		if !told || t.metric("kegress_gateway_detours_total") < 1 {
			return errors.New(process.Log())
		}
		return nil
	})
	t.logged("the gateway cannot reach a target", `"hop":"gateway"`)
	t.metricIs("kegress_gateway_misses_total", 0)

	t.ok(t.lab.SetFirewall(blocked, lab.Open), "the firewall to open")
	t.eventually(4*patience, "logins to return to the gateway", func() error {
		_, before := dials()
		logIn()
		time.Sleep(200 * time.Millisecond)
		if _, after := dials(); after > before {
			return errors.New("they go by an agent")
		}
		return nil
	})
}
