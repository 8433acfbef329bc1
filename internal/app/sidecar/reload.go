package sidecar

import (
	"errors"
	"slices"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/base/reload"
	"github.com/kegress/kegress/internal/base/watch"
	"github.com/kegress/kegress/proxy"
)

// reload parses everything before it changes anything. The sidecar is the one
// owner of its files: its Dialer reads them only when told to.
func (s *sidecar) reload() {
	var o *config.Options
	var settings proxy.Config
	if err := s.files.Load(func() (err error) {
		s.files.Add(append(s.applied.Files(), s.options.ConfigFile)...)
		if o, settings, err = s.load(); err == nil {
			return s.apply(o, settings)
		}
		s.metrics.Reloaded(err)
		return err
	}); err != nil {
		s.reloadOK.Set(0)
		s.log.Error("reload failed; keeping the last good configuration", "error", err)
		s.rotate(o)
		return
	}
	s.applied, s.settings = o, settings
	s.secrets = watch.Files{}
	s.secrets.Add(o.Files()...)
	inForce, waiting := o.Adopt(*s.inForce.Load())
	s.inForce.Store(&inForce)
	s.published.Publish(o.Given(s.options))
	if len(waiting) > 0 {
		s.reloadOK.Set(0)
		s.log.Warn("these settings change only with a restart", "settings", waiting)
	} else {
		s.reloadOK.Set(1)
	}
	s.log.Info("reloaded")
}

// apply reads the files and puts them in force, all or none. It counts the reload.
func (s *sidecar) apply(o *config.Options, settings proxy.Config) error {
	listener, listenerErr := o.ListenerTLS(settings.TLS)
	roots, rootsErr := o.MonitorRoots()
	if err := errors.Join(listenerErr, rootsErr); err != nil {
		s.metrics.Reloaded(err)
		return err
	}
	if err := s.dialer.Reload(settings); err != nil {
		return err
	}
	for _, warning := range s.warnings(o) {
		s.log.Warn(warning)
	}
	if listener != nil {
		s.listenerTLS.Store(listener)
	}
	if s.prober == nil {
		return nil
	}
	s.probeRoots.Store(roots)
	return s.prober.Reload(forProbes(settings))
}

// load returns the settings in force, with those that reload as the sources now have them.
func (s *sidecar) load() (*config.Options, proxy.Config, error) {
	settings := s.settings
	o, err := s.sources.Load()
	if err != nil {
		return nil, settings, err
	}
	s.files.Add(o.Files()...)
	next, err := o.Proxy()
	if err == nil {
		_, err = proxy.New(next)
	}
	if err != nil {
		return nil, settings, err
	}
	settings, _ = reload.Adopt(settings, next) // the warning names flags instead
	return o, settings, nil
}

// rotate lets certificates and credentials change under the last good settings,
// after the new ones, tried, have failed for a reason of their own.
func (s *sidecar) rotate(tried *config.Options) {
	files := s.applied.Files()
	if tried != nil && slices.Equal(tried.Files(), files) || !s.secrets.Due() {
		return
	}
	if err := s.secrets.Load(func() error {
		s.secrets.Add(files...)
		return s.apply(s.applied, s.settings)
	}); err != nil {
		s.log.Error("reload failed; keeping the last good certificates and credentials", "error", err)
	}
}
