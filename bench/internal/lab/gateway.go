package lab

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/internal/app/cli"
)

const (
	// GatewayAddress is where an agent reaches the gateway on its node's loopback, while one is started.
	GatewayAddress = "127.0.0.1:" + gatewayPort
	gatewayPort    = "8097"
	// TLSGatewayURL names the gateways that have addresses of their own, as a headless Service does.
	TLSGatewayURL = "tls://" + TLSGatewayName + ":" + tlsGatewayPort
	// Attached stands for two gateways that connect to a tunnel's servers.
	Attached = "attached"
	// TLSGatewayName is in the cluster's DNS, where [DNS.Set] can change it.
	TLSGatewayName = "kegress-gateway." + ClusterZone
	tlsGatewayPort = "8098"
)

// TLSGatewayAddresses are those of TLSGatewayName. Each refuses connections until its gateway is started.
var TLSGatewayAddresses = []string{"127.77.0.21:" + tlsGatewayPort, "127.77.0.22:" + tlsGatewayPort}

// Gateways are the processes behind GatewayAddress or TLSGatewayURL.
type Gateways []*process.Process

// Kill ends them all.
func (g Gateways) Kill() {
	for _, p := range g {
		p.Kill()
	}
}

// Signal signals them all.
func (g Gateways) Signal(sig os.Signal) {
	for _, p := range g {
		p.Signal(sig)
	}
}

// StartGateways starts the code of "kegress gateway" with those flags, at GatewayAddress or
// TLSGatewayURL. They outlive all agents. They translate their dials as an
// agent does, and those are in the journal as AgentDials with a Detail.
func (l *Lab) StartGateways(at string, flags ...string) (Gateways, error) {
	return l.StartRealGateways("", at, flags...)
}

// StartRealGateways starts a kegress binary's own. They translate nothing, so they
// can be given only the lab's true addresses, such as DNS.Address and [Lab.TunnelPort].
func (l *Lab) StartRealGateways(kegress, at string, flags ...string) (all Gateways, _ error) {
	if at == TLSGatewayURL {
		flags = append([]string{"--listen-cert-path=" + l.Path("gateway.crt"), "--listen-key-path=" + l.Path("gateway.key"), "--listen-client-ca-path=" + l.Path("ca.crt")}, flags...)
	}
	for _, address := range GatewayNames(at) {
		listen := l.gateways[address]
		if at == TLSGatewayURL {
			listen = "tls://" + listen
		}
		p, err := l.startGateway(kegress, listen, address, flags)
		if err != nil {
			return nil, err
		}
		all = append(all, p)
	}
	return all, nil
}

// StartGateways is [Lab.StartRealGateways], and also for Attached. kegress may be empty, for the lab's own.
func (t *Tunnel) StartGateways(kegress, at string, flags ...string) (all Gateways, err error) {
	if at != Attached {
		return t.lab.StartRealGateways(kegress, at, flags...)
	}
	for _, name := range GatewayNames(at) {
		p, err := t.Attach(kegress, name, flags...)
		if err != nil {
			return nil, err
		}
		all = append(all, p)
	}
	return all, nil
}

// GatewayNames returns the Agent of each one's dials, in the order of their start.
func GatewayNames(at string) []string {
	return map[string][]string{GatewayAddress: {GatewayAddress}, TLSGatewayURL: TLSGatewayAddresses, Attached: {"attached-1", "attached-2"}}[at]
}

// Attach starts one gateway, by a link like an agent's, and waits until it has found each server that runs.
func (t *Tunnel) Attach(kegress, name string, flags ...string) (_ *process.Process, err error) {
	l := t.lab
	at, err := t.gatewayPlace(name)
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(at.servers)
	p, err := l.runGateway(kegress, name, append([]string{
		"--proxy-server-host=127.0.0.1", "--proxy-server-port=" + port, "--ca-cert=" + l.Path("ca.crt"), "--agent-cert=" + l.Path("gateway.crt"), "--agent-key=" + l.Path("gateway.key"),
		"--admin-address=" + at.admin,
	}, flags...))
	if err != nil {
		return nil, err
	}
	return p, p.Await(func() error {
		want := len(slices.DeleteFunc(slices.Clone(t.Servers), func(r *Replica) bool { return !running(r.process) || r.unlisted.Load() }))
		if log := p.Log(); strings.Count(log, "attached to a server") < want || !strings.Contains(log, `"serving"`) {
			return errors.New("it has not found each server")
		}
		return nil
	})
}

// gatewayPlace is what an attached gateway keeps when it restarts, as in a pod.
type gatewayPlace struct {
	servers, admin string
	link           *Server // nil if it has none
}

func (t *Tunnel) gatewayPlace(name string) (at gatewayPlace, err error) {
	if at, known := t.gatewayPlaces[name]; known {
		return at, nil
	}
	port, err := process.FreePort()
	if err != nil {
		return at, err
	}
	at.admin = "127.0.0.1:" + port
	slow := shape{t.options.RTT, t.options.Bandwidth}
	servers := t.endpoints(func(r *Replica) string { return r.forAgents })
	if len(t.Servers) == 1 && slow == (shape{}) && !t.options.GatewayLinks {
		at.servers = servers()[0]
	} else {
		at.link, err = t.lab.startLink(slow, servers)
		if err != nil {
			return at, err
		}
		at.servers = at.link.Address
	}
	t.gatewayPlaces[name] = at
	return at, nil
}

// GatewayLink returns an attached gateway's way to the servers. It needs several servers, or [TunnelOptions.GatewayLinks].
func (t *Tunnel) GatewayLink(name string) *Server { return t.gatewayPlaces[name].link }

// GatewayAdmin returns an attached gateway's admin address.
func (t *Tunnel) GatewayAdmin(name string) string { return t.gatewayPlaces[name].admin }

func (l *Lab) startGateway(program, listen, name string, flags []string) (*process.Process, error) {
	p, err := l.runGateway(program, name, append([]string{"--listen=" + listen}, flags...))
	if err != nil {
		return nil, err
	}
	return p, p.Await(process.Listening("tcp", strings.TrimPrefix(listen, "tls://")))
}

// runGateway runs the lab's own if program is empty. Its dials have name as their Agent.
func (l *Lab) runGateway(program, name string, flags []string) (_ *process.Process, err error) {
	var env []string
	if program == "" {
		nat := l.translation(nil)
		nat.Firewall = l.firewallFile(name)
		table, tableErr := json.Marshal(nat)
		if program, err = BuiltInProgram(); err != nil || tableErr != nil {
			return nil, errors.Join(err, tableErr)
		}
		env = []string{natVariable + "=" + string(table)}
	}
	p, err := process.Start(append([]string{program, GatewayRole}, flags...), env, l.Path("gateway-"+rand.Text()[:8]+".log"), &dialReports{journal: l.Journal, agent: name, detail: "by the gateway"})
	if err == nil {
		l.OnClose(p.Kill)
	}
	return p, err
}

// TunnelPort returns the true port, at 127.0.0.1, of a service's listener for the way [ViaTunnel].
func (l *Lab) TunnelPort(service Service) string {
	_, port, _ := net.SplitHostPort(l.origins[ViaTunnel][service])
	return port
}

// TrueAddress returns where the gateway at GatewayAddress, or one of TLSGatewayAddresses, really listens.
func (l *Lab) TrueAddress(gateway string) string { return l.gateways[gateway] }

func (l *Lab) placeGateways() error {
	l.gateways = map[string]string{}
	for _, address := range append([]string{GatewayAddress}, TLSGatewayAddresses...) {
		port, err := process.FreePort()
		if err != nil {
			return err
		}
		l.gateways[address] = "127.0.0.1:" + port
	}
	record := Record{TTL: 5}
	for _, address := range TLSGatewayAddresses {
		record.Addrs = append(record.Addrs, strings.TrimSuffix(address, ":"+tlsGatewayPort))
	}
	l.DNS.Set(TLSGatewayName, record)
	return l.TunnelCA.IssueToClient("konnectivity-agent").Write(l.Path("gateway"))
}

// GatewayCommand is what GatewayRole runs.
func GatewayCommand() *cobra.Command {
	var nat translation
	cmd := cli.GatewayCommand(func(address string) string {
		if nat.Report {
			fmt.Printf("%q\n", address)
		}
		return nat.translateForGateway(address)
	})
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if err := json.Unmarshal([]byte(os.Getenv(natVariable)), &nat); err != nil {
			return fmt.Errorf("only the lab starts this gateway; use \"kegress gateway\": %w", err)
		}
		nat.useNodeDNS()
		return nil
	}
	return cmd
}
