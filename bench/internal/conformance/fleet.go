package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
)

const (
	// loginLimit is the most that a frozen agent may cost a login.
	loginLimit = 3 * time.Second
	// Of so many logins, a given one of three agents gets none once in 17,000 runs.
	manyLogins = 24
	// overdue is when kegress may first race a dial.
	overdue = 400 * time.Millisecond
	// controlPlaneAddress is served by the control plane's own agent.
	controlPlaneAddress = "127.77.1.9"
)

var threeAgents = lab.TunnelOptions{Servers: 2, Agents: 3}

// freezeAgent takes the one that has dialled least. For 30 s after one slow dial, v0.37.2 gives an agent no more.
func (t *T) freezeAgent() *lab.Agent {
	dials := map[string]int{}
	for _, dial := range t.lab.Journal.Find(lab.AgentDial, "") {
		dials[dial.Agent]++
	}
	agent := slices.MinFunc(t.tunnel.Agents, func(a, b *lab.Agent) int { return dials[a.Name] - dials[b.Name] })
	t.ok(agent.Freeze(), "an agent to freeze")
	return agent
}

// inTurn is together, with a moment between the starts.
func inTurn(n int, f func(i int) error) error {
	return together(n, func(i int) error {
		time.Sleep(time.Duration(i) * 100 * time.Millisecond)
		return f(i)
	})
}

// tryPromptly is try within loginLimit.
func (t *T) tryPromptly(way lab.Way, v client.Visit) error {
	conn, err := client.OpenBy(time.Now().Add(loginLimit), t.front, t.proxy.Address, v.Target)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := v.On(conn); err != nil {
		return err
	}
	t.succeeded.Store(true)
	return t.cameBy(way, v.Token)
}

// loginsPassFrozenAgent gives each login a name of its own, to be looked up first.
func (t *T) loginsPassFrozenAgent(way lab.Way, protocol client.Protocol, target string) {
	t.goes(way, protocol, target)
	t.freezeAgent()
	t.ok(inTurn(manyLogins, func(int) error {
		return t.tryPromptly(way, t.newVisit(protocol, t.token()+target))
	}), fmt.Sprintf("each of %d logins to work within %s", manyLogins, loginLimit))
}

func fleetCases() []Case {
	frozen := func(id string, way lab.Way, protocol client.Protocol, zone, port string) Case {
		return check("fleet/frozen-"+id, Choice, "One frozen agent of three costs a login, with its lookup, at most 3 s.", func(t *T) {
			t.loginsPassFrozenAgent(way, protocol, t.host(zone)+":"+port)
		}).inFleet(threeAgents).againstTheClock()
	}
	return []Case{
		frozen("https", lab.ViaTunnel, client.HTTPS, lab.ClusterZone, "443"),
		frozen("https-proxied", lab.ViaTunnelProxy, client.HTTPS, lab.PublicZone, "443").needing("{https_proxy}"),
		frozen("ldaps", lab.ViaTunnel, client.LDAPS, lab.ClusterZone, "636").by(client.SOCKS5),
		frozen("starttls", lab.ViaTunnel, client.StartTLS, lab.ClusterZone, "389").by(client.SOCKS5),
		check("fleet/frozen-counted", Choice, "A frozen agent shows in the log and the metrics, although logins work.", frozenIsCounted).
			inFleet(threeAgents).flags("--admin-address={admin} --gateway=").againstTheClock(),
		check("fleet/sent-once", Contract, "Past a frozen agent, no request reaches its target twice, even when that agent wakes.", sentOnce).
			inFleet(threeAgents).by(client.SOCKS5),
		check("fleet/client-leaves", Choice, "A stream on a frozen agent is freed when its client leaves, and is not logged as ok.", leftStreamsAreFreed).
			inFleet(lab.TunnelOptions{Agents: 2}).flags("--admin-address={admin} --idle-timeout=1s --gateway="),
		check("fleet/slow-target", Choice, "A slow target works and sees at most three connections. A prompt one sees one.", slowTarget).
			inFleet(threeAgents),
		check("fleet/no-workers", Choice, "Dials that no agent serves cost nothing to those that the control plane's agent serves.", noWorkers).
			inFleet(lab.TunnelOptions{NoAgent: true, ByAddress: []string{controlPlaneAddress}}),
		check("fleet/frozen-worker", Choice, "A frozen worker is named, although the control plane's agent carries traffic.", frozenWorker).
			inFleet(lab.TunnelOptions{ByAddress: []string{controlPlaneAddress}}).flags("--gateway="),
		check("fleet/new-replica", Choice, "A replica that no agent has found yet fails no login, plain LDAP included.", newReplica).
			inFleet(lab.TunnelOptions{Servers: 3, Agents: 2}).by(client.SOCKS5),
	}
}

func frozenIsCounted(t *T) {
	const series = `kegress_raced_dials_total{winner="other"}`
	t.metricIs(series, 0)
	t.loginsPassFrozenAgent(lab.ViaTunnel, client.HTTPS, t.corp("443"))
	// A dial counts once it is known not to be merely slow.
	t.eventually(2*patience, "raced dials to be counted", func() error {
		if t.metric(series) == 0 {
			return errors.New("none is")
		}
		return nil
	})
	t.logged(`"level":"WARN"`, "agent or server may be lost")
}

func sentOnce(t *T) {
	t.goes(lab.ViaTunnel, client.LDAP, t.corp("389"))
	watches := []*lab.Watch{t.lab.Watch(lab.LDAP, 0), t.lab.Watch(lab.HTTP, 0), t.lab.Watch(lab.Raw, 0)}
	frozen := t.freezeAgent()
	kinds := []client.Visit{{Protocol: client.LDAP, Target: "389"}, {Protocol: client.HTTP, Target: "80"}, {Protocol: client.Echo, Target: "7"}}
	var visits []client.Visit
	for i := range manyLogins {
		kind := kinds[i%len(kinds)]
		visits = append(visits, t.newVisit(kind.Protocol, "127.77.1.1:"+kind.Target))
	}
	// Those on the frozen agent wait through its thaw, if their server answers early.
	ended := make(chan []error)
	go func() {
		errs := make([]error, len(visits))
		_ = together(len(visits), func(i int) error {
			errs[i] = visits[i].Through(t.front, t.proxy.Address)
			return nil
		})
		ended <- errs
	}()
	time.Sleep(loginLimit)
	thawed, errs := frozen.Thaw(), <-ended
	t.ok(thawed, "the agent to wake")
	time.Sleep(time.Second) // for it to work through its backlog
	var received []byte
	for _, w := range watches {
		for _, c := range w.Connections() {
			received = append(received, c.Head...)
		}
	}
	for i, v := range visits {
		times := bytes.Count(received, []byte(v.Token))
		t.want(times == 1 || times == 0 && errs[i] != nil, "each request to arrive once, or fail", "%s arrived %d times, and ended with %v", v.Protocol, times, errs[i])
	}
	t.want(slices.Contains(errs, nil), "some to work", "%v", errs[0])
}

func leftStreamsAreFreed(t *T) {
	before := t.baseline()
	t.reach("127.77.1.1")
	t.backTo(before) // a close that the agent has yet to confirm is kept for longer
	t.freezeAgent()
	const target = "127.77.1.2:7"
	visits := make([]client.Visit, manyLogins)
	for i := range visits {
		visits[i] = t.newVisit(client.Echo, target)
	}
	_ = together(len(visits), func(i int) error { return t.tryPromptly(lab.ViaTunnel, visits[i]) }) // some hang
	t.eventually(2*patience, "no stream to be open", func() error {
		if open := t.metric("kegress_open_connections"); open != 0 {
			return fmt.Errorf("%v are", open)
		}
		return nil
	})
	// An answer counts even if it came too late for its client.
	answered, ok := len(slices.DeleteFunc(visits, func(v client.Visit) bool { return len(t.lab.Journal.Find(lab.Arrival, v.Token)) == 0 })), 0
	for line := range strings.Lines(t.proxy.Process.Log()) {
		if strings.Contains(line, target) && strings.Contains(line, `"result":"ok"`) {
			ok++
		}
	}
	t.want(ok <= answered && ok > 0, "only streams that were answered to be logged as ok", "%d were, of %d answered", ok, answered)
	t.backTo(before)
}

func slowTarget(t *T) {
	t.goes(lab.ViaTunnel, client.HTTPS, t.corp("443"))
	connections := func(slow time.Duration) (seen int, took time.Duration) {
		watch, start := t.lab.Watch(lab.HTTPS, slow), time.Now()
		t.goes(lab.ViaTunnel, client.HTTPS, t.corp("443"))
		return len(watch.Connections()), time.Since(start)
	}
	for range 10 {
		seen, took := connections(0)
		t.want(seen == 1 || took >= overdue, "one connection for a prompt login", "%d, in %s", seen, took)
	}
	seen, _ := connections(loginLimit)
	t.want(seen <= 3, "at most three connections for a slow login", "%d", seen)
}

// besides dials address up to 100 times a second until the case ends.
func (t *T) besides(address string) {
	t.underLoad(func(t *T) (lab.Way, client.Visit) { return lab.ViaTunnel, t.newVisit(client.Echo, address+":7") })
}

func noWorkers(t *T) {
	t.besides("127.77.1.1")
	time.Sleep(time.Second)
	for range 12 {
		t.reach(controlPlaneAddress)
		time.Sleep(100 * time.Millisecond)
	}
	_ = t.fails(client.Echo, "127.77.1.1:7")
	dial := t.saw(lab.AgentDial, controlPlaneAddress)
	t.want(dial.Agent == t.tunnel.ControlPlaneAgent.Name, "the control plane's agent to dial", "%s did", dial.Agent)
}

func frozenWorker(t *T) {
	t.reach("127.77.1.1")
	t.freezeAgent()
	t.besides(controlPlaneAddress)
	t.refused(t.fails(client.Echo, "127.77.1.1:7"), http.StatusGatewayTimeout, "agent: timeout", 0)
	t.reach(controlPlaneAddress)
}

func newReplica(t *T) {
	t.ok(t.tunnel.Servers[0].ReplaceWithoutAgents(), "a new replica")
	var errs []error
	for i := range manyLogins {
		protocol, port := []client.Protocol{client.LDAP, client.LDAPS, client.StartTLS, client.HTTP}[i%4], []string{"389", "636", "389", "80"}[i%4]
		errs = append(errs, t.try(lab.ViaTunnel, t.newVisit(protocol, t.corp(port))))
	}
	t.ok(errors.Join(errs...), "every login to work")
}
