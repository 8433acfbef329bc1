package conformance

import (
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/process"
)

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
		}).withGateway(lab.GatewayAddress),
		gatewayCase("stream-limit", "A stream beyond the gateway's limit uses plain Konnectivity.", "", func(t *T) {
			held := t.open("127.77.1.1:7")
			t.goesPlainFor("--max-streams")
			_ = held.Close()
			t.findsGateway()
		}).withGateway(lab.GatewayAddress, "--max-streams=1"),
		gatewayCase("session-limit", "So do the streams of a sidecar beyond its limit, whose log says why.", "", func(t *T) {
			t.carriedByGateway(true)
			t.secondProxy("")
			t.goesPlainFor("--max-sessions")
		}).withGateway(lab.GatewayAddress, "--max-sessions=1"),
		gatewayCase("second", "New streams use the other gateway of a name when one dies, hangs or stops.", "", func(t *T) {
			for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP, syscall.SIGTERM} {
				t.startGateway()
				t.findsGateway()
				held := t.open("127.77.1.1:7") // which keeps one that drains alive
				t.gatewayInUse().Signal(sig)
				time.Sleep(200 * time.Millisecond)
				t.findsGateway()
				_ = held.Close()
			}
		}).withGateway(lab.TLSGatewayURL),
		gatewayCase("drain", "A gateway that is stopping finishes its streams, takes no new one, and exits 0.", "", func(t *T) {
			open := t.open("127.77.1.1:7")
			t.exchange(open, "echo -\n", "echo -\n")
			t.gateway.Signal(syscall.SIGTERM)
			t.awaitDrain()
			t.carriedByGateway(false)
			t.exchange(open, "still here", "still here")
			_ = open.Close()
			t.gatewaysExit()
		}),
	}
}

// goesPlainFor requires a plain stream, and that the log and the gauge tell why.
func (t *T) goesPlainFor(reason string) {
	t.carriedByGateway(false)
	t.logged("the gateway cannot be used", reason)
	t.metricIs("kegress_gateway_up", 0)
}

// gatewayInUse returns the one that takes new streams.
func (t *T) gatewayInUse() *process.Process {
	address := lab.AddressOf(t.token())
	t.reach(address)
	dial := t.saw(lab.AgentDial, address+":7")
	i := slices.Index(lab.GatewayNames(t.gatewayAt), dial.Agent)
	t.want(i >= 0, "a gateway to dial", "%s did", dial.Agent)
	return t.gateway[i]
}

func (t *T) awaitDrain() {
	t.eventually(patience, "the gateway to shut down", func() error {
		if slices.ContainsFunc(t.gateway, func(p *process.Process) bool { return !strings.Contains(p.Log(), "shutting down") }) {
			return errors.New("it has not logged so")
		}
		return nil
	})
}

func (t *T) gatewaysExit() {
	for _, p := range t.gateway {
		t.want(p.Exited(patience) && p.ExitCode() == 0, "the gateway to exit 0", "%s", p.Log())
	}
}
