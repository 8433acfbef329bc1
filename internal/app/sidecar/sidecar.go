// Package sidecar runs the server as a process: it listens, reloads and shuts down.
package sidecar

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/kegress/kegress/internal/app/admin"
	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/base/version"
	"github.com/kegress/kegress/internal/base/watch"
	"github.com/kegress/kegress/internal/core/record"
	"github.com/kegress/kegress/proxy"
)

type sidecar struct {
	sources  config.Sources
	options  *config.Options // as at the start
	log      *slog.Logger
	registry *prometheus.Registry
	metrics  *record.Metrics
	dialer   *proxy.Dialer
	server   *proxy.Server

	// applied and settings are the last good ones. files is all that they came
	// from, and secrets the same without the config file.
	applied        *config.Options
	settings       proxy.Config
	files, secrets watch.Files

	inForce  atomic.Pointer[map[string]string]
	reloadOK prometheus.Gauge
	stopping atomic.Bool
}

// Run serves until a signal has arrived and the connections are drained.
// SIGHUP reloads at once.
func Run(sources config.Sources, logs io.Writer, signals <-chan os.Signal) error {
	queue := &logQueue{out: logs}
	defer queue.wait(time.Second)
	s, err := start(sources, queue)
	if err != nil {
		return err
	}
	defer s.dialer.Close()
	tuneRuntime()
	addresses, _ := s.options.ListenAddresses()
	failed := make(chan error, len(addresses)+1)
	for _, address := range addresses {
		l, err := listen(address)
		if err != nil {
			return fmt.Errorf("--bind-address and --serving-port: %w", err)
		}
		defer l.Close()
		go func() { failed <- s.server.Serve(l) }()
	}
	if s.options.AdminAddress != "" {
		l, err := listen(s.options.AdminAddress)
		if err != nil {
			return fmt.Errorf("--admin-address: %w", err)
		}
		server := s.adminServer()
		defer server.Close()
		go func() { failed <- server.Serve(l) }()
	}
	s.log.Info("serving", "addresses", addresses, "mode", s.options.Mode, "version", version.String())

	ticker := time.NewTicker(watch.Interval)
	defer ticker.Stop()
	var memory memoryTrimmer
	for {
		select {
		case <-ticker.C:
			if s.files.Due() {
				s.reload()
			}
			memory.observe(s.server.Len())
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

func listen(address string) (net.Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false) // on loopback it only adds work to each accept
	if at, err := netip.ParseAddrPort(address); err == nil && at.Addr().IsLoopback() {
		config.KeepAlive = -1 // a client in this pod cannot vanish unannounced
	}
	return config.Listen(context.Background(), "tcp", address)
}

func start(sources config.Sources, logs *logQueue) (*sidecar, error) {
	o, err := sources.Load()
	if err != nil {
		return nil, err
	}
	settings, err := o.Proxy()
	if err != nil {
		return nil, err
	}
	s := &sidecar{sources: sources, options: o, applied: o, registry: prometheus.NewRegistry()}
	s.secrets.Add(o.Files()...)
	s.files.Add(append(o.Files(), o.ConfigFile)...)
	if s.log, err = o.Logger(logs); err != nil {
		return nil, err
	}
	dropped := prometheus.NewCounter(prometheus.CounterOpts{Name: "kegress_log_records_dropped_total", Help: "Log records lost because standard error did not take them."})
	s.registry.MustRegister(dropped)
	logs.dropped = dropped.Inc
	logs.resumed = func(lost int) { s.log.Error("standard error was not read; records were dropped", "dropped", lost) }
	for _, warning := range o.Warnings {
		s.log.Warn(warning)
	}
	if s.metrics, err = record.NewMetrics(s.registry); err != nil {
		return nil, err
	}
	s.metrics.StartAtZero()
	settings.Logger, settings.Registerer, settings.ManualReload = s.log, s.registry, true
	s.settings = settings
	if s.dialer, err = proxy.New(settings); err != nil {
		return nil, err
	}
	if err := s.dialer.Reload(settings); err != nil {
		return nil, err
	}
	s.inForce.Store(new(o.Redacted()))
	s.reloadOK = prometheus.NewGauge(prometheus.GaugeOpts{Name: "kegress_last_reload_successful", Help: "Whether the files on disk are the ones in force."})
	s.reloadOK.Set(1)
	s.server = &proxy.Server{
		Dialer: s.dialer, MaxConnections: o.MaxConnections, MaxHeaderBytes: o.MaxHeaderBytes,
		HandshakeTimeout: o.HandshakeTimeout, StallTimeout: o.StallTimeout,
	}
	return s, nil
}

func (s *sidecar) adminServer() *http.Server {
	s.registry.MustRegister(s.reloadOK, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	state := admin.State{
		Ready:       func() bool { return !s.stopping.Load() },
		Config:      func() map[string]string { return *s.inForce.Load() },
		Connections: s.server.Connections,
		Metrics:     s.registry,
		Pprof:       s.options.Pprof,
	}
	return &http.Server{
		Handler: state.Handler(), ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: time.Minute,
		MaxHeaderBytes: 16 << 10, ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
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
	hurry, now := context.WithCancel(context.Background())
	defer now()
	go func() {
		defer now()
		for {
			select {
			case sig := <-signals:
				if sig == syscall.SIGHUP {
					continue
				}
			case <-hurry.Done():
			}
			return
		}
	}()
	select {
	case <-time.After(delay):
	case <-hurry.Done():
	}
	drain, cancel := context.WithTimeout(hurry, s.options.DrainTimeout)
	defer cancel()
	err := s.server.Shutdown(drain)
	s.log.Info("stopped", "drained", err == nil)
}
