package dialer

import (
	"crypto/sha256"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/reload"
	"github.com/kegress/kegress/internal/base/watch"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/policy"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/internal/core/secrets"
)

// reloader holds what is needed to load a policy again.
type reloader struct {
	// nextCheck is nil until the files have been read.
	nextCheck atomic.Pointer[time.Time]

	mu     sync.Mutex
	config Config // New's, with what the last good reload changed
	files  watch.Files
	digest [sha256.Size]byte // of the tunnel's identity
}

// Reload is described in package proxy.
func (d *Dialer) Reload(config Config) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	next, ignored := reload.Adopt(d.config, config)
	err := d.reload(next)
	if err == nil && len(ignored) > 0 {
		d.recorder.Log.Warn("these settings change only with a new Dialer", "settings", ignored)
	}
	return err
}

// follow reads the files at the first dial and when they have changed, so no goroutine needs to watch them.
func (d *Dialer) follow() error {
	now := time.Now()
	if next := d.nextCheck.Load(); next != nil && now.Before(*next) {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.nextCheck.Load() == nil {
		return d.reload(d.config)
	}
	d.nextCheck.Store(new(now.Add(watch.Interval)))
	if !d.config.ManualReload && d.files.Due() {
		if err := d.reload(d.config); err != nil {
			d.recorder.Log.Error("reload failed; keeping the last good configuration", "error", err)
		}
	}
	return nil
}

// reload runs with mu held.
func (d *Dialer) reload(config Config) error {
	err := d.files.Load(func() error {
		for _, c := range []Config{d.config, config} { // the old ones stay in use if this fails
			k := c.Konnectivity
			d.files.Add(k.CA.File, k.Cert.File, k.Key.File, k.GatewayCA.File, k.GatewayCert.File, k.GatewayKey.File,
				c.CustomerProxy.CA.File, c.CustomerProxy.CredentialsFile, c.ManagementProxy.CA.File, c.ManagementProxy.CredentialsFile)
		}
		return d.apply(config)
	})
	if d.nextCheck.Load() != nil {
		d.recorder.Metrics.Reloaded(err)
	}
	if err == nil {
		d.config = config
		d.nextCheck.Store(new(time.Now().Add(watch.Interval)))
	}
	return err
}

// apply reads everything before it changes anything.
func (d *Dialer) apply(config Config) error {
	p, err := d.newPolicy(config)
	if err != nil {
		return err
	}
	warn := func(file secrets.PEM, what string, role secrets.Role) {
		p.Warnings = append(p.Warnings, file.Warnings(what, role, time.Now())...)
	}
	upstreams := map[fault.Hop]route.Upstream{fault.CustomerProxy: config.CustomerProxy, fault.ManagementProxy: config.ManagementProxy}
	for hop, upstream := range upstreams {
		if p.Secrets[hop], err = secrets.LoadProxy(string(hop), upstream.CA, upstream.CredentialsFile); err != nil {
			return err
		}
		warn(upstream.CA, "the "+string(hop)+" CA", secrets.Roots)
	}
	var id *secrets.Identity
	k, gateway := config.Konnectivity, config.Konnectivity.gateway()
	if k.needsIdentity() {
		if id, err = secrets.LoadIdentity(gateway.Tunnel, "the Konnectivity CA", "the client"); err != nil {
			return err
		}
		warn(k.Cert, "the client certificate", secrets.Client)
		warn(k.CA, "the Konnectivity CA", secrets.Roots)
	}
	forGateway, err := gateway.Identity()
	if err != nil {
		return err
	}
	warn(k.GatewayCert, "the gateway's client certificate", secrets.Client)
	warn(k.GatewayCA, "the gateway's CA", secrets.Roots)

	renewed := id != nil && id.Digest != d.digest
	if renewed {
		d.digest = id.Digest
		d.tunnel.SetTLS(p.Profile.Apply(id.TLS))
		d.names.CloseIdleConnections()
		d.recorder.Metrics.Expiry.WithLabelValues("client").Set(float64(id.CertExpiry.Unix()))
		d.recorder.Metrics.Expiry.WithLabelValues("ca").Set(float64(id.CAExpiry.Unix()))
	}
	if d.gateway != nil {
		d.gateway.Use(forGateway, p.Profile, renewed)
	}
	d.policy.Swap(p).CloseIdleConnections()
	for _, warning := range p.Warnings {
		d.recorder.Log.Warn(warning)
	}
	return nil
}

// newPolicy returns a policy that can decide, but has no secrets to dial with.
func (d *Dialer) newPolicy(config Config) (*policy.Policy, error) {
	r := route.Config{Routing: config.Routing, Customer: config.CustomerProxy, Management: config.ManagementProxy, NoTunnel: d.tunnel == nil}
	if d.gateway != nil {
		r.GatewayExclude = d.gateway.Exclude
	}
	table, err := route.NewTable(r)
	if err != nil {
		return nil, err
	}
	needAddresses := map[string]bool{
		"--deny-networks refuses every name":          table.ChecksNames(),
		"NO_PROXY's networks apply only to addresses": r.NoProxyMatchResolved,
	}
	const remedy = "name a DNS server or a kubeconfig, without --disable-resolver"
	for what, set := range needAddresses {
		if set && d.network.AgentResolves && d.tunnel != nil {
			table.Warnings = append(table.Warnings, "the agent resolves names, so "+what+"; "+remedy)
		}
	}
	return &policy.Policy{
		Table: table, Network: &d.network, Secrets: map[fault.Hop]secrets.Proxy{}, OriginTLS: config.OriginTLS, Profile: config.TLS,
		FallbackDirect: r.FallbackDirect, FallbackLocalNames: r.FallbackLocalNames,
	}, nil
}
