package lab

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/kegress/kegress/bench/internal/process"
)

// The Konnectivity server's modes.
const (
	HTTPConnect = "http-connect"
	GRPC        = "grpc"
)

// Modes lists both.
var Modes = []string{HTTPConnect, GRPC}

// TunnelOptions describes Konnectivity servers and their agents.
type TunnelOptions struct {
	Mode string
	// Servers share one address, and each of Agents, the workers', connects to them all. Zero is one.
	Servers, Agents int
	// ByAddress adds the control plane's agent, which gets the dials to these
	// IPv4 addresses and no others, as in HyperShift.
	ByAddress []string
	// Strategy replaces HyperShift's --proxy-strategies.
	Strategy string
	// ServerCount is what the servers say of their number, if not Servers. More run during a rollout.
	ServerCount int
	// NoAgent leaves the workers' agents to be started later.
	NoAgent bool
	// PodGateways gives each worker's agent a gateway at GatewayAddress that
	// starts, stops and freezes with it. Otherwise all reach that of [Lab.StartGateways].
	PodGateways bool
	// GatewayLinks gives each attached gateway a link that can fail, also with one server.
	GatewayLinks bool
	// UDS has the one server take clients on a Unix socket instead of mTLS.
	UDS bool
	// RTT is added between servers and agents.
	RTT time.Duration
	// Bandwidth, if set, is the bytes a second each way on each connection between them.
	Bandwidth int
	// Konnectivity chooses this tunnel's binaries. The zero value is the built-in pair.
	Konnectivity Binaries
	// Program is the binary, which calls builtin.RunChild, that has the built-in pair. Empty is BuiltInProgram.
	Program string
	// Ports gives the data plane further ports, each leading to a loopback address.
	Ports map[string]string
}

// Tunnel is real Konnectivity servers and agents, each a child process. A change
// to one returns once every server has the agents that it should. Make one change at a time.
type Tunnel struct {
	Mode string
	// Clients reach the servers at Address, or else at the socket UDS.
	Address, UDS string
	Konnectivity Binaries
	// EarlyOK says that a server answers a CONNECT with 200 before it has
	// dialled. It is learnt from a reply, and is false in gRPC mode.
	EarlyOK bool

	Servers []*Replica
	// Agents are the workers'. ControlPlaneAgent is nil without [TunnelOptions.ByAddress].
	Agents            []*Agent
	ControlPlaneAgent *Agent

	lab           *Lab
	options       TunnelOptions
	gatewayPlaces map[string]gatewayPlace
}

// StartWithTunnel starts a lab with one tunnel.
func StartWithTunnel(options Options, tunnelOptions TunnelOptions) (*Lab, *Tunnel, error) {
	l, err := Start(options)
	if err != nil {
		return nil, nil, err
	}
	tunnel, err := l.StartTunnel(tunnelOptions)
	if err != nil {
		l.Close()
		return nil, nil, err
	}
	return l, tunnel, nil
}

// StartTunnel starts servers and agents, and waits until they are connected.
func (l *Lab) StartTunnel(o TunnelOptions) (*Tunnel, error) {
	builtIn, err := BuiltInProgram()
	if err != nil {
		return nil, err
	}
	o.Program, o.Servers, o.Agents = cmp.Or(o.Program, builtIn), max(1, o.Servers), max(1, o.Agents)
	t := &Tunnel{Mode: o.Mode, Konnectivity: o.Konnectivity, lab: l, options: o, gatewayPlaces: map[string]gatewayPlace{}}
	if err := t.configure(); err != nil {
		return nil, err
	}
	l.OnClose(t.Stop)
	if err = t.StartServer(); err == nil && o.Mode == HTTPConnect {
		t.EarlyOK, err = t.answersEarly()
	}
	if err == nil && t.ControlPlaneAgent != nil {
		err = t.ControlPlaneAgent.Start()
	}
	if err != nil || o.NoAgent {
		return t, err
	}
	return t, t.StartAgent()
}

func (t *Tunnel) configure() (err error) {
	o := t.options
	if o.UDS && o.Servers > 1 {
		return errors.New("several servers cannot share a Unix socket")
	}
	for i := range o.Servers {
		r, err := t.newReplica(fmt.Sprint("server-", i+1))
		if err != nil {
			return err
		}
		t.Servers = append(t.Servers, r)
	}
	if t.Address, err = t.service(shape{}, t.endpoints(func(r *Replica) string { return r.Address })); err != nil {
		return err
	}
	for range o.Agents {
		if _, err := t.addWorker(o.Ports); err != nil {
			return err
		}
	}
	if len(o.ByAddress) > 0 {
		t.ControlPlaneAgent, err = t.newControlPlaneAgent()
	}
	return err
}

// service returns one address for the servers' endpoints. A link that would
// do nothing is left out, since its copying would be part of every measurement.
func (t *Tunnel) service(s shape, endpoints func() []string) (string, error) {
	if len(t.Servers) == 1 && s == (shape{}) {
		return endpoints()[0], nil
	}
	link, err := t.lab.startLink(s, endpoints)
	if err != nil {
		return "", err
	}
	return link.Address, nil
}

// Stop kills every server and agent.
func (t *Tunnel) Stop() {
	for _, a := range t.allAgents() {
		a.kill()
	}
	t.StopServer()
}

// StartServer starts every server that is not running.
func (t *Tunnel) StartServer() error {
	for _, r := range t.Servers {
		if err := r.launch(); err != nil {
			return err
		}
	}
	return t.settle()
}

// StopServer kills every server.
func (t *Tunnel) StopServer() {
	for _, r := range t.Servers {
		r.Kill()
	}
}

// StartAgent starts every worker's agent that is not running.
func (t *Tunnel) StartAgent() error {
	for _, a := range t.Agents {
		if err := a.launch(); err != nil {
			return err
		}
	}
	return t.settle()
}

// StopAgent kills every worker's agent.
func (t *Tunnel) StopAgent() error {
	for _, a := range t.Agents {
		a.kill()
	}
	return t.settle()
}

// Agent returns the process of the first worker's agent, or nil while that is stopped.
func (t *Tunnel) Agent() *process.Process { return t.Agents[0].Process() }

func (t *Tunnel) allAgents() []*Agent {
	if t.ControlPlaneAgent == nil {
		return t.Agents
	}
	return append([]*Agent{t.ControlPlaneAgent}, t.Agents...)
}

func freePorts(ports ...*string) (err error) {
	for _, port := range ports {
		if *port, err = process.FreePort(); err != nil {
			break
		}
	}
	return err
}

func running(p *process.Process) bool { return p != nil && !p.Exited(0) }
