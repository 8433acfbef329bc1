package conformance

import (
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

const (
	gatewayFlags = "--gateway=" + lab.GatewayAddress + " --admin-address={admin}"
	// gatewayReturns and gatewayNoticed are what docs/gateway.md promises.
	gatewayReturns = 5 * time.Second
	gatewayNoticed = 10 * time.Second
)

// startGateway replaces the lab's gateway, if it has one.
func (t *T) startGateway(flags ...string) {
	var err error
	t.gateway.Kill()
	t.gateway, err = t.lab.StartGateway(flags...)
	t.ok(err, "the gateway to start")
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

func (t *T) isReset(conn net.Conn, within time.Duration) {
	_ = conn.SetReadDeadline(time.Now().Add(within))
	_, err := io.Copy(io.Discard, conn)
	t.want(errors.Is(err, syscall.ECONNRESET), fmt.Sprint("a reset within ", within), "%v", err)
}

func gatewayCase(id, reason, flags string, run func(*T)) Case {
	return check("gateway/"+id, Choice, reason, run).flags(gatewayFlags + " " + flags).alone(ownLab).after(func(t *T) { t.startGateway() })
}

func gatewayCases() []Case {
	return slices.Concat(gatewayStreamCases(), gatewayCutCases(), gatewayOutageCases())
}

func gatewayStreamCases() []Case {
	return []Case{
		gatewayCase("shared", "Streams, the customer's proxy and DNS share one stream through the agent, and the log says so.", "", func(t *T) {
			t.ok(together(20, func(int) error { return t.tryReach(t.name()) }), "20 streams")
			t.goes(lab.ViaTunnelProxy, client.HTTPS, t.public("443"))
			t.saw(lab.AgentDial, lab.DNSAddress+":53")
			own := slices.DeleteFunc(t.lab.Journal.Find(lab.AgentDial, ""), func(e lab.Event) bool { return e.Detail != "" })
			t.want(len(own) == 1 && strings.Contains(own[0].Subject, lab.GatewayAddress), "the agent to dial only the gateway, once", "%q", own)
			t.logged(t.name(), `"carrier":"gateway"`, `"result":"ok"`)
			t.metricIs("kegress_gateway_up", 1)
			t.metricIs("kegress_tunnel_up", 1)
		}),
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
		gatewayCase("paused-client", "A client that pauses delays no other stream, is not reset, and loses nothing.", "--stall-timeout=1s", func(t *T) {
			const size = 40 << 20
			paused := t.open(t.corp("7"))
			t.send(paused, fmt.Sprintf("source %s %d\n", t.token(), size))
			t.othersGoOn()
			_ = paused.SetDeadline(time.Now().Add(time.Minute))
			t.sameAsPattern(lab.Checksum(paused), size)
		}),
		gatewayCase("paused-target", "Nor does a target that pauses.", "", func(t *T) {
			const size = 40 << 20
			paused := t.open(t.corp("7"))
			_ = paused.SetDeadline(time.Now().Add(time.Minute))
			t.send(paused, fmt.Sprintf("pause %s 4000\n", t.token()))
			go func() {
				_, _ = io.Copy(paused, lab.Pattern(size)) // the checksum tells
				_ = paused.CloseWrite()
			}()
			t.othersGoOn()
			t.exchange(paused, "", lab.Checksum(lab.Pattern(size)))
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
		gatewayCase("exact-errors", "A failed dial is a reply that names it, on any server.", "", func(t *T) {
			t.earlyOK = false
			t.refused(t.fails(client.Echo, lab.RefusingAddress+":7"), http.StatusBadGateway, "target: refused", 0)
			t.refused(t.fails(client.Echo, lab.SilentAddress+":7"), http.StatusGatewayTimeout, "target: timeout", 0)
			t.carriedByGateway(true)
			t.metricIs("kegress_gateway_misses_total", 0)
		}),
		gatewayCase("idle", "An idle sidecar holds no session.", "--idle-timeout=1s", func(t *T) {
			before := t.baseline()
			t.carriedByGateway(true)
			t.backTo(before)
			t.carriedByGateway(true)
		}),
	}
}

// othersGoOn requires visits to work for three seconds, which a frozen agent would not let them.
func (t *T) othersGoOn() {
	for start := time.Now(); time.Since(start) < 3*time.Second; time.Sleep(100 * time.Millisecond) {
		t.carriedByGateway(true)
	}
}

func gatewayCutCases() []Case {
	cut := func(id string, within time.Duration, end func(*T)) Case {
		return gatewayCase("cut-"+id, "A stream that is cut by the "+id+" is reset, and logged as broken.", "", func(t *T) {
			conn, _ := t.echoing()
			t.carriedByGateway(true)
			end(t)
			t.isReset(conn, within)
			t.logged(t.corp("7"), `"result":"broken"`, `"hop":"gateway"`)
		})
	}
	return []Case{
		cut("agent", patience, stopAgent),
		cut("server", patience, func(t *T) { t.tunnel.StopServer() }),
		cut("gateway", patience, func(t *T) { t.gateway.Kill() }),
		// The spare time is for a busy machine.
		cut("hung-gateway", gatewayNoticed+2*time.Second, func(t *T) { t.gateway.Signal(syscall.SIGSTOP) }),
		gatewayCase("cut-target", "A target's reset reaches the client, behind what the target had sent.", "", func(t *T) {
			conn, line := t.open(t.corp("7")), "reset "+t.token()+"\n"
			t.exchange(conn, line, line)
			t.isReset(conn, patience)
			t.logged(t.corp("7"), `"result":"broken"`, `"hop":"target"`)
			t.carriedByGateway(true)
		}),
	}
}

func gatewayOutageCases() []Case {
	goesPlain := func(t *T) {
		for range 3 {
			t.carriedByGateway(false)
		}
		t.metricIs("kegress_gateway_up", 0)
		t.metricIs("kegress_gateway_misses_total", 3)
	}
	return []Case{
		gatewayCase("absent", "Without a gateway, streams use plain Konnectivity unseen, and return to it within 5 s.", "", func(t *T) {
			t.gateway.Kill()
			goesPlain(t)
			t.startGateway()
			t.gatewayIsBack()
		}),
		gatewayCase("dead", "So they do when it dies.", "", func(t *T) {
			t.carriedByGateway(true)
			t.gateway.Kill()
			goesPlain(t)
			t.startGateway()
			t.gatewayIsBack()
		}),
		gatewayCase("hung", "And when it hangs, also in the middle of an upload, which must not freeze the agent.", "", func(t *T) {
			uploads := make([]net.Conn, 64)
			for i := range uploads {
				uploads[i] = t.open("127.77.1.1:7")
			}
			t.gateway.Signal(syscall.SIGSTOP)
			for _, conn := range uploads {
				go func() {
					_, _ = io.Copy(conn, io.MultiReader(strings.NewReader("sink - 1000000\n"), lab.Pattern(1000000)))
				}()
			}
			time.Sleep(time.Second)
			goesPlain(t)
			t.gateway.Signal(syscall.SIGCONT)
			t.gatewayIsBack()
		}),
		gatewayCase("on-some-nodes", "Where only one agent of two has a gateway, it is found.", "", func(t *T) {
			t.ok(t.tunnel.AddAgentWithoutGateway(), "a second agent")
			t.findsGateway()
			for range 10 {
				t.carriedByGateway(true)
			}
		}),
		gatewayCase("stream-limit", "A stream beyond the gateway's limit uses plain Konnectivity.", "", func(t *T) {
			held := t.open("127.77.1.1:7")
			t.carriedByGateway(false)
			_ = held.Close()
			t.findsGateway()
		}).after(func(t *T) { t.startGateway("--max-streams=1") }),
		gatewayCase("drain", "A gateway that is stopping finishes its streams, takes no new one, and exits 0.", "", func(t *T) {
			open := t.open("127.77.1.1:7")
			t.exchange(open, "echo -\n", "echo -\n")
			t.gateway.Signal(syscall.SIGTERM)
			t.eventually(patience, "it to shut down", func() error {
				if !strings.Contains(t.gateway.Log(), "shutting down") {
					return errors.New("it has not logged so")
				}
				return nil
			})
			t.carriedByGateway(false)
			t.exchange(open, "still here", "still here")
			_ = open.Close()
			t.want(t.gateway.Exited(patience) && t.gateway.ExitCode() == 0, "it to exit 0", "%s", t.gateway.Log())
		}),
	}
}
