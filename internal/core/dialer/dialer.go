// Package dialer builds the tunnel, the resolvers and the policy from a [Config], and reloads them. Package proxy is its public face.
package dialer

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net"
	"sync/atomic"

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
	"github.com/kegress/kegress/resolver"
	"github.com/kegress/kegress/tunnel"
)

// Dialer holds all that a program's streams share. Its fields are not exported, since proxy.Dialer would have them too.
type Dialer struct {
	tunnel   *tunnel.Konnectivity // nil if disabled
	gateway  *gateway.Client      // nil if there is none
	names    *names.Names
	recorder *record.Recorder
	network  policy.Network
	policy   atomic.Pointer[policy.Policy]
	closed   atomic.Bool
	reloader
}

// New checks config. It does no I/O and starts nothing.
func New(config Config) (d *Dialer, err error) {
	d = new(Dialer)
	if d.recorder, err = record.NewRecorder(config.Logger, config.Registerer); err != nil {
		return nil, err
	}
	n, metrics, defaults := &d.network, d.recorder.Metrics, Defaults()
	n.Limits.Timeout, n.Limits.MaxPending = cmp.Or(config.DialTimeout, defaults.DialTimeout), cmp.Or(config.MaxPendingDials, defaults.MaxPendingDials)
	n.IdleTimeout = cmp.Or(config.Konnectivity.IdleTimeout, defaults.Konnectivity.IdleTimeout)
	n.Via, n.FellBack, n.Direct = "1.1 kegress-"+rand.Text()[:10], metrics.Fallbacks.Inc, path.TCP{}
	if err := d.setUpTunnel(config.Konnectivity); err != nil {
		return nil, err
	}
	if d.gateway, err = gateway.New(config.Konnectivity.gateway(), n.Tunnel, config.DNS, n.IdleTimeout, d.recorder); err != nil {
		return nil, err
	}
	toDNS := n.Tunnel
	if d.gateway != nil {
		n.Gateway, toDNS = d.gateway, d.gateway
	}
	countLookup := func(r resolver.Result) { metrics.Cache.WithLabelValues(string(r)).Inc() }
	if d.names, err = names.New(config.DNS, path.AsDialer(toDNS, fault.DNS), countLookup); err != nil {
		return nil, err
	}
	by, _ := d.names.Plan("")
	n.Remote, n.Local, n.AgentResolves = d.names.Remote, d.names.Local, by == route.ByAgent
	p, err := d.newPolicy(config)
	d.policy.Store(p)
	d.config = config
	return d, err
}

// Policy returns the one in force, without a look at the files.
func (d *Dialer) Policy() *policy.Policy { return d.policy.Load() }

// Names returns the resolvers.
func (d *Dialer) Names() *names.Names { return d.names }

// Recorder returns where records and metrics go.
func (d *Dialer) Recorder() *record.Recorder { return d.recorder }

// Memory returns the guard, which does nothing unless a program starts it.
func (d *Dialer) Memory() *memory.Guard { return &d.network.Limits.Memory }

// FitTo has what the gateway's sessions may buffer follow a memory limit.
func (d *Dialer) FitTo(limit int64) {
	if d.gateway != nil {
		d.gateway.Pool.Way.Budget.FitTo(limit)
	}
}

// KeepGateway has a session with the gateway opened now, and kept while it is idle.
func (d *Dialer) KeepGateway() {
	if d.gateway != nil {
		d.gateway.Pool.KeepOpen()
	}
}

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
	d.policy.Load().CloseIdleConnections()
	d.names.Close()
	if d.gateway != nil {
		d.gateway.Close()
	}
	if d.tunnel != nil {
		return d.tunnel.Close()
	}
	return nil
}

func (k Konnectivity) gateway() gateway.Settings {
	return gateway.Settings{
		Address: k.Gateway, Name: k.GatewayName, Exclude: k.GatewayExclude,
		Own: secrets.Files{CA: k.GatewayCA, Cert: k.GatewayCert, Key: k.GatewayKey}, Tunnel: secrets.Files{CA: k.CA, Cert: k.Cert, Key: k.Key},
	}
}

func (k Konnectivity) needsIdentity() bool { return !k.Disabled && k.UDS == "" }

func (d *Dialer) setUpTunnel(k Konnectivity) (err error) {
	if k.Disabled {
		return nil
	}
	metrics := d.recorder.Metrics
	if d.tunnel, err = tunnel.NewKonnectivity(tunnel.Config{
		Mode: k.Mode, Address: k.Address, UDS: k.UDS, MaxSpares: k.MaxSpares, IdleTimeout: d.network.IdleTimeout,
		Forward:  path.DialFunc(d.dialServer),
		OnRace:   d.recorder.Raced,
		OnSpares: func(delta int) { metrics.Spares.Add(float64(delta)) },
	}); err != nil {
		return err
	}
	if k.needsIdentity() && !k.gateway().Tunnel.IsSet() {
		return errors.New("a Konnectivity server's address needs a CA, a certificate and a key")
	}
	d.network.Tunnel = path.Konnectivity{Tunnel: d.tunnel, Reached: metrics.ReachedAgent, Memory: d.Memory()}
	return nil
}

// dialServer reaches the Konnectivity server, without asking DNS for each connection.
func (d *Dialer) dialServer(ctx context.Context, address string) (net.Conn, error) {
	to, err := target.Parse(address)
	if err != nil {
		return nil, err
	}
	conn, err := path.Resolving{Resolve: d.names.Local, Carrier: d.network.Direct, Hop: fault.Konnectivity}.Dial(ctx, path.Request{Target: to})
	if failure := fault.Blame(err, fault.Konnectivity, fault.Unreachable); failure != nil {
		// Without its Cause: the server's missing name is not the target's.
		return nil, errors.Join(errors.New(address), failure.Err)
	}
	return conn.Conn, nil
}
