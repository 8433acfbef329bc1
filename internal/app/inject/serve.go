package inject

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/internal/app/process"
	"github.com/kegress/kegress/internal/base/version"
	"github.com/kegress/kegress/internal/base/watch"
)

// shutdownDelay lets the Service drop this pod first.
const shutdownDelay = 5 * time.Second

func follow[T any](v *watch.Value[T], log *slog.Logger) (ok bool) {
	if v.Due() && v.Reload() != nil {
		log.Error("reload failed; keeping the last good state", "error", v.Err)
	}
	return v.Err == nil
}

// serve runs the webhook until ctx ends.
func (o *options) serve(ctx context.Context, log *slog.Logger) error {
	current := &watch.Value[settings]{Read: func(files *watch.Files) (*settings, error) {
		files.Add(o.config)
		return loadSettings(o.image, o.config)
	}}
	certificate := &watch.Value[tls.Certificate]{Read: func(files *watch.Files) (*tls.Certificate, error) {
		files.Add(o.cert, o.key)
		pair, err := tls.LoadX509KeyPair(o.cert, o.key)
		if err != nil {
			return nil, fmt.Errorf("--listen-cert-path and --listen-key-path: %w", err)
		}
		return &pair, nil
	}}
	if err := cmp.Or(current.Reload(), certificate.Reload()); err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	reloadOK := prometheus.NewGauge(prometheus.GaugeOpts{Name: "kegress_last_reload_successful", Help: "Whether the files on disk are the ones in force."})
	reloadOK.Set(1)
	registry.MustRegister(reloadOK)
	routes := http.NewServeMux()
	routes.Handle("POST /inject", newWebhook(current.Load, log, registry))
	secure := &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate.Load(), nil }}

	stop, err := process.ServeHTTP("--listen", o.listen, routes, patience, secure, log)
	if err != nil {
		return err
	}
	defer stop()
	state := process.Admin{Ready: func() bool { return ctx.Err() == nil }, Metrics: registry}
	if stop, err = state.Serve("--metrics-address", o.metrics, log); err != nil {
		return err
	}
	defer stop()
	log.Info("serving", "address", o.listen, "image", current.Load().All.Image, "version", version.String())
	for ticks := time.Tick(watch.Interval); ; {
		select {
		case <-ticks:
			if a, b := follow(current, log), follow(certificate, log); a && b {
				reloadOK.Set(1)
			} else {
				reloadOK.Set(0)
			}
		case <-ctx.Done():
			time.Sleep(shutdownDelay)
			return nil
		}
	}
}
