package conformance

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/process"
)

const (
	// longestPause is the most that a fault may cost a stream while another way exists.
	longestPause = 3 * time.Second
	// longSilence is more than any timeout of a dial.
	longSilence = 12 * time.Second
)

func gatewayResumeCases() []Case {
	returns := func(part string, stop func(*T), start func(*lab.Tunnel) error) Case {
		return gatewayCase("cut-"+part, "A stream waits for the only "+part+" to return. New ones fail meanwhile.", "", func(t *T) {
			conn, _ := t.echoing()
			stop(t)
			t.send(conn, "meanwhile")
			asked := time.Now()
			_ = t.fails(client.Echo, "127.77.1.1:7")
			t.want(time.Since(asked) < client.Timeout, "a new stream to fail before its client gives up", "it took %s", time.Since(asked))
			t.ok(start(t.tunnel), "it to return")
			_ = conn.SetDeadline(time.Now().Add(client.Timeout))
			t.exchange(conn, "", "meanwhile")
			t.goesOn(conn)
			_ = conn.Close()
			t.logged("the session with the gateway was resumed")
			t.logged(t.corp("7"), `"result":"ok"`, `"resumptions":1`)
			t.metricIs("kegress_gateway_resumptions_total", 1)
			t.findsGateway()
		})
	}
	outlives := func(id, at string) Case {
		return gatewayCase(id, "Streams outlive the replacement or freezing of any server or agent, and pause for under 3 s.", "", outlivesFleet).
			inFleet(threeAgents).withGateway(at)
	}
	return []Case{
		returns("agent", stopAgent, (*lab.Tunnel).StartAgent).withGateway(lab.GatewayAddress),
		returns("server", func(t *T) { t.tunnel.StopServer() }, (*lab.Tunnel).StartServer),
		outlives("outlives-fleet", lab.GatewayAddress),
		outlives("outlives-fleet-tls", lab.TLSGatewayURL),
		outlives("outlives-fleet-attached", lab.Attached),
		gatewayCase("cut-gateway", "A stream whose gateway has restarted is reset, and logged as broken.", "", func(t *T) {
			conn, _ := t.echoing()
			t.startGateway()
			t.isReset(conn)
			t.logged(t.corp("7"), `"result":"broken"`, `"hop":"gateway"`)
			t.metricIs("kegress_gateway_lost_sessions_total", 1)
		}),
		gatewayCase("cut-hung-gateway", "One whose gateway hangs for 12 s goes on.", "", func(t *T) {
			conn, _ := t.echoing()
			t.gateway.Signal(syscall.SIGSTOP)
			time.Sleep(longSilence)
			t.gateway.Signal(syscall.SIGCONT)
			t.goesOn(conn)
		}),
		gatewayCase("cut-login", "But a login that has just begun then fails in seconds, so that its user can try again.", "", func(t *T) {
			t.carriedByGateway(true)
			t.lab.Watch(lab.HTTPS, time.Second)
			conn, v := t.open("127.77.1.1:443"), t.newVisit(client.HTTPS, t.corp("443"))
			_ = conn.SetDeadline(time.Now().Add(longSilence))
			time.AfterFunc(300*time.Millisecond, func() { t.gateway.Signal(syscall.SIGSTOP) })
			err := v.On(conn)
			t.want(errors.Is(err, syscall.ECONNRESET), "a reset", "%v", err)
			t.logged(`"result":"broken"`, `"hop":"gateway"`)
		}),
		gatewayCase("cut-by-drain", "A stream that outlasts a gateway's drain is blamed on the gateway, by both ends.", "", func(t *T) {
			conn, _ := t.echoing()
			used := t.gatewayInUse()
			used.Signal(syscall.SIGTERM)
			t.isReset(conn)
			t.logged(t.corp("7"), `"result":"broken"`, `"hop":"gateway"`, "its drain was over")
			t.want(used.Exited(patience) && strings.Contains(used.Log(), "the gateway has cut a stream"), "the gateway to log it", "%s", used.Log())
		}).withGateway("", "--drain-timeout=1s"),
		gatewayCase("own-pod", "With a gateway in each agent's pod, a session finds its own again.", "--gateway="+lab.GatewayAddress, func(t *T) {
			end := t.keepBusy()
			for _, server := range t.tunnel.Servers {
				t.ok(server.Replace(), "a new server")
			}
			end(time.Minute)
		}).inFleet(lab.TunnelOptions{Servers: 2, Agents: 3, PodGateways: true}).after(nil),
		gatewayCase("drain-without-agent", "A gateway that is stopping keeps its streams, also if their agent stops with it.", "", func(t *T) {
			conn := t.open("127.77.1.1:7") // the drain would wait 5 s for a lookup's idle connection
			t.exchange(conn, "echo -\n", "echo -\n")
			t.gateway.Signal(syscall.SIGTERM)
			t.awaitDrain()
			t.ok(t.tunnel.Agents[0].Replace(), "a new agent")
			t.goesOn(conn)
			_ = conn.Close()
			t.gatewaysExit()
		}),
	}
}

// goesOn requires that an echoing stream still works, or soon does again.
func (t *T) goesOn(conn net.Conn) {
	_ = conn.SetDeadline(time.Now().Add(client.Timeout))
	t.exchange(conn, "still here", "still here")
}

// outlivesFleet takes each in turn, so that one of them has the session.
func outlivesFleet(t *T) {
	end := t.keepBusy()
	strike := func(fault func() error) {
		t.ok(fault(), "a fault")
		time.Sleep(250 * time.Millisecond)
	}
	freeze := func(p *process.Process) {
		t.ok(p.Freeze(), "a process to freeze")
		time.Sleep(longestPause)
	}
	for _, server := range t.tunnel.Servers {
		strike(server.Replace)
	}
	for _, agent := range t.tunnel.Agents {
		strike(agent.Replace)
	}
	for _, agent := range t.tunnel.Agents {
		freeze(agent.Process())
		strike(agent.Replace)
	}
	for _, server := range t.tunnel.Servers {
		freeze(server.Process())
		strike(server.Replace)
	}
	end(longestPause)
}

// keepBusy has checksummed bytes echoed on some streams. end requires them all back, after no pause as long as limit.
func (t *T) keepBusy() (end func(limit time.Duration)) {
	conns := make([]net.Conn, 4)
	for i := range conns {
		conns[i], _ = t.echoing()
	}
	ctx, stop := context.WithCancel(context.Background())
	t.cleanups = append(t.cleanups, stop)
	pauses, ended := make([]time.Duration, len(conns)), make(chan error, 1)
	go func() {
		ended <- together(len(conns), func(i int) (err error) {
			pauses[i], err = client.EchoPattern(ctx, conns[i])
			return err
		})
	}()
	return func(limit time.Duration) {
		stop()
		t.ok(<-ended, "every byte to come back")
		t.want(slices.Max(pauses) < limit, fmt.Sprint("pauses under ", limit), "%s", pauses)
		t.want(t.metric("kegress_gateway_resumptions_total") > 0, "a session to be resumed", "none was")
	}
}
