package lab

import (
	"cmp"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/bench/internal/process"
)

// Replica is one Konnectivity server. Each start gives it a new server id, as a new pod has.
type Replica struct {
	Name string
	// Address reaches this server alone. It is empty with a Unix socket.
	Address string

	tunnel           *Tunnel
	argv             []string
	forAgents, admin string
	process          *process.Process
	hidden           atomic.Bool // from the agents
	unlisted         atomic.Bool
	findableSince    time.Time
}

func (t *Tunnel) newReplica(name string) (_ *Replica, err error) {
	var clients, agents, health, admin string
	if err := freePorts(&clients, &agents, &health, &admin); err != nil {
		return nil, err
	}
	r := &Replica{Name: name, tunnel: t, forAgents: "127.0.0.1:" + agents, admin: "127.0.0.1:" + admin}
	o, ca, cert, key := t.options, t.lab.Path("ca.crt"), t.lab.Path("server.crt"), t.lab.Path("server.key")
	required := []string{
		"--mode", o.Mode, "--agent-port", agents, "--health-port", health, "--admin-port", admin,
		"--cluster-ca-cert", ca, "--cluster-cert", cert, "--cluster-key", key, "--server-count", strconv.Itoa(cmp.Or(o.ServerCount, o.Servers)),
		"--proxy-strategies=" + cmp.Or(o.Strategy, "destHost,defaultRoute"),
	}
	optional := []string{"--agent-bind-address=127.0.0.1", "--health-bind-address=127.0.0.1", "--admin-bind-address=127.0.0.1"}
	if o.UDS {
		t.UDS = t.lab.Path(clients + ".sock")
		required = append(required, "--server-port=0", "--uds-name", t.UDS)
		optional = append(optional, "--delete-existing-uds-file")
	} else {
		r.Address = "127.0.0.1:" + clients
		required = append(required, "--server-port", clients, "--server-ca-cert", ca, "--server-cert", cert, "--server-key", key)
		optional = append(optional, "--server-bind-address=127.0.0.1")
	}
	r.argv, err = commandLine(o.Konnectivity.Server, o.Program, ServerRole, required, optional)
	return r, err
}

// Process returns the server's latest process.
func (r *Replica) Process() *process.Process { return r.process }

// AgentPort is where it takes agents, at 127.0.0.1.
func (r *Replica) AgentPort() string { return strings.TrimPrefix(r.forAgents, "127.0.0.1:") }

// Kill ends the server. New connections go to the others.
func (r *Replica) Kill() { r.process.Kill() }

// Start starts the server unless it is running, and lets the agents find it.
func (r *Replica) Start() error {
	if r.hidden.Swap(false) {
		r.findableSince = time.Now()
	}
	if err := r.launch(); err != nil {
		return err
	}
	return r.tunnel.settle()
}

// Replace is Kill and Start.
func (r *Replica) Replace() error {
	r.Kill()
	return r.Start()
}

// ReplaceWithoutAgents is Replace, but no agent finds the new server until
// Start. It takes its share of clients meanwhile, as in a rollout.
func (r *Replica) ReplaceWithoutAgents() error {
	if len(r.tunnel.Servers) == 1 {
		return errors.New("the only server cannot hide from its agents; stop them instead")
	}
	r.hidden.Store(true)
	r.Kill()
	if err := r.launch(); err != nil {
		return err
	}
	return r.tunnel.settle()
}

func (r *Replica) launch() (err error) {
	if running(r.process) {
		return nil
	}
	r.findableSince = time.Now()
	if r.process, err = process.Start(r.argv, nil, r.tunnel.lab.Path("konnectivity-"+r.Name+".log"), nil); err != nil {
		return err
	}
	if r.Address == "" {
		return r.process.Await(process.Listening("unix", r.tunnel.UDS))
	}
	return r.process.Await(process.Listening("tcp", r.Address))
}

// findable returns the addresses at which agents may look for servers.
func (t *Tunnel) findable() (addresses []string) {
	for _, r := range t.Servers {
		if !r.hidden.Load() && !r.unlisted.Load() {
			addresses = append(addresses, r.forAgents)
		}
	}
	return addresses
}

// Unlist takes the server out of its Service, as when its pod begins to stop. It goes on serving what it has.
func (r *Replica) Unlist() { r.unlisted.Store(true) }

func (t *Tunnel) endpoints(address func(*Replica) string) func() []string {
	return func() (addresses []string) {
		for _, r := range t.Servers {
			if !r.unlisted.Load() {
				addresses = append(addresses, address(r))
			}
		}
		return addresses
	}
}
