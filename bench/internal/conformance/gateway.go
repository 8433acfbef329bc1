package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
)

// gatewayReturns is what docs/gateway.md promises.
const gatewayReturns = 5 * time.Second

// startGateway replaces the lab's gateways, if it has any.
func (t *T) startGateway(flags ...string) {
	var err error
	t.gateway.Kill()
	t.gateway, err = t.tunnel.StartGateways("", t.gatewayAt, flags...)
	t.ok(err, "the gateway to start")
}

// useGateway starts gateways of one kind, and has the proxy use them. Empty is the subject's kind, or loopback.
func (t *T) useGateway(at string, flags ...string) {
	t.gatewayAt = cmp.Or(at, t.gatewayAt, lab.GatewayAddress)
	t.flags += " --gateway=" + t.gatewayAt
	t.startGateway(flags...)
}

// awaitSession gives a new proxy time to find the case's gateway, if it looks before its first stream.
// That stream would wait only a second, and then go by plain Konnectivity.
func (t *T) awaitSession() {
	if len(t.gateway) == 0 || t.gateway[0].Exited(0) || !strings.Contains(t.flags, "--gateway="+t.gatewayAt) {
		return
	}
	for start := time.Now(); time.Since(start) < patience && !strings.Contains(t.proxy.Process.Log(), "new streams use the gateway"); {
		time.Sleep(20 * time.Millisecond)
	}
}

// carrier makes a visit, and says whether the gateway dialled for it.
func (t *T) carrier() (byGateway bool, err error) {
	address := lab.AddressOf(t.token())
	if err := t.tryReach(address); err != nil {
		return false, err
	}
	dial, _ := t.lab.Journal.Await(lab.AgentDial, address+":7", patience)
	return dial.Detail != "", nil
}

func (t *T) carriedByGateway(want bool) {
	got, err := t.carrier()
	t.want(err == nil && got == want, fmt.Sprint("a stream, by the gateway: ", want), "%t, %v", got, err)
}

// findsGateway requires every stream to work, and soon one to go by the gateway.
func (t *T) findsGateway() {
	t.eventually(gatewayReturns, "a stream by the gateway", func() error {
		byGateway, err := t.carrier()
		if t.ok(err, "a stream"); !byGateway {
			return errors.New("it went by plain Konnectivity")
		}
		return nil
	})
}

// gatewayIsBack waits out the promise before it asks, since a stream in between would prompt a retry.
func (t *T) gatewayIsBack() {
	time.Sleep(gatewayReturns)
	t.carriedByGateway(true)
	t.metricIs("kegress_gateway_up", 1)
}

func (t *T) isReset(conn net.Conn) {
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	_, err := io.Copy(io.Discard, conn)
	t.want(errors.Is(err, syscall.ECONNRESET), fmt.Sprint("a reset within ", patience), "%v", err)
}

func gatewayCase(id, reason, flags string, run func(*T)) Case {
	return check("gateway/"+id, Choice, reason, run).flags("--admin-address={admin} " + flags).alone(ownLab).withGateway("")
}

// withGateway has useGateway's arguments.
func (c Case) withGateway(at string, flags ...string) Case {
	return c.after(func(t *T) { t.useGateway(at, flags...) })
}

func gatewayCases() []Case {
	return slices.Concat(gatewayStreamCases(), gatewayStrainCases(), gatewayResumeCases(), gatewayOutageCases(), attachedCases(), detourCases(), gatewayLinkCases())
}

func gatewayStreamCases() []Case {
	return []Case{
		gatewayCase("shared", "Streams, the customer's proxy and DNS share one stream through the agent, and the log says so.", "", func(t *T) {
			t.ok(together(20, func(int) error { return t.tryReach(t.name()) }), "20 streams")
			t.goes(lab.ViaTunnelProxy, client.HTTPS, t.public("443"))
			t.saw(lab.AgentDial, lab.DNSAddress+":53")
			own := slices.DeleteFunc(t.lab.Journal.Find(lab.AgentDial, ""), func(e lab.Event) bool { return e.Detail != "" })
			elsewhere := slices.ContainsFunc(own, func(e lab.Event) bool { return !strings.Contains(e.Subject, lab.GatewayAddress) })
			t.want(len(own) > 0 && len(own) <= 3 && !elsewhere, "the agent to get one dial, to the gateway, which may be raced", "%q", own)
			t.logged(t.name(), `"carrier":"gateway"`, lab.GatewayAddress, `"result":"ok"`)
			t.metricIs("kegress_gateway_up", 1)
			t.metricIs("kegress_tunnel_up", 1)
		}).withGateway(lab.GatewayAddress),
		gatewayCase("exclude", "--gateway-exclude keeps a name, or a name's address, on a plain stream.", "--gateway-exclude=.corp.test,127.77.253.0/24", func(t *T) {
			t.lab.DNS.Set(t.name(), lab.Record{Addrs: []string{"127.77.253.7"}, TTL: 30})
			for host, address := range map[string]string{t.name(): "127.77.253.7", t.host(lab.CorpZone): lab.AddressOf(t.host(lab.CorpZone))} {
				t.reach(host)
				dial := t.saw(lab.AgentDial, address+":7")
				t.want(dial.Detail == "", "the agent to dial "+address, "%s", dial)
				t.logged(host, `"carrier":"konnectivity"`)
			}
			t.carriedByGateway(true)
			t.metricIs("kegress_gateway_misses_total", 0)
		}),
		gatewayCase("half-close", "A half-close reaches the target, and the target's the client; the other direction stays open.", "", func(t *T) {
			up := t.open(t.corp("7"))
			t.send(up, "pause "+t.token()+" 0\nall of it")
			t.ok(up.CloseWrite(), "a half-close")
			got, err := t.rest(up)
			t.want(got == lab.Checksum(strings.NewReader("all of it"))+"\n" && err == nil, "the answer to the EOF", "%q, %v", got, err)

			down, token := t.open(t.corp("7")), t.token()
			t.send(down, "listen "+token+"\n")
			_, err = t.rest(down)
			t.ok(err, "the target's EOF")
			time.Sleep(4 * time.Second) // longer than a path without a half-close waits
			t.send(down, "afterwards")
			_ = down.Close()
			sum := t.saw(lab.Departure, token).Detail
			t.want(sum == lab.Checksum(strings.NewReader("afterwards")), "the bytes sent after it", "%s", sum)
		}),
		gatewayCase("exact-errors", "A refused dial is a reply that names it, on any server. A silent target is tried by an agent too, and fails as that does.", "", func(t *T) {
			t.refused(t.fails(client.Echo, lab.SilentAddress+":7"), http.StatusGatewayTimeout, "target: timeout", 0)
			t.earlyOK = false
			t.refused(t.fails(client.Echo, lab.RefusingAddress+":7"), http.StatusBadGateway, "target: refused", 0)
			t.logged(`"result":"refused"`, `"address":"`+lab.RefusingAddress+`:7"`, `"gateway":`)
			t.carriedByGateway(true)
			t.metricIs("kegress_gateway_misses_total", 0)
		}),
		gatewayCase("idle", "An idle sidecar holds no session.", "--idle-timeout=1s", func(t *T) {
			before := t.baseline()
			t.carriedByGateway(true)
			t.backTo(before)
			t.carriedByGateway(true)
		}),
		gatewayCase("cut-target", "A target's reset reaches the client, behind what the target had sent.", "", func(t *T) {
			conn, line := t.open(t.corp("7")), "reset "+t.token()+"\n"
			t.exchange(conn, line, line)
			t.isReset(conn)
			t.logged(t.corp("7"), `"result":"broken"`, `"hop":"target"`)
			t.carriedByGateway(true)
		}),
	}
}
