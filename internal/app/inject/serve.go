package inject

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/internal/app/admin"
	"github.com/kegress/kegress/internal/base/version"
	"github.com/kegress/kegress/internal/base/watch"
)

// shutdownDelay lets the Service drop this pod first.
const shutdownDelay = 5 * time.Second

// reloaded is a value that follows its files, and keeps its last good state.
type reloaded[T any] struct {
	atomic.Pointer[T]
	paths []string
	load  func() (*T, error)
	files watch.Files
	err   error
}

func (r *reloaded[T]) reload() error {
	r.files.Begin(r.paths...)
	var value *T
	if value, r.err = r.load(); r.err == nil {
		r.Store(value)
	}
	r.files.Failed(r.err)
	return r.err
}

func (r *reloaded[T]) follow(log *slog.Logger) (ok bool) {
	if r.files.Due() && r.reload() != nil {
		log.Error("reload failed; keeping the last good state", "error", r.err)
	}
	return r.err == nil
}

// serve runs the webhook until ctx ends.
func (o *options) serve(ctx context.Context, log *slog.Logger) error {
	current := &reloaded[settings]{paths: []string{o.config}, load: func() (*settings, error) { return loadSettings(o.image, o.config) }}
	certificate := &reloaded[tls.Certificate]{paths: []string{o.cert, o.key}, load: func() (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(o.cert, o.key)
		if err != nil {
			return nil, fmt.Errorf("--listen-cert-path and --listen-key-path: %w", err)
		}
		return &pair, nil
	}}
	for _, load := range []func() error{current.reload, certificate.reload} {
		if err := load(); err != nil {
			return err
		}
	}
	registry := prometheus.NewRegistry()
	reloadOK := prometheus.NewGauge(prometheus.GaugeOpts{Name: "kegress_last_reload_successful", Help: "Whether the files on disk are the ones in force."})
	reloadOK.Set(1)
	registry.MustRegister(reloadOK)
	routes := http.NewServeMux()
	routes.Handle("POST /inject", newWebhook(current.Load, log, registry))
	secure := &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate.Load(), nil }}

	failed := make(chan error, 2)
	stop, err := listen("--listen", o.listen, routes, secure, log, failed)
	if err != nil {
		return err
	}
	defer stop()
	state := admin.State{Ready: func() bool { return ctx.Err() == nil }, Metrics: registry}
	if stop, err = listen("--metrics-address", o.metrics, state.Handler(), nil, log, failed); err != nil {
		return err
	}
	defer stop()
	log.Info("serving", "address", o.listen, "image", current.Load().All.Image, "version", version.String())
	for ticks := time.Tick(watch.Interval); ; {
		select {
		case <-ticks:
			if a, b := current.follow(log), certificate.follow(log); a && b {
				reloadOK.Set(1)
			} else {
				reloadOK.Set(0)
			}
		case err := <-failed:
			return err
		case <-ctx.Done():
			time.Sleep(shutdownDelay)
			return nil
		}
	}
}

// listen serves until stop is called. secure may be nil.
func listen(flag, address string, handler http.Handler, secure *tls.Config, log *slog.Logger, failed chan<- error) (stop func(), err error) {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	if secure != nil {
		l = tls.NewListener(l, secure)
	}
	server := &http.Server{
		Handler: handler, ReadTimeout: patience, WriteTimeout: patience, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 16 << 10, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	go func() { failed <- server.Serve(l) }()
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		_, _ = server.Shutdown(ctx), server.Close()
	}, nil
}
