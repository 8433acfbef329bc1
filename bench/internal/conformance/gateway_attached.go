package conformance

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
)

// loneLook is how often, at most, docs/gateway.md has a gateway look for a lone server's successor.
const loneLook = 19 * time.Second

func attachedCase(id, reason string, run func(*T)) Case {
	return gatewayCase("attached-"+id, reason, "", run).withGateway(lab.Attached)
}

func attachedCases() []Case {
	freezes := func(id string, which int) Case {
		return attachedCase(id, "Either of two attached gateways may freeze, and new logins take under 3 s, from a new sidecar too.", func(t *T) {
			t.findsGateway()
			t.ok(t.gateway[which].Freeze(), "a gateway to freeze")
			t.loginsAreQuick()
			t.secondProxy("")
			t.loginsAreQuick()
			t.eventually(gatewayReturns, "the other gateway to be used", func() error {
				if byGateway, err := t.carrier(); !byGateway {
					return errors.Join(errors.New("it is not"), err)
				}
				return nil
			})
		}).againstTheClock()
	}
	return []Case{
		attachedCase("no-agent", "With an attached gateway, logins need no agent, and no DNS unless their target does.", needsNoAgent).inFleet(lab.TunnelOptions{Servers: 2, Agents: 2}),
		freezes("older-freezes", 0),
		freezes("newer-freezes", 1),
		attachedCase("absent", "Looking for one costs the server a dial in 3 s or so, and a login no time. One that comes is taken within 5 s.", looksAreCheap).
			after(func(t *T) { t.useGateway(lab.Attached); t.gateway.Kill() }),
		attachedCase("only-server", "Where the only server lingers after its successor has come, the gateway finds that one meanwhile.", outlivesTheOnlyServer).
			inFleet(lab.TunnelOptions{Servers: 2, ServerCount: 1, NoAgent: true}).after(func(t *T) {
			t.tunnel.Servers[1].Kill()
			t.useGateway(lab.Attached)
		}),
		attachedCase("neighbours", "Another client of the server is served by the agents alone.", func(t *T) {
			t.findsGateway()
			t.secondProxy("--gateway=")
			for range manyLogins {
				t.carriedByGateway(false)
			}
		}),
		attachedCase("any-strategy", "On a server that gives any agent anybody's dials, no stream fails.", harmsNobody).inFleet(lab.TunnelOptions{Strategy: "default"}),
		attachedCase("drain", "One that is stopping gives new streams to the other, and its own still outlive a server.", func(t *T) {
			t.findsGateway()
			conn, _ := t.echoing()
			old := t.gatewayInUse()
			old.Signal(syscall.SIGTERM)
			t.eventually(gatewayReturns, "the other to be used", func() error {
				if t.findsGateway(); t.gatewayInUse() == old {
					return errors.New("it is not")
				}
				return nil
			})
			t.ok(t.tunnel.Servers[0].Replace(), "a new server")
			t.goesOn(conn)
			_ = conn.Close()
			t.want(old.Exited(patience) && old.ExitCode() == 0, "it to exit 0", "%s", old.Log())
		}),
	}
}

// loginsAreQuick makes some of each kind, each with a name of its own to look up.
func (t *T) loginsAreQuick() {
	t.ok(inTurn(9, func(i int) error {
		way, v := lab.ViaTunnel, t.newVisit(client.LDAPS, t.token()+lab.ClusterZone+":636")
		switch i % 3 {
		case 1:
			v = t.newVisit(client.HTTPS, t.token()+lab.ClusterZone+":443")
		case 2:
			way, v = lab.ViaTunnelProxy, t.newVisit(client.HTTPS, t.token()+lab.PublicZone+":443")
		}
		return t.tryPromptly(way, v)
	}), fmt.Sprint("each login to work within ", loginLimit))
}

func needsNoAgent(t *T) {
	for _, agent := range t.tunnel.Agents {
		t.ok(agent.Freeze(), "an agent to freeze")
	}
	t.secondProxy("")
	t.loginsAreQuick()
	t.ok(t.tunnel.StopAgent(), "the agents to stop")
	t.secondProxy("")
	t.loginsAreQuick()
	t.lab.DNS.Stop()
	t.secondProxy("")
	t.goes(lab.ViaTunnel, client.LDAP, "127.77.1.1:389")
	t.goes(lab.ViaTunnel, client.HTTP, "127.77.1.1:80")
	t.metricIs("kegress_gateway_misses_total", 0)
}

func looksAreCheap(t *T) {
	server := t.tunnel.Servers[0]
	cost := func() (dials, lines int) {
		dials, err := server.Metric(`dial_failure_count{reason="error_response"}`)
		t.ok(err, "the server's metrics")
		return dials, strings.Count(server.Process().Log(), "99998")
	}
	t.carriedByGateway(false)
	dialsBefore, linesBefore := cost()
	for start := time.Now(); time.Since(start) < 7*time.Second; time.Sleep(200 * time.Millisecond) {
		t.carriedByGateway(false)
	}
	dials, lines := cost()
	dials, lines = dials-dialsBefore, lines-linesBefore
	t.want(dials >= 1 && dials <= 3 && lines <= 3, "one to three looks in 7 s, and a line for each", "%d, and %d lines", dials, lines)
	t.startGateway()
	t.findsGateway()
}

func outlivesTheOnlyServer(t *T) {
	end := t.keepBusy()
	old, next := t.tunnel.Servers[0], t.tunnel.Servers[1]
	t.ok(next.Start(), "a successor")
	old.Unlist()
	for _, p := range t.gateway {
		t.eventually(loneLook+patience, "the gateway to find it", func() error {
			if strings.Count(p.Log(), "attached to a server") < 2 {
				return errors.New("it has not")
			}
			return nil
		})
	}
	first := t.secondProxy("")
	t.carriedByGateway(true)
	old.Kill()
	time.Sleep(time.Second)
	t.proxy = first
	end(longestPause)
}

func harmsNobody(t *T) {
	visits := func() {
		t.ok(together(manyLogins, func(int) error { return t.tryReach(t.token() + lab.ClusterZone) }), "every stream to work")
	}
	visits()
	t.secondProxy("--gateway=")
	held := t.downloads(8, 1<<16)
	visits()
	for _, conn := range held {
		t.sameAsPattern(lab.Checksum(conn), 1<<16)
	}
	visits()
	t.want(strings.Contains(t.gateway[0].Log()+t.gateway[1].Log(), "--proxy-strategies"), "a gateway to name the server's flag", "%s", t.gateway[0].Log())
}
