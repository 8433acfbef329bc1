package gateway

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
	"golang.org/x/time/rate"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/app/process"
	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/version"
	"github.com/kegress/kegress/internal/base/watch"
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
	limit := memory.NewBudget(memory.GatewayStream)
	refreshLimit := process.Tune(limit, log)
	budget := mux.NewBudget(&limit.Sessions)
	name, _ := os.Hostname() // a gateway can do without
	server := &Server{
		Translate: translate, MaxSessions: o.MaxSessions, MaxStreams: o.MaxStreams, Name: name,
		Budget: budget, Memory: limit, Log: log, Metrics: NewMetrics(registry, budget),
		refusals: rate.Sometimes{First: 10, Interval: time.Second}, cuts: rate.Sometimes{First: 10, Interval: time.Second},
	}
	certificates := &watch.Value[tls.Config]{Read: func(files *watch.Files) (*tls.Config, error) {
		files.Add(o.Files()...)
		return o.TLS()
	}}
	reload := func() {}
	if at.TLS || o.Attached() {
		if err := certificates.Reload(); err != nil {
			return err
		}
		reload = func() { server.Metrics.reloaded(certificates.Reload(), log) }
	}
	if at.TLS {
		server.TLS = certificates.Load
	}
	life, end := context.WithCancel(context.Background())
	defer end()
	serving, where := func() bool { return true }, at.String()
	if o.Attached() {
		attached, err := startAttached(life, o, server, certificates.Load, registry)
		if err != nil {
			return err
		}
		serving, where = attached.Ready, attached.Addr().String()
	} else {
		l, err := net.Listen("tcp", at.Address)
		if err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
		server.Place = mux.PlaceOf(name + " " + l.Addr().String())
		server.Start(l)
	}
	var stopping atomic.Bool
	ready := func() bool { return !stopping.Load() && serving() }
	stopAdmin, err := process.Admin{Ready: ready, Metrics: registry, Pprof: o.Pprof}.Serve("--admin-address", o.AdminAddress, log)
	if err != nil {
		return err
	}
	defer stopAdmin()
	log.Info("serving", "addresses", []string{where}, "version", version.String())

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
			refreshLimit()
		case sig := <-signals:
			switch {
			case sig == syscall.SIGHUP:
				reload()
			case stopping.Swap(true):
				hurry()
			default:
				log.Info("shutting down", "signal", sig.String(), "streams", server.Len())
				go func() {
					limited, cancel := context.WithTimeout(drain, o.DrainTimeout)
					defer cancel()
					drained <- server.Shutdown(limited)
				}()
			}
		case all := <-drained:
			log.Info("stopped", "drained", all)
			return nil
		}
	}
}
