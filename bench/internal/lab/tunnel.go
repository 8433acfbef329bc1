package lab

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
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
	// UDS serves clients on a Unix socket instead of mTLS.
	UDS bool
	// RTT is added between server and agent.
	RTT time.Duration
	// NoAgent leaves the agent to StartAgent.
	NoAgent bool
	// Program is a binary that calls RunChild. Empty is this one.
	Program string
	// Ports gives the data plane further ports, each leading to a loopback address.
	Ports map[string]string
}

// Tunnel is the real Konnectivity server and agent, each a child process.
type Tunnel struct {
	Mode string
	// Clients reach the server at Address, or else at the socket UDS.
	Address, UDS string

	lab                   *Lab
	self                  string
	serverArgs, agentArgs []string
	ports                 map[string]string
	health                string
	server, agent         *process.Process
}

// StartWithTunnel starts a lab with one ordinary tunnel.
func StartWithTunnel(options Options, mode string) (*Lab, *Tunnel, error) {
	l, err := Start(options)
	if err != nil {
		return nil, nil, err
	}
	tunnel, err := l.StartTunnel(TunnelOptions{Mode: mode})
	if err != nil {
		l.Close()
		return nil, nil, err
	}
	return l, tunnel, nil
}

// StartTunnel starts a server and an agent, and waits until they are connected.
// The program's main, or TestMain, must call RunChild first.
func (l *Lab) StartTunnel(o TunnelOptions) (*Tunnel, error) {
	self, err := os.Executable()
	var ports [6]string
	for i := 0; i < len(ports) && err == nil; i++ {
		ports[i], err = process.FreePort()
	}
	if err != nil {
		return nil, err
	}
	t := &Tunnel{Mode: o.Mode, lab: l, ports: o.Ports, self: cmp.Or(o.Program, self), health: "127.0.0.1:" + ports[2]}
	ca, cert, key := l.Path("ca.crt"), l.Path("server.crt"), l.Path("server.key")
	t.serverArgs = []string{
		ServerRole, "--mode", o.Mode, "--agent-port", ports[1], "--health-port", ports[2], "--admin-port", ports[3],
		"--agent-bind-address=127.0.0.1", "--health-bind-address=127.0.0.1", "--admin-bind-address=127.0.0.1",
		"--cluster-ca-cert", ca, "--cluster-cert", cert, "--cluster-key", key,
	}
	if o.UDS {
		t.UDS = l.Path(ports[0] + ".sock")
		t.serverArgs = append(t.serverArgs, "--server-port=0", "--uds-name", t.UDS, "--delete-existing-uds-file")
	} else {
		t.Address = "127.0.0.1:" + ports[0]
		t.serverArgs = append(t.serverArgs, "--server-bind-address=127.0.0.1", "--server-port", ports[0], "--server-ca-cert", ca, "--server-cert", cert, "--server-key", key)
	}
	agentPort := ports[1]
	if o.RTT > 0 {
		link, err := l.StartLink(o.RTT, "127.0.0.1:"+agentPort)
		if err != nil {
			return nil, err
		}
		_, agentPort, _ = net.SplitHostPort(link.Address)
	}
	t.agentArgs = []string{
		AgentRole, "--proxy-server-host=127.0.0.1", "--proxy-server-port", agentPort,
		"--health-server-host=127.0.0.1", "--health-server-port", ports[4], "--admin-bind-address=127.0.0.1", "--admin-server-port", ports[5],
		"--ca-cert", ca, "--agent-cert", l.Path("client.crt"), "--agent-key", l.Path("client.key"),
		"--sync-interval=100ms", "--sync-interval-cap=200ms", "--probe-interval=200ms",
	}
	l.onClose(func() {
		t.agent.Kill()
		t.server.Kill()
	})
	if err := t.StartServer(); err != nil || o.NoAgent {
		return t, err
	}
	return t, t.StartAgent()
}

// StartServer starts the server, and waits for a running agent to find it.
func (t *Tunnel) StartServer() (err error) {
	if t.server, err = process.Start(append([]string{t.self}, t.serverArgs...), nil, t.lab.Path("konnectivity-server.log"), nil); err != nil {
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
func (t *Tunnel) StartAgent() error {
	l := t.lab
	nat := translation{Ports: map[string]string{}, Refused: l.refused, NodeDNS: l.LocalDNS.Address, Report: !l.Journal.off}
	for port, service := range l.byPort {
		nat.Ports[port] = l.doors[ViaTunnel][service]
	}
	_, directProxy, _ := net.SplitHostPort(l.Proxy.Direct.Address)
	maps.Copy(nat.Ports, map[string]string{
		"53": l.DNS.Address, ProxyPort: l.Proxy.Address, directProxy: l.Proxy.Address,
		ProxyTLSPort: l.Proxy.secure.Address, ProxyAuthPort: l.Proxy.guarded.Address,
	})
	maps.Copy(nat.Ports, t.ports)
	table, err := json.Marshal(nat)
	if err != nil {
		return err
	}
	t.agent, err = process.Start(append([]string{t.self}, t.agentArgs...), []string{natVariable + "=" + string(table)},
		l.Path("konnectivity-agent.log"), &dialReports{journal: l.Journal})
	if err != nil {
		return err
	}
	return t.agent.Await(t.hasAgent(true))
}

// StopAgent kills the agent and waits until the server has noticed.
func (t *Tunnel) StopAgent() error {
	t.agent.Kill()
	t.agent = nil
	return t.server.Await(t.hasAgent(false))
}

// Agent returns the agent's process.
func (t *Tunnel) Agent() *process.Process { return t.agent }

func (t *Tunnel) hasAgent(want bool) func() error {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}
	return func() error {
		resp, err := client.Get("http://" + t.health + "/readyz")
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if ready := resp.StatusCode == http.StatusOK; ready != want {
			return fmt.Errorf("the server's readiness is still %t", ready)
		}
		return nil
	}
}

// dialReports turns the agent's output, an address a line, into events.
type dialReports struct {
	journal *Journal
	partial []byte
}

func (r *dialReports) Write(p []byte) (int, error) {
	r.partial = append(r.partial, p...)
	for {
		line, rest, whole := bytes.Cut(r.partial, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		r.journal.add(Event{Kind: AgentDial, Subject: string(line)})
		r.partial = rest
	}
}
