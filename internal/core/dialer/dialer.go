// Package dialer builds the tunnel, the resolvers and the policy from a [Config], and reloads them. Package proxy is its public face.
package dialer

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net"
	"sync/atomic"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/gateway"
	"github.com/kegress/kegress/internal/core/names"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/policy"
	"github.com/kegress/kegress/internal/core/record"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/internal/core/secrets"
	"github.com/kegress/kegress/internal/tunnel/konnectivity"
	"github.com/kegress/kegress/resolver"
	"github.com/kegress/kegress/tunnel"
)

// Dialer holds all that a program's streams share. Its fields are not exported, since proxy.Dialer would have them too.
type Dialer struct {
	memory   *memory.Budget
	tunnel   *konnectivity.Client // nil if disabled
	gateway  *gateway.Client      // nil if there is none
	names    *names.Names
	recorder *record.Recorder
	network  policy.Network
	policy   atomic.Pointer[policy.Policy]
	closed   atomic.Bool
	// stopWatching is set once the agents are watched.
	stopWatching context.CancelFunc
	reloader
}

// New checks config. It does no I/O and starts nothing.
func New(config Config) (*Dialer, error) {
	recorder, err := record.NewRecorder(config.Logger, config.Registerer)
	if err != nil {
		return nil, err
	}
	defaults := Defaults()
	d := &Dialer{recorder: recorder, memory: memory.NewBudget(config.Konnectivity.streamCost())}
	d.config = config
	d.network = policy.Network{
		Runner: dial.NewRunner(recorder.Raced),
		Direct: path.Direct(path.DialTCP),
		Limits: path.Limits{
			Timeout:    cmp.Or(config.DialTimeout, defaults.DialTimeout),
			MaxPending: cmp.Or(config.MaxPendingDials, defaults.MaxPendingDials),
		},
		IdleTimeout: cmp.Or(config.Konnectivity.IdleTimeout, defaults.Konnectivity.IdleTimeout),
		Via:         "1.1 kegress-" + rand.Text()[:10],
		FellBack:    recorder.Metrics.Fallbacks.Inc,
	}
	if err := d.setUpTunnel(config); err != nil {
		return nil, err
	}
	if err := d.setUpNames(config.DNS); err != nil {
		return nil, err
	}
	p, err := d.newPolicy(config)
	if err != nil {
		return nil, err
	}
	d.policy.Store(p)
	return d, nil
}

// Policy returns the one in force, without a look at the files.
func (d *Dialer) Policy() *policy.Policy { return d.policy.Load() }

// Names returns the resolvers.
func (d *Dialer) Names() *names.Names { return d.names }

// Recorder returns where records and metrics go.
func (d *Dialer) Recorder() *record.Recorder { return d.recorder }

// Memory returns the budget, which has no limit unless a program sets one.
func (d *Dialer) Memory() *memory.Budget { return d.memory }

// Gateway returns nil if there is none.
func (d *Dialer) Gateway() *gateway.Client { return d.gateway }

// Current is the [policy.Source].
func (d *Dialer) Current() (*policy.Policy, *fault.Error) {
	if d.closed.Load() {
		return nil, fault.New(fault.Kegress, fault.Canceled, net.ErrClosed)
	}
	if err := d.follow(); err != nil {
		return nil, fault.New(fault.Kegress, fault.BadConfig, err)
	}
	return d.policy.Load(), nil
}

// Close drops kept connections and fails later dials. Open streams live on.
func (d *Dialer) Close() error {
	d.closed.Store(true)
	if d.stopWatching != nil {
		d.stopWatching()
	}
	d.policy.Load().CloseIdleConnections()
	d.names.Close()
	if d.gateway != nil {
		d.gateway.Close()
	}
	d.network.Runner.Close()
	if d.tunnel != nil {
		d.tunnel.Close()
	}
	return nil
}

func (k Konnectivity) gateway() gateway.Settings {
	return gateway.Settings{
		Address: k.Gateway, Name: k.GatewayName, Exclude: k.GatewayExclude,
		Own:    secrets.Files{CA: k.GatewayCA, Cert: k.GatewayCert, Key: k.GatewayKey},
		Tunnel: secrets.Files{CA: k.CA, Cert: k.Cert, Key: k.Key},
	}
}

func (k Konnectivity) needsIdentity() bool { return !k.Disabled && k.UDS == "" }

func (k Konnectivity) streamCost() memory.Cost {
	if k.Mode == tunnel.GRPC && !k.Disabled {
		return memory.GRPCStream
	}
	return memory.SidecarStream
}

// setUpTunnel makes the network's carriers Tunnel and Gateway, if config has them.
func (d *Dialer) setUpTunnel(config Config) (err error) {
	n := &d.network
	byAgent, err := d.setUpAgents(config.Konnectivity)
	if err != nil {
		return err
	}
	if byAgent != nil {
		n.Tunnel = byAgent
	}
	below := gateway.Tunnel{Runner: n.Runner, Plain: byAgent, DNS: config.DNS, IdleTimeout: n.IdleTimeout, Buffers: &d.memory.Sessions}
	if d.tunnel != nil {
		below.Call = d.tunnel.Call
	}
	d.gateway, err = gateway.New(config.Konnectivity.gateway(), below, d.recorder)
	if d.gateway != nil {
		n.Gateway = d.gateway
	}
	return err
}

// setUpAgents returns nil if the tunnel is disabled.
func (d *Dialer) setUpAgents(k Konnectivity) (_ path.Each, err error) {
	if k.Disabled {
		return nil, nil
	}
	metrics := d.recorder.Metrics
	d.tunnel, err = konnectivity.New(konnectivity.Config{
		Mode: string(k.Mode), Address: k.Address, UDS: k.UDS, MaxSpares: k.MaxSpares, IdleTimeout: d.network.IdleTimeout,
		Forward:  path.DialFunc(d.dialServer),
		OnSpares: func(delta int) { metrics.Spares.Add(float64(delta)) },
		OnAnswer: func() { metrics.ReachedAgent(true) },
	}, d.network.Runner)
	if err != nil {
		return nil, err
	}
	if k.needsIdentity() && !k.gateway().Tunnel.IsSet() {
		return nil, errors.New("a Konnectivity server's address needs a CA, a certificate and a key")
	}
	return path.ByAgent(d.tunnel.Attempt, func() { metrics.ReachedAgent(false) }), nil
}

func (d *Dialer) setUpNames(config names.DNS) (err error) {
	n := &d.network
	toDNS := n.Tunnel
	if d.gateway != nil {
		toDNS = d.gateway
	}
	countLookup := func(r resolver.Result) { d.recorder.Metrics.Cache.WithLabelValues(string(r)).Inc() }
	d.names, err = names.New(config, path.AsDialer(n.Runner, toDNS, fault.DNS), countLookup)
	if err != nil {
		return err
	}
	by, _ := d.names.Plan("")
	n.Remote = d.names.Remote
	n.Local = d.names.Local
	n.AgentResolves = by == route.ByAgent
	return nil
}

// dialServer reaches the Konnectivity server, without asking DNS for each connection.
func (d *Dialer) dialServer(ctx context.Context, address string) (net.Conn, error) {
	to, err := target.Parse(address)
	if err != nil {
		return nil, err
	}
	leg := path.Leg{Resolve: d.names.Local, Carrier: d.network.Direct}
	result, err := d.network.Runner.Run(ctx, func(ctx context.Context, dial *dial.Dial) error {
		return leg.Connect(ctx, dial, to, fault.Konnectivity)
	})
	if failure := fault.Blame(err, fault.Konnectivity, fault.Unreachable); failure != nil {
		// Without its Cause: the server's missing name is not the target's.
		return nil, errors.Join(errors.New(address), failure.Err)
	}
	return result.Conn, nil
}
