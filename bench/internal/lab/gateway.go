package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/internal/app/cli"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
)

// GatewayAddress is where an agent reaches the gateway, while one is started.
const (
	GatewayAddress = "127.0.0.1:" + gatewayPort
	gatewayPort    = "8097"
)

// StartGateway starts the code of "kegress gateway" with those flags. It
// translates its dials as the agent does, and they are in the journal as the agent's.
func (l *Lab) StartGateway(flags ...string) (*process.Process, error) {
	program, err := BuiltInProgram()
	if err != nil {
		return nil, err
	}
	table, err := json.Marshal(l.translation(nil))
	if err != nil {
		return nil, err
	}
	return l.startGateway(program, []string{natVariable + "=" + string(table)}, flags)
}

// StartRealGateway starts a kegress binary's own. It translates nothing, so it
// can be given only the lab's true addresses: DNS.Address and [Lab.TunnelPort].
func (l *Lab) StartRealGateway(kegress string, flags ...string) (*process.Process, error) {
	return l.startGateway(kegress, nil, flags)
}

func (l *Lab) startGateway(program string, env, flags []string) (*process.Process, error) {
	p, err := process.Start(append([]string{program, GatewayRole, "--listen=" + l.gateway}, flags...), env,
		l.Path("gateway.log"), &dialReports{journal: l.Journal, detail: "by the gateway"})
	if err != nil {
		return nil, err
	}
	l.onClose(p.Kill)
	return p, p.Await(process.Listening("tcp", l.gateway))
}

// TunnelPort returns the true port, at 127.0.0.1, of a service's listener for the way [ViaTunnel].
func (l *Lab) TunnelPort(service Service) string {
	_, port, _ := net.SplitHostPort(l.origins[ViaTunnel][service])
	return port
}

func (l *Lab) reserveGatewayPort() error {
	port, err := process.FreePort()
	l.gateway = "127.0.0.1:" + port
	return err
}

// GatewayCommand is what GatewayRole runs.
func GatewayCommand() *cobra.Command {
	carrier := new(translatingCarrier)
	cmd := cli.GatewayCommand(carrier)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if err := json.Unmarshal([]byte(os.Getenv(natVariable)), &carrier.nat); err != nil {
			return fmt.Errorf("only the lab starts this gateway; use \"kegress gateway\": %w", err)
		}
		carrier.nat.useNodeDNS()
		return nil
	}
	return cmd
}

type translatingCarrier struct{ nat translation }

func (c *translatingCarrier) Connect(ctx context.Context, address string, hop fault.Hop) (path.Conn, error) {
	if c.nat.Report {
		fmt.Printf("%q\n", address)
	}
	return path.TCP{}.Connect(ctx, c.nat.translate(address), hop)
}

// AddAgentWithoutGateway gives the server a further agent, on a node that has no gateway.
func (t *Tunnel) AddAgentWithoutGateway() error {
	o := t.options
	o.Ports = map[string]string{gatewayPort: t.lab.refused}
	other := &Tunnel{Konnectivity: t.Konnectivity, lab: t.lab, health: t.health}
	if err := other.configureAgent(o, t.forAgents); err != nil {
		return err
	}
	err := other.StartAgent()
	if t.lab.onClose(other.agent.Kill); err != nil {
		return err
	}
	return other.agent.Await(isReady(other.agentHealth, true))
}
