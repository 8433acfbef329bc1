package proxy

import (
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/base/watch"
)

// policy is all that a reload replaces. A dial uses one policy throughout.
type policy struct {
	*router
	originTLS *tls.Config
	// loaded is set once the files were read; identity is nil if none is needed.
	loaded   bool
	identity *identity

	mu         sync.Mutex
	transports map[transportKey]*http.Transport
}

func (d *Dialer) newPolicy(config Config) (*policy, error) {
	r, err := newRouter(config, d.tunnel == nil, d.names.plan)
	if err != nil {
		return nil, err
	}
	return &policy{router: r, originTLS: config.OriginTLS, transports: map[transportKey]*http.Transport{}}, nil
}

// decideAs decides by the port if class is empty.
func (p *policy) decideAs(t target.Target, class Class) Decision {
	if class == "" {
		class, _ = p.classify(t.Port, frontLibrary)
	}
	return p.decide(t, class)
}

// reloader holds what is needed to load a policy again.
type reloader struct {
	nextCheck atomic.Pointer[time.Time]

	mu     sync.Mutex
	config Config // the last that loaded, or New's
	files  watch.Snapshot
}

// Reload reads the files that config names and applies its credentials,
// CustomerProxy, ManagementProxy, Routing and OriginTLS; the rest stays as New
// set it. Open streams live on. If anything is wrong, nothing changes. Calling
// it right after New finds a bad file before the first dial does.
func (d *Dialer) Reload(config Config) error {
	d.reloader.mu.Lock()
	defer d.reloader.mu.Unlock()
	return d.reload(config)
}

// reload runs with the reloader's mu held.
func (d *Dialer) reload(config Config) error {
	r, old := &d.reloader, d.policy.Load()
	k := r.config.Konnectivity
	k.CA, k.Cert, k.Key = config.Konnectivity.CA, config.Konnectivity.Cert, config.Konnectivity.Key
	config.Konnectivity = k
	files := watch.Take(config.files()...)
	p, err := d.loadPolicy(config)
	if old.loaded {
		d.metrics.Reloaded(err)
	}
	if err != nil {
		return err
	}
	if id := p.identity; id != nil && (old.identity == nil || old.identity.digest != id.digest) {
		d.tunnel.SetTLS(id.tls)
		d.names.dns.CloseIdleConnections()
		d.metrics.Expiry.WithLabelValues("client").Set(float64(id.certExpiry.Unix()))
		d.metrics.Expiry.WithLabelValues("ca").Set(float64(id.caExpiry.Unix()))
	}
	r.config, r.files = config, files
	d.policy.Store(p)
	old.closeIdle()
	for _, warning := range d.Warnings() {
		d.log.Warn(warning)
	}
	return nil
}

func (d *Dialer) loadPolicy(config Config) (*policy, error) {
	p, err := d.newPolicy(config)
	if err != nil {
		return nil, err
	}
	if err := p.customer.load(config.CustomerProxy, HopCustomerProxy); err != nil {
		return nil, err
	}
	if err := p.management.load(config.ManagementProxy, HopManagementProxy); err != nil {
		return nil, err
	}
	if config.Konnectivity.needsIdentity() {
		if p.identity, err = loadIdentity(config.Konnectivity); err != nil {
			return nil, err
		}
	}
	p.loaded = true
	return p, nil
}

// current returns the policy for a dial. It reads the files at the first dial
// and when they have changed, so no goroutine needs to watch them.
func (d *Dialer) current() (*policy, *Error) {
	if d.closed.Load() {
		return nil, &Error{HopKegress, Canceled, net.ErrClosed}
	}
	r, now := &d.reloader, time.Now()
	if p, next := d.policy.Load(), r.nextCheck.Load(); p.loaded && next != nil && now.Before(*next) {
		return p, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.nextCheck.Store(new(now.Add(watch.Interval)))
	switch loaded := d.policy.Load().loaded; {
	case !loaded:
		if err := d.reload(r.config); err != nil {
			return nil, &Error{HopKegress, BadConfig, err}
		}
	case r.files.Changed():
		r.files = r.files.Again() // so that a bad file is reported once
		if err := d.reload(r.config); err != nil {
			d.log.Error("reload failed; keeping the last good configuration", "error", err)
		}
	}
	return d.policy.Load(), nil
}

// Warnings lists what is amiss but no reason to stop: NO_PROXY entries that
// never match and, once they have been read, expired certificates.
func (d *Dialer) Warnings() []string {
	p := d.policy.Load()
	warnings := slices.Clone(p.warnings)
	if p.identity != nil {
		warnings = append(warnings, p.identity.warnings(time.Now())...)
	}
	return warnings
}
