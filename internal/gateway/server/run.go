package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/app/process"
	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/base/version"
	"github.com/kegress/kegress/internal/base/watch"
	"github.com/kegress/kegress/internal/gateway/wire"
)

// Run serves sessions until a signal has arrived and their streams are drained.
func Run(o *config.Gateway, translate func(string) string, logs io.Writer, signals <-chan os.Signal) error {
	at, err := o.Check()
	if err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	log, flush, err := process.Logger(o.Logging, logs, registry)
	if err != nil {
		return err
	}
	defer flush()
	guard, budget := new(memory.Guard), new(wire.Budget)
	tend := process.Tune(guard, budget.FitTo, log)
	name, _ := os.Hostname() // a gateway can do without
	server := &Server{
		Translate: translate, MaxSessions: o.MaxSessions, MaxStreams: o.MaxStreams, Name: name, Budget: budget, Memory: guard, Log: log, Metrics: NewMetrics(registry, budget),
	}
	certificates := &watch.Value[tls.Config]{Read: func(files *watch.Files) (*tls.Config, error) {
		files.Add(o.Files()...)
		return o.TLS()
	}}
	reload := func() {}
	if at.TLS {
		if err := certificates.Reload(); err != nil {
			return err
		}
		server.TLS, reload = certificates.Load, func() { server.Metrics.reloaded(certificates.Reload(), log) }
	}
	l, err := net.Listen("tcp", at.Address)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	server.Start(l)
	var stopping atomic.Bool
	stopAdmin, err := process.Admin{Ready: func() bool { return !stopping.Load() }, Metrics: registry, Pprof: o.Pprof}.Serve("--admin-address", o.AdminAddress, log)
	if err != nil {
		return err
	}
	defer stopAdmin()
	log.Info("serving", "addresses", []string{at.String()}, "version", version.String())

	ticker := time.NewTicker(watch.Interval)
	defer ticker.Stop()
	drain, hurry := context.WithCancel(context.Background())
	defer hurry()
	drained := make(chan bool)
	for { // a drain may be long, so certificates reload during it too
		select {
		case <-ticker.C:
			if certificates.Due() {
				reload()
			}
			tend(server.Len())
		case sig := <-signals:
			switch {
			case sig == syscall.SIGHUP:
				reload()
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
