package sidecar

import (
	"context"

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
	m.Probe = func(ctx context.Context, url string) proxy.ProbeResult {
		return s.prober.Probe(ctx, url, proxy.ProbeOptions{RootCAs: s.probeRoots.Load()})
	}
	return m.Start(s.registry)
}
