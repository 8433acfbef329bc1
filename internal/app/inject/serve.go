package inject

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/kegress/kegress/internal/app/kube"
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
func (o *options) serve(ctx context.Context, controller Controller, log *slog.Logger) error {
	process.WarnOfFIPS(process.KernelFIPS, log)
	current := &watch.Value[Settings]{Read: func(files *watch.Files) (*Settings, error) {
		files.Add(o.config)
		return loadSettings(o.image, o.config, func(err error) { log.Warn(err.Error()) })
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
	// With a certificate that the API server refuses, pods would keep HyperShift's sidecars in silence.
	valid := func() bool {
		leaf, now := certificate.Load().Leaf, time.Now()
		return !now.Before(leaf.NotBefore) && now.Before(leaf.NotAfter)
	}
	registry.MustRegister(reloadOK, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "kegress_inject_certificate_valid", Help: "Whether the webhook's certificate is within its dates.",
	}, func() float64 { return map[bool]float64{true: 1}[valid()] }), prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "kegress_certificate_expiry_timestamp_seconds", Help: "When a certificate expires.", ConstLabels: prometheus.Labels{"certificate": "webhook"},
	}, func() float64 { return float64(certificate.Load().Leaf.NotAfter.Unix()) }))
	api := &kube.Client{Kubeconfig: os.Getenv("KUBECONFIG"), OwnCluster: true}
	if err := api.Check(); err != nil {
		return fmt.Errorf("the webhook reads namespaces, so it needs a service account or KUBECONFIG: %w", err)
	}
	routes := http.NewServeMux()
	routes.Handle("POST /inject", newWebhook(current.Load, api.Read, log, registry))
	secure := &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate.Load(), nil }}

	stop, err := process.ServeHTTP("--listen", o.listen, routes, patience, secure, log)
	if err != nil {
		return err
	}
	defer stop()
	state := process.Admin{Ready: func() bool { return ctx.Err() == nil && valid() }, Metrics: registry}
	if stop, err = state.Serve("--metrics-address", o.metrics, log); err != nil {
		return err
	}
	defer stop()
	log.Info("serving", "address", o.listen, "image", current.Load().All.Image, "version", version.String())
	if o.controller {
		var running sync.WaitGroup
		defer running.Wait()
		running.Go(func() { controller(ctx, log, registry) })
	}
	complain := rate.Sometimes{Interval: time.Minute}
	for ticks := time.Tick(watch.Interval); ; {
		if !valid() {
			complain.Do(func() {
				log.Error("the certificate has expired or is not valid yet, so the webhook is unready", "file", o.cert)
			})
		}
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
