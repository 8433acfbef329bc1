package proxy

import (
	"context"
	"errors"
	"net"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/tunnel"
)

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
	if k.needsIdentity() && (!k.CA.secret().IsSet() || !k.Cert.secret().IsSet() || !k.Key.secret().IsSet()) {
		return errors.New("a Konnectivity server's address needs a CA, a certificate and a key")
	}
	d.network.Tunnel = path.Konnectivity{Tunnel: d.tunnel, Reached: metrics.ReachedAgent}
	return nil
}

// dialServer reaches the Konnectivity server, without asking DNS for each connection.
func (d *Dialer) dialServer(ctx context.Context, address string) (net.Conn, error) {
	to, err := target.Parse(address)
	if err != nil {
		return nil, err
	}
	conn, err := path.Resolving{Resolve: d.names.Local, Carrier: path.TCP{}, Hop: fault.Konnectivity}.Dial(ctx, path.Request{Target: to})
	if failure := fault.Blame(err, fault.Konnectivity, fault.Unreachable); failure != nil {
		// Without its Cause: the server's missing name is not the target's.
		return nil, errors.Join(errors.New(address), failure.Err)
	}
	return conn.Conn, nil
}
