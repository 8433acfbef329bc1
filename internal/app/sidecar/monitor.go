package sidecar

import (
	"context"
	"crypto/tls"

	"github.com/kegress/kegress/internal/app/explain"
	"github.com/kegress/kegress/internal/app/monitor"
	"github.com/kegress/kegress/proxy"
)

// forProbes returns settings for the monitor's own Dialer, which shares no
// counter, log record or limit with the clients'. It never falls back, since
// that would hide the tunnel's fault.
func forProbes(settings proxy.Config) proxy.Config {
	settings.Logger, settings.Registerer, settings.Konnectivity.MaxSpares = nil, nil, -1
	settings.Routing.FallbackDirect, settings.Routing.FallbackLocalNames = false, false
	return settings
}

func (s *sidecar) startMonitor() (stop func()) {
	if s.prober == nil {
		return func() {}
	}
	targets, _ := s.options.MonitorTargets()
	m := &monitor.Monitor{Targets: targets, Interval: s.options.MonitorInterval, Log: s.log}
	m.Probe = func(ctx context.Context, url string) explain.Report {
		settings := s.probeSettings.Load()
		report := explain.Decide(s.prober, settings.dialer, url)
		if report.Failure == nil {
			explain.Probe(ctx, s.prober, settings.dialer, &report, url, settings.tls)
		}
		return report
	}
	return m.Start(s.registry)
}

// probeSettings is what a reload gives the monitor.
type probeSettings struct {
	dialer proxy.Config
	tls    *tls.Config
}
