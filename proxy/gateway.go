package proxy

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/gateway"
	"github.com/kegress/kegress/internal/core/names"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/internal/core/secrets"
)

// gateways is a Dialer's part in the gateway.
type gateways struct {
	*gateway.Carrier
	// names finds them, by plain Konnectivity. It is nil without TLS.
	names  *names.Names
	digest [sha256.Size]byte // of the certificates in force, under the reloader's mu
}

func (d *Dialer) setUpGateway(config Config) error {
	k := config.Konnectivity
	if k.Gateway == "" {
		return k.checkGatewayTLS(false)
	}
	if k.Disabled {
		return errors.New("the gateway is reached through Konnectivity, which is disabled")
	}
	at, err := gateway.ParseAddress(k.Gateway)
	if err != nil {
		return fmt.Errorf("the gateway's address: %w", err)
	}
	exclude, err := route.ParsePatterns(k.GatewayExclude...)
	if err != nil {
		return fmt.Errorf("the gateway's exclusions: %w", err)
	}
	if err := k.checkGatewayTLS(at.TLS); err != nil {
		return err
	}
	plain, metrics := d.network.Tunnel, d.recorder.Metrics
	g, way := new(gateways), &gateway.Way{Address: at, Plain: plain}
	if at.TLS {
		dns := config.DNS.names()
		dns.Resolver = route.ByDataPlane
		if g.names, err = names.New(dns, path.AsDialer(plain, fault.DNS), nil); err != nil {
			return err
		}
		way.Resolve = g.names.Remote
	}
	metrics.StartGatewayAtZero()
	g.Carrier = &gateway.Carrier{
		Pool:  &gateway.Pool{Way: way, IdleTimeout: d.network.IdleTimeout, Observer: gateway.Reporter{Address: k.Gateway, Log: d.recorder.Log, Metrics: metrics}},
		Plain: plain, Exclude: exclude, Reached: metrics.ReachedAgent, Missed: metrics.GatewayMisses.WithLabelValues().Inc,
	}
	d.gateway, d.network.Gateway = g, g.Carrier
	return nil
}

// gatewayPEMs fills in the tunnel's own.
func (k Konnectivity) gatewayPEMs() (ca, cert, key secrets.PEM) {
	ca, cert, key = k.GatewayCA.secret(), k.GatewayCert.secret(), k.GatewayKey.secret()
	if !ca.IsSet() {
		ca = k.CA.secret()
	}
	if !cert.IsSet() && !key.IsSet() {
		cert, key = k.Cert.secret(), k.Key.secret()
	}
	return ca, cert, key
}

func (k Konnectivity) checkGatewayTLS(used bool) error {
	switch ca, cert, key := k.gatewayPEMs(); {
	case !used && (k.GatewayCA.secret().IsSet() || k.GatewayCert.secret().IsSet() || k.GatewayKey.secret().IsSet() || k.GatewayName != ""):
		return errors.New("the gateway's CA, certificate, key and name need a gateway at tls://host:port; without TLS, nothing is checked")
	case used && k.GatewayCert.secret().IsSet() != k.GatewayKey.secret().IsSet():
		return errors.New("the certificate for the gateway and its key go together")
	case used && (!ca.IsSet() || !cert.IsSet() || !key.IsSet()):
		return errors.New("a gateway with TLS needs a CA, a certificate and a key: its own, or the tunnel's")
	}
	return nil
}

// load returns nil unless the gateways have TLS. g may be nil.
func (g *gateways) load(k Konnectivity) (*secrets.Gateway, error) {
	secured := g != nil && g.names != nil
	if err := k.checkGatewayTLS(secured); err != nil || !secured {
		return nil, err
	}
	ca, cert, key := k.gatewayPEMs()
	return secrets.LoadGateway(ca, cert, key, k.GatewayName)
}

// use has new streams go by a new session if the certificates have changed.
func (g *gateways) use(loaded *secrets.Gateway, profile secrets.Profile) {
	if loaded != nil && loaded.Digest != g.digest {
		g.digest = loaded.Digest
		g.Pool.Way.TLS.Store(profile.Apply(loaded.TLS))
		g.Pool.Renew()
	}
}

func (g *gateways) close() {
	if g.Pool.Close(); g.names != nil {
		g.names.Close()
	}
}
