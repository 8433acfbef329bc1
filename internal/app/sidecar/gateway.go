package sidecar

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/internal/app/admin"
	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/app/gatewayd"
	"github.com/kegress/kegress/internal/base/version"
	"github.com/kegress/kegress/internal/base/watch"
	"github.com/kegress/kegress/internal/core/path"
)

// RunGateway serves sessions until a signal has arrived and their streams are drained.
func RunGateway(o *config.Gateway, carrier path.Carrier, logs io.Writer, signals <-chan os.Signal) error {
	if err := o.Check(); err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	log, flush, err := queuedLogger(o.Logging, logs, registry)
	if err != nil {
		return err
	}
	defer flush()
	tuneRuntime()
	l, err := listen(o.Listen, false)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	server := &gatewayd.Server{Carrier: carrier, MaxSessions: o.MaxSessions, MaxStreams: o.MaxStreams, Log: log, Metrics: gatewayd.NewMetrics(registry)}
	go server.Serve(l)
	var stopping atomic.Bool
	stopAdmin, err := serveAdmin("--admin-address", o.AdminAddress, admin.State{Ready: func() bool { return !stopping.Load() }, Pprof: o.Pprof}, registry, log)
	if err != nil {
		return err
	}
	defer stopAdmin()
	log.Info("serving", "addresses", []string{l.Addr().String()}, "version", version.String())

	ticker := time.NewTicker(watch.Interval)
	defer ticker.Stop()
	var memory memoryTrimmer
	for {
		select {
		case <-ticker.C:
			memory.observe(server.Len())
		case sig := <-signals:
			if sig == syscall.SIGHUP {
				continue
			}
			stopping.Store(true)
			log.Info("shutting down", "signal", sig.String(), "streams", server.Len())
			hurry, stop := untilSignal(signals)
			defer stop()
			drain, cancel := context.WithTimeout(hurry, o.DrainTimeout)
			defer cancel()
			log.Info("stopped", "drained", server.Shutdown(drain))
			return nil
		}
	}
}
