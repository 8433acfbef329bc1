// Package sidecar runs the proxy as a process: it listens, reloads and shuts down.
package sidecar

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/app/process"
	"github.com/kegress/kegress/internal/app/running"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/version"
	"github.com/kegress/kegress/internal/base/watch"
	"github.com/kegress/kegress/internal/core/dialer"
	"github.com/kegress/kegress/internal/core/record"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/proxy"
)

type sidecar struct {
	sources  config.Sources
	options  *config.Options // as at the start
	clients  route.Networks
	log      *slog.Logger
	flushLog func()
	registry *prometheus.Registry
	metrics  *record.Metrics // the dialer's
	dialer   *proxy.Dialer
	server   *proxy.Server
	// prober is the monitor's Dialer, or nil.
	prober     *proxy.Dialer
	probeRoots atomic.Pointer[x509.CertPool]

	// applied and settings are the last good ones. files is all that they came
	// from, and secrets the same without the config file.
	applied        *config.Options
	settings       proxy.Config
	files, secrets watch.Files

	listenerTLS atomic.Pointer[tls.Config]
	inForce     atomic.Pointer[map[string]string]
	reloadOK    prometheus.Gauge
	stopping    atomic.Bool
	published   running.Publisher
}

// Run serves until a signal has arrived and the connections are drained.
// SIGHUP reloads at once.
func Run(sources config.Sources, logs io.Writer, signals <-chan os.Signal) error {
	s := &sidecar{sources: sources, registry: prometheus.NewRegistry(), flushLog: func() {}}
	defer s.close()
	if err := s.start(logs); err != nil {
		return err
	}
	s.published.Publish(s.options.Given(s.options))
	core := (*dialer.Dialer)(s.dialer)
	refreshLimit := process.Tune(core.Memory(), s.log)
	core.WaitForGateway(s.options.GatewayWait)
	if !s.options.Flags().Changed("idle-timeout") {
		core.KeepGateway()
	}
	if err := sock.DiagRefused(); err != nil {
		s.log.Info("sock_diag is refused, so clients are looked up in /proc/net/tcp", "error", err)
	}
	listeners, _ := s.options.Listeners()
	failed := make(chan error, len(listeners))
	var addresses []string
	for _, at := range listeners {
		l, err := s.open(at)
		if err != nil {
			return err
		}
		defer l.Close()
		addresses = append(addresses, at.String())
		if at.Forward == "" {
			go func() { failed <- s.server.Serve(l) }()
		} else {
			go func() { failed <- s.server.Forward(l, at.Forward) }()
		}
	}
	ready := func() bool { return !s.stopping.Load() }
	stopMetrics, err := process.Admin{Ready: ready, Metrics: s.registry}.Serve("--metrics-address", s.options.MetricsAddress, s.log)
	if err != nil {
		return err
	}
	defer stopMetrics()
	stopAdmin, err := process.Admin{
		Ready: ready, Metrics: s.registry, Pprof: s.options.Pprof, Clients: s.clients,
		Config: func() map[string]string { return *s.inForce.Load() }, Connections: s.server.Connections,
	}.Serve("--admin-address", s.options.AdminAddress, s.log)
	if err != nil {
		return err
	}
	defer stopAdmin()
	defer s.startMonitor()()
	s.log.Info("serving", "addresses", addresses, "mode", s.options.Mode, "version", version.String())

	ticker := time.NewTicker(watch.Interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if s.files.Due() {
				s.reload()
			}
			refreshLimit()
		case sig := <-signals:
			if sig != syscall.SIGHUP {
				s.shutDown(sig, signals)
				return nil
			}
			s.reload()
		case err := <-failed:
			return err
		}
	}
}

func (s *sidecar) close() {
	s.published.Close()
	for _, dialer := range []*proxy.Dialer{s.prober, s.dialer} {
		if dialer != nil {
			_ = dialer.Close()
		}
	}
	s.flushLog()
}

func (s *sidecar) start(logs io.Writer) error {
	s.files.Add(s.sources.File())
	o, err := s.sources.Load()
	if err != nil {
		return err
	}
	settings, err := o.Proxy()
	if err != nil {
		return err
	}
	s.options, s.applied = o, o
	s.clients, _ = o.Clients() // Proxy has checked them
	if err := s.checkAddresses(); err != nil {
		return err
	}
	s.secrets.Add(o.Files()...)
	s.files.Add(o.Files()...)
	if s.log, s.flushLog, err = process.Logger(o.Logging, logs, s.registry); err != nil {
		return err
	}
	settings.Logger, settings.Registerer, settings.ManualReload = s.log, s.registry, true
	s.settings = settings
	if s.dialer, err = proxy.New(settings); err != nil {
		return err
	}
	s.metrics = (*dialer.Dialer)(s.dialer).Recorder().Metrics
	s.metrics.StartAtZero()
	if targets, _ := o.MonitorTargets(); len(targets) > 0 {
		if s.prober, err = proxy.New(forProbes(settings)); err != nil {
			return err
		}
	}
	if err := s.apply(o, settings); err != nil {
		return err
	}
	s.inForce.Store(new(o.Redacted()))
	s.reloadOK = prometheus.NewGauge(prometheus.GaugeOpts{Name: "kegress_last_reload_successful", Help: "Whether the files on disk are the ones in force."})
	s.reloadOK.Set(1)
	s.registry.MustRegister(s.reloadOK)
	s.server = &proxy.Server{
		Dialer: s.dialer, MaxConnections: o.MaxConnections, MaxHeaderBytes: o.MaxHeaderBytes,
		HandshakeTimeout: o.HandshakeTimeout, StallTimeout: o.StallLimit(),
	}
	return nil
}

// shutDown goes in this order: turn unready; keep accepting for the delay,
// since the application may outlive this container; stop accepting and drain;
// reset what is left. Ctrl-C skips the delay, and a second signal everything.
func (s *sidecar) shutDown(first os.Signal, signals <-chan os.Signal) {
	s.stopping.Store(true)
	delay := s.options.ShutdownDelay
	if first == os.Interrupt {
		delay = 0
	}
	s.log.Info("shutting down", "signal", first.String(), "delay", delay.String(), "connections", s.server.Len())
	hurry, stop := untilSignal(signals)
	defer stop()
	select {
	case <-time.After(delay):
	case <-hurry.Done():
	}
	drain, cancel := context.WithTimeout(hurry, s.options.DrainTimeout)
	defer cancel()
	err := s.server.Shutdown(drain)
	s.log.Info("stopped", "drained", err == nil)
}

// untilSignal returns a context that a further signal ends, other than SIGHUP.
func untilSignal(signals <-chan os.Signal) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		for {
			select {
			case sig := <-signals:
				if sig == syscall.SIGHUP {
					continue
				}
			case <-ctx.Done():
			}
			return
		}
	}()
	return ctx, cancel
}
