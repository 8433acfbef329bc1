package sidecar

import (
	"context"
	"crypto/fips140"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/kegress/kegress/internal/app/admin"
	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/version"
)

// What the proxy's process and the gateway's have in common.

// queuedLogger returns a logger that never waits for out. flush gives it a last second.
func queuedLogger(settings config.Logging, out io.Writer, registry *prometheus.Registry) (log *slog.Logger, flush func(), err error) {
	dropped := prometheus.NewCounter(prometheus.CounterOpts{Name: "kegress_log_records_dropped_total", Help: "Log records lost because standard error did not take them."})
	registry.MustRegister(dropped)
	queue := &logQueue{out: out, dropped: dropped.Inc}
	queue.resumed = func(lost int) { log.Error("standard error was not read; records were dropped", "dropped", lost) }
	log, err = settings.Logger(queue)
	return log, func() { queue.wait(time.Second) }, err
}

// listen listens on TCP. With shortQueue, a client that pauses leaves little in its socket.
func listen(address string, shortQueue bool) (net.Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false) // on loopback it only adds work to each accept
	if at, err := netip.ParseAddrPort(address); err == nil && at.Addr().IsLoopback() {
		config.KeepAlive = -1 // a client in this pod cannot vanish unannounced
	}
	config.Control = func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			if sock.StartSmall(int(fd)); shortQueue {
				sock.ShortenQueue(fd)
			}
		})
	}
	return config.Listen(context.Background(), "tcp", address)
}

// serveAdmin serves state at address, unless that is empty.
func serveAdmin(flag, address string, state admin.State, registry *prometheus.Registry, log *slog.Logger) (stop func(), err error) {
	if address == "" {
		return func() {}, nil
	}
	l, err := listen(address, false)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, explainListen(err))
	}
	// A second address finds them registered.
	_ = registry.Register(collectors.NewGoCollector())
	_ = registry.Register(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	_ = registry.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "kegress_build_info", Help: "Always 1. Its labels tell the build.",
		ConstLabels: prometheus.Labels{"version": version.String(), "goversion": runtime.Version(), "fips140": strconv.FormatBool(fips140.Enabled())},
	}, func() float64 { return 1 }))
	state.Metrics = registry
	server := &http.Server{
		Handler: state.Handler(), ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: time.Minute,
		MaxHeaderBytes: 16 << 10, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	go func() { _ = server.Serve(l) }() // if it stops, the liveness probe tells
	return func() { _ = server.Close() }, nil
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
