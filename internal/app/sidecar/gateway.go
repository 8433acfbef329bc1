package sidecar

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/internal/app/admin"
	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/app/gatewayd"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/version"
	"github.com/kegress/kegress/internal/base/watch"
	"github.com/kegress/kegress/internal/core/path"
)

// RunGateway serves sessions until a signal has arrived and their streams are drained.
func RunGateway(o *config.Gateway, carrier path.Carrier, logs io.Writer, signals <-chan os.Signal) error {
	at, err := o.Check()
	if err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	log, flush, err := queuedLogger(o.Logging, logs, registry)
	if err != nil {
		return err
	}
	defer flush()
	guard := tuneRuntime()
	name, _ := os.Hostname() // a gateway can do without
	budget := mux.ProcessBudget()
	server := &gatewayd.Server{
		Carrier: carrier, MaxSessions: o.MaxSessions, MaxStreams: o.MaxStreams, Name: name, Budget: budget, Memory: guard, Log: log, Metrics: gatewayd.NewMetrics(registry, budget),
	}
	certificates := &gatewayCertificates{options: o, log: log, reloads: server.Metrics.Reloads}
	if at.TLS {
		if err := certificates.start(); err != nil {
			return err
		}
		server.TLS = certificates.inForce.Load
	}
	l, err := listen(at.Address, false)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	server.Start(l)
	var stopping atomic.Bool
	stopAdmin, err := serveAdmin("--admin-address", o.AdminAddress, admin.State{Ready: func() bool { return !stopping.Load() }, Pprof: o.Pprof}, registry, log)
	if err != nil {
		return err
	}
	defer stopAdmin()
	log.Info("serving", "addresses", []string{at.String()}, "version", version.String())

	ticker := time.NewTicker(watch.Interval)
	defer ticker.Stop()
	var memory memoryTrimmer
	drain, hurry := context.WithCancel(context.Background())
	defer hurry()
	drained := make(chan bool)
	for { // a drain may be long, so certificates reload during it too
		select {
		case <-ticker.C:
			if certificates.files.Due() {
				certificates.reload()
			}
			memory.observe(server.Len())
		case sig := <-signals:
			switch {
			case sig == syscall.SIGHUP:
				certificates.reload()
			case stopping.Swap(true):
				hurry()
			default:
				log.Info("shutting down", "signal", sig.String(), "streams", server.Len())
				time.AfterFunc(o.DrainTimeout, hurry)
				go func() { drained <- server.Shutdown(drain) }()
			}
		case all := <-drained:
			log.Info("stopped", "drained", all)
			return nil
		}
	}
}

// gatewayCertificates keeps a tls:// listener's up to date. Until start, it does nothing.
type gatewayCertificates struct {
	options *config.Gateway
	log     *slog.Logger
	reloads *prometheus.CounterVec

	files   watch.Files
	inForce atomic.Pointer[tls.Config]
}

func (c *gatewayCertificates) start() error {
	c.reloads.WithLabelValues("ok")
	c.reloads.WithLabelValues("error")
	return c.load()
}

func (c *gatewayCertificates) load() error {
	c.files.Begin(c.options.Files()...)
	loaded, err := c.options.TLS()
	if err != nil {
		c.files.Failed(err)
		return err
	}
	c.inForce.Store(loaded)
	return nil
}

func (c *gatewayCertificates) reload() {
	if c.inForce.Load() == nil {
		return
	}
	if err := c.load(); err != nil {
		c.reloads.WithLabelValues("error").Inc()
		c.log.Error("reload failed; keeping the last good certificates", "error", err)
		return
	}
	c.reloads.WithLabelValues("ok").Inc()
	c.log.Info("reloaded")
}
