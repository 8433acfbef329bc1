package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/url"
	"syscall"
	"time"

	"github.com/kegress/kegress/bench/internal/process"
)

// Agent is one Konnectivity agent. Each start gives it a new agent id, as a new pod has.
type Agent struct {
	// Name is in the [Event.Agent] of its dials: "worker-1" and so on, or "control-plane".
	Name string

	tunnel           *Tunnel
	argv, env        []string
	admin            string
	gatewayAddress   string // empty unless its pod has a gateway
	process, gateway *process.Process
	frozenSince      time.Time
}

func (t *Tunnel) addWorker(ports map[string]string) (*Agent, error) {
	a := &Agent{Name: fmt.Sprint("worker-", len(t.Agents)+1), tunnel: t}
	nat := t.lab.translation(ports)
	if t.options.PodGateways && ports[gatewayPort] == "" {
		port, err := process.FreePort()
		if err != nil {
			return nil, err
		}
		a.gatewayAddress = "127.0.0.1:" + port
		nat.Ports[gatewayPort] = a.gatewayAddress
	}
	t.Agents = append(t.Agents, a)
	return a, a.configure(nat, url.Values{"default-route": {"true"}})
}

func (t *Tunnel) newControlPlaneAgent() (*Agent, error) {
	a := &Agent{Name: "control-plane", tunnel: t}
	return a, a.configure(t.lab.translation(t.options.Ports), url.Values{"ipv4": t.options.ByAddress})
}

// AddAgentWithoutGateway starts a further worker, whose node has no gateway.
func (t *Tunnel) AddAgentWithoutGateway() error {
	ports := map[string]string{gatewayPort: t.lab.refused}
	maps.Copy(ports, t.options.Ports)
	a, err := t.addWorker(ports)
	if err != nil {
		return err
	}
	return a.Start()
}

func (a *Agent) configure(nat translation, identifiers url.Values) error {
	t, l, o := a.tunnel, a.tunnel.lab, a.tunnel.options
	// With a link of its own it meets the servers in turn, whatever the others do.
	servers, err := t.service(shape{o.RTT, o.Bandwidth}, t.findable)
	if err != nil {
		return err
	}
	if o.Konnectivity.Agent == "" {
		var table []byte
		table, err = json.Marshal(nat)
		a.env = []string{natVariable + "=" + string(table)}
	} else {
		servers, err = l.startRelay(a.Name, servers, nat)
	}
	var health, admin string
	if err := errors.Join(err, freePorts(&health, &admin)); err != nil {
		return err
	}
	_, port, _ := net.SplitHostPort(servers)
	a.admin = "127.0.0.1:" + admin
	a.argv, err = commandLine(o.Konnectivity.Agent, o.Program, AgentRole, []string{
		"--proxy-server-host=127.0.0.1", "--proxy-server-port", port,
		"--ca-cert", l.Path("ca.crt"), "--agent-cert", l.Path("client.crt"), "--agent-key", l.Path("client.key"),
	}, []string{
		"--health-server-host=127.0.0.1", "--health-server-port=" + health, "--admin-bind-address=127.0.0.1", "--admin-server-port=" + admin,
		"--sync-interval=100ms", "--sync-interval-cap=200ms", "--probe-interval=200ms", "--agent-identifiers=" + identifiers.Encode(),
	})
	return err
}

// Process returns the agent's process, or nil while it is stopped.
func (a *Agent) Process() *process.Process { return a.process }

// Gateway returns the process of the gateway in its pod, or nil.
func (a *Agent) Gateway() *process.Process { return a.gateway }

// Start starts the agent unless it is running.
func (a *Agent) Start() error {
	if err := a.launch(); err != nil {
		return err
	}
	return a.tunnel.settle()
}

// Stop kills the agent, frozen or not.
func (a *Agent) Stop() error {
	a.kill()
	return a.tunnel.settle()
}

// Replace is Stop and Start.
func (a *Agent) Replace() error {
	if err := a.Stop(); err != nil {
		return err
	}
	return a.Start()
}

// Freeze stops the agent as the loss of its node would: the servers that have it go on giving it streams.
func (a *Agent) Freeze() error {
	if !running(a.process) {
		return fmt.Errorf("the agent %s is not running", a.Name)
	}
	if a.frozenSince.IsZero() {
		a.frozenSince = time.Now()
	}
	if running(a.gateway) {
		return errors.Join(a.process.Freeze(), a.gateway.Freeze())
	}
	return a.process.Freeze()
}

// Thaw undoes Freeze. The agent then works through all that it was sent meanwhile.
func (a *Agent) Thaw() error {
	for _, p := range []*process.Process{a.gateway, a.process} {
		if running(p) {
			p.Signal(syscall.SIGCONT)
		}
	}
	a.frozenSince = time.Time{}
	return a.tunnel.settle()
}

func (a *Agent) launch() (err error) {
	if running(a.process) {
		return nil
	}
	a.kill()
	l := a.tunnel.lab
	if a.gatewayAddress != "" {
		if a.gateway, err = l.startGateway("", a.gatewayAddress, a.Name, nil); err != nil {
			return err
		}
	}
	var reports io.Writer // the relay reports for any but the built-in agent
	if a.tunnel.Konnectivity.Agent == "" {
		reports = &dialReports{journal: l.Journal, agent: a.Name}
	}
	a.process, err = process.Start(a.argv, a.env, l.Path("konnectivity-"+a.Name+".log"), reports)
	return err
}

func (a *Agent) kill() {
	a.process.Kill()
	a.gateway.Kill()
	a.process, a.gateway, a.frozenSince = nil, nil, time.Time{}
}

// belongsOn says whether r should have this agent.
func (a *Agent) belongsOn(r *Replica) bool {
	return running(a.process) && !r.hidden.Load() && (a.frozenSince.IsZero() || a.frozenSince.After(r.findableSince))
}
