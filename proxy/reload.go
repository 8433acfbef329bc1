package proxy

import (
	"net"
	"net/netip"
	"slices"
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
	identity  atomic.Pointer[secrets.Identity] // nil if none is needed, or read yet

	mu     sync.Mutex
	config Config // New's, with what the last good reload changed
	files  watch.Files
}

// Reload reads the files that config names and applies the fields that are
// tagged "reload": credentials, proxies and routing. The rest stays as New
// set it, and a change to that is logged as a warning. Open streams live on. If
// anything is wrong, nothing changes. Calling it right after New finds a bad
// file before the first dial does.
func (d *Dialer) Reload(config Config) error {
	r := &d.reloader
	r.mu.Lock()
	defer r.mu.Unlock()
	next, ignored := reload.Adopt(r.config, config)
	if err := d.reload(next); err != nil {
		return err
	}
	if len(ignored) > 0 {
		d.recorder.Log.Warn("these settings change only with a new Dialer", "settings", ignored)
	}
	return nil
}

func (c Config) files() []string {
	if c.ManualReload {
		return nil
	}
	return []string{
		c.Konnectivity.CA.File, c.Konnectivity.Cert.File, c.Konnectivity.Key.File,
		c.Konnectivity.GatewayCA.File, c.Konnectivity.GatewayCert.File, c.Konnectivity.GatewayKey.File,
		c.CustomerProxy.CA.File, c.CustomerProxy.CredentialsFile, c.ManagementProxy.CA.File, c.ManagementProxy.CredentialsFile,
	}
}

// reload runs with the reloader's mu held.
func (d *Dialer) reload(config Config) error {
	r, metrics := &d.reloader, d.recorder.Metrics
	var files watch.Files
	files.Add(config.files()...)
	p, id, err := d.load(config)
	var forGateway *secrets.Gateway
	if err == nil {
		forGateway, err = d.gateway.load(config.Konnectivity)
	}
	if r.nextCheck.Load() != nil {
		metrics.Reloaded(err)
	}
	if err != nil {
		return err
	}
	if old := r.identity.Swap(id); id != nil && (old == nil || old.Digest != id.Digest) {
		d.tunnel.SetTLS(p.Profile.Apply(id.TLS))
		d.names.CloseIdleConnections()
		if d.gateway != nil {
			d.gateway.Pool.Renew()
		}
		metrics.Expiry.WithLabelValues("client").Set(float64(id.CertExpiry.Unix()))
		metrics.Expiry.WithLabelValues("ca").Set(float64(id.CAExpiry.Unix()))
	}
	d.gateway.use(forGateway, p.Profile)
	r.config, r.files = config, files
	d.policy.Swap(p).CloseIdleConnections()
	r.nextCheck.Store(new(time.Now().Add(watch.Interval)))
	for _, warning := range d.Warnings() {
		d.recorder.Log.Warn(warning)
	}
	return nil
}

// newPolicy returns a policy that can decide, but has no secrets to dial with.
func (d *Dialer) newPolicy(config Config) (*policy.Policy, error) {
	routing := config.table()
	if d.gateway != nil {
		routing.GatewayExclude = d.gateway.Exclude
	}
	r := config.Routing
	// A zero Prefix matches nothing, and callers rely on its being no error.
	directDeny, err := route.NewNetworks(slices.DeleteFunc(slices.Clone(orDefault(r.DirectDeny, Defaults().Routing.DirectDeny)),
		func(p netip.Prefix) bool { return !p.IsValid() }))
	if err != nil {
		return nil, err
	}
	routing.DirectDeny = directDeny
	table, err := route.NewTable(routing)
	if err != nil {
		return nil, err
	}
	for what, set := range map[string]bool{"the denied networks apply": len(r.DenyNetworks) > 0, "NO_PROXY's networks apply": r.NoProxyMatchResolved} {
		if set && d.network.AgentResolves && d.tunnel != nil {
			table.Warnings = append(table.Warnings, "the agent resolves names, so "+what+" only to targets given by address; name a DNS server or a kubeconfig")
		}
	}
	return &policy.Policy{
		Table: table, Network: &d.network, OriginTLS: config.OriginTLS, Profile: secrets.Profile(config.TLS),
		DirectDeny: directDeny, FallbackDirect: r.FallbackDirect, FallbackLocalNames: r.FallbackLocalNames,
	}, nil
}

func (d *Dialer) load(config Config) (p *policy.Policy, id *secrets.Identity, err error) {
	if p, err = d.newPolicy(config); err != nil {
		return nil, nil, err
	}
	p.Secrets = map[fault.Hop]secrets.Proxy{}
	for hop, upstream := range map[fault.Hop]Upstream{fault.CustomerProxy: config.CustomerProxy, fault.ManagementProxy: config.ManagementProxy} {
		if p.Secrets[hop], err = secrets.LoadProxy(string(hop), upstream.CA.secret(), upstream.CredentialsFile); err != nil {
			return nil, nil, err
		}
	}
	warn := func(file PEM, what string, role secrets.Role) {
		p.Warnings = append(p.Warnings, file.secret().Warnings(what, role, time.Now())...)
	}
	k := config.Konnectivity
	if k.needsIdentity() {
		id, err = secrets.LoadIdentity(k.CA.secret(), k.Cert.secret(), k.Key.secret())
		warn(k.Cert, "the client certificate", secrets.Client)
		warn(k.CA, "the Konnectivity CA", secrets.Roots)
	}
	warn(k.GatewayCert, "the gateway's client certificate", secrets.Client)
	warn(k.GatewayCA, "the gateway's CA", secrets.Roots)
	warn(config.CustomerProxy.CA, "the customer-proxy CA", secrets.Roots)
	warn(config.ManagementProxy.CA, "the mgmt-proxy CA", secrets.Roots)
	return p, id, err
}

// current is the [policy.Source]. It reads the files at the first dial and
// when they have changed, so no goroutine needs to watch them.
func (d *Dialer) current() (*policy.Policy, *fault.Error) {
	if d.closed.Load() {
		return nil, fault.New(fault.Kegress, fault.Canceled, net.ErrClosed)
	}
	r, now := &d.reloader, time.Now()
	if next := r.nextCheck.Load(); next != nil && now.Before(*next) {
		return d.policy.Load(), nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.nextCheck.Load() == nil {
		if err := d.reload(r.config); err != nil {
			return nil, fault.New(fault.Kegress, fault.BadConfig, err)
		}
	} else if r.nextCheck.Store(new(now.Add(watch.Interval))); r.files.Due() {
		r.files.Begin(r.config.files()...) // so that a bad file is reported once
		if err := d.reload(r.config); err != nil {
			r.files.Failed(err)
			d.recorder.Log.Error("reload failed; keeping the last good configuration", "error", err)
		}
	}
	return d.policy.Load(), nil
}

// Warnings lists what is amiss but no reason to stop: NO_PROXY entries that
// never match and, once they have been read, certificates that cannot be used.
func (d *Dialer) Warnings() []string { return slices.Clone(d.policy.Load().Warnings) }
