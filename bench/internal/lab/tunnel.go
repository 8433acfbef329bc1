package lab

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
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

// TunnelOptions describes a Konnectivity server and its agent.
type TunnelOptions struct {
	Mode string
	// UDS serves clients on a Unil.translation(o.Ports) socket instead of mTLS.
	UDS bool
	// RTT is added between server and agent.
	RTT time.Duration
	// NoAgent leaves the agent to StartAgent.
	NoAgent bool
	// Konnectivity chooses this tunnel's binaries. The zero value is the built-in pair.
	Konnectivity Binaries
	// Program is the binary, which calls builtin.RunChild, that has the built-in pair. Empty is BuiltInProgram.
	Program string
	// Ports gives the data plane further ports, each leading to a loopback address.
	Ports map[string]string
}

// Tunnel is the real Konnectivity server and agent, each a child process.
type Tunnel struct {
	Mode string
	// Clients reach the server at Address, or else at the socket UDS.
	Address, UDS string
	Konnectivity Binaries
	// EarlyOK says that the server answers a CONNECT with 200 before it has
	// dialled. It is learnt from a reply, and is false in gRPC mode.
	EarlyOK bool

	lab                             *Lab
	serverArgv, agentArgv, agentEnv []string
	health, agentHealth, forAgents  string
	options                         TunnelOptions
	server, agent                   *process.Process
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

// StartTunnel starts a server and an agent, and waits until they are connected.
func (l *Lab) StartTunnel(o TunnelOptions) (*Tunnel, error) {
	builtIn, err := BuiltInProgram()
	if err != nil {
		return nil, err
	}
	o.Program = cmp.Or(o.Program, builtIn)
	t := &Tunnel{Mode: o.Mode, Konnectivity: o.Konnectivity, lab: l}
	forAgents, err := t.configureServer(o)
	if err != nil {
		return nil, err
	}
	t.options, t.forAgents = o, forAgents
	if err := t.configureAgent(o, forAgents); err != nil {
		return nil, err
	}
	l.onClose(func() {
		t.agent.Kill()
		t.server.Kill()
	})
	if err = t.StartServer(); err == nil && o.Mode == HTTPConnect {
		t.EarlyOK, err = t.answersEarly()
	}
	if err != nil || o.NoAgent {
		return t, err
	}
	return t, t.StartAgent()
}

func freePorts(ports ...*string) (err error) {
	for _, port := range ports {
		if *port, err = process.FreePort(); err != nil {
			break
		}
	}
	return err
}

// configureServer returns the address at which the server will take agents.
func (t *Tunnel) configureServer(o TunnelOptions) (forAgents string, err error) {
	var clients, agents, health, admin string
	if err := freePorts(&clients, &agents, &health, &admin); err != nil {
		return "", err
	}
	t.health = "127.0.0.1:" + health
	ca, cert, key := t.lab.Path("ca.crt"), t.lab.Path("server.crt"), t.lab.Path("server.key")
	required := []string{
		"--mode", o.Mode, "--agent-port", agents, "--health-port", health, "--admin-port", admin,
		"--cluster-ca-cert", ca, "--cluster-cert", cert, "--cluster-key", key,
	}
	optional := []string{"--agent-bind-address=127.0.0.1", "--health-bind-address=127.0.0.1", "--admin-bind-address=127.0.0.1"}
	if o.UDS {
		t.UDS = t.lab.Path(clients + ".sock")
		required = append(required, "--server-port=0", "--uds-name", t.UDS)
		optional = append(optional, "--delete-existing-uds-file")
	} else {
		t.Address = "127.0.0.1:" + clients
		required = append(required, "--server-port", clients, "--server-ca-cert", ca, "--server-cert", cert, "--server-key", key)
		optional = append(optional, "--server-bind-address=127.0.0.1")
	}
	t.serverArgv, err = commandLine(o.Konnectivity.Server, o.Program, ServerRole, required, optional)
	return "127.0.0.1:" + agents, err
}

func (t *Tunnel) configureAgent(o TunnelOptions, server string) (err error) {
	l, nat := t.lab, t.lab.translation(o.Ports)
	if o.Konnectivity.Agent == "" {
		var table []byte
		table, err = json.Marshal(nat)
		t.agentEnv = []string{natVariable + "=" + string(table)}
	} else {
		server, err = l.startRelay(server, nat)
	}
	if err != nil {
		return err
	}
	if o.RTT > 0 {
		link, err := l.StartLink(o.RTT, server)
		if err != nil {
			return err
		}
		server = link.Address
	}
	var health, admin string
	if err := freePorts(&health, &admin); err != nil {
		return err
	}
	t.agentHealth = "127.0.0.1:" + health
	_, serverPort, _ := net.SplitHostPort(server)
	t.agentArgv, err = commandLine(o.Konnectivity.Agent, o.Program, AgentRole, []string{
		"--proxy-server-host=127.0.0.1", "--proxy-server-port", serverPort,
		"--ca-cert", l.Path("ca.crt"), "--agent-cert", l.Path("client.crt"), "--agent-key", l.Path("client.key"),
	}, []string{
		"--health-server-host=127.0.0.1", "--health-server-port=" + health, "--admin-bind-address=127.0.0.1", "--admin-server-port=" + admin,
		"--sync-interval=100ms", "--sync-interval-cap=200ms", "--probe-interval=200ms",
	})
	return err
}

// StartServer starts the server, and waits for a running agent to find it.
func (t *Tunnel) StartServer() (err error) {
	if t.server, err = process.Start(t.serverArgv, nil, t.lab.Path("konnectivity-server.log"), nil); err != nil {
		return err
	}
	listening := process.Listening("tcp", t.Address)
	if t.UDS != "" {
		listening = process.Listening("unix", t.UDS)
	}
	return errors.Join(t.server.Await(listening), t.server.Await(t.hasAgent(t.agent != nil)))
}

// StopServer kills the server.
func (t *Tunnel) StopServer() { t.server.Kill() }

// StartAgent starts the agent and waits until the server has it.
func (t *Tunnel) StartAgent() (err error) {
	t.agent, err = process.Start(t.agentArgv, t.agentEnv, t.lab.Path("konnectivity-agent.log"), t.agentOutput())
	if err != nil {
		return err
	}
	return t.agent.Await(t.hasAgent(true))
}

// agentOutput is nil for an agent behind the relay, which reports its dials for it.
func (t *Tunnel) agentOutput() io.Writer {
	if t.Konnectivity.Agent != "" {
		return nil
	}
	return &dialReports{journal: t.lab.Journal}
}

// StopAgent kills the agent and waits until the server has noticed.
func (t *Tunnel) StopAgent() error {
	t.agent.Kill()
	t.agent = nil
	return t.server.Await(t.hasAgent(false))
}

// Agent returns the agent's process.
func (t *Tunnel) Agent() *process.Process { return t.agent }

func (t *Tunnel) hasAgent(want bool) func() error { return isReady(t.health, want) }

func isReady(health string, want bool) func() error {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}
	return func() error {
		resp, err := client.Get("http://" + health + "/readyz")
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if ready := resp.StatusCode == http.StatusOK; ready != want {
			return fmt.Errorf("its readiness is still %t", ready)
		}
		return nil
	}
}

// dialReports turns the agent's output, an address a line, into events.
type dialReports struct {
	journal *Journal
	detail  string
	partial []byte
}

func (r *dialReports) Write(p []byte) (int, error) {
	r.partial = append(r.partial, p...)
	for {
		line, rest, whole := bytes.Cut(r.partial, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		r.journal.add(Event{Kind: AgentDial, Subject: string(line), Detail: r.detail})
		r.partial = rest
	}
}
