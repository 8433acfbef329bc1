package proxy

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/resolver"
)

// Every label takes its values from this package's constants, never from a client.
type metrics struct {
	connections, bytes, cache, reloads *prometheus.CounterVec
	dialSeconds                        *prometheus.HistogramVec
	// tunnelUp has no labels; as a vector it is absent until the first dial.
	tunnelUp, expiry *prometheus.GaugeVec
	open, spares     prometheus.Gauge
	fallbacks        prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) (*metrics, error) {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	r := &registration{registerer: registerer}
	m := &metrics{
		connections: register(r, counter("kegress_connections_total", "Streams and plain HTTP requests that have ended.", "route", "class", "result")),
		bytes:       register(r, counter("kegress_bytes_total", "Payload bytes, sent to targets or received from them.", "route", "direction")),
		cache:       register(r, counter("kegress_dns_cache_lookups_total", "Lookups of data-plane names.", "result")),
		reloads:     register(r, counter("kegress_reloads_total", "Reloads of certificates, credentials and routing.", "result")),
		fallbacks:   register(r, counter("kegress_fallbacks_total", "Dials that were meant for the tunnel and left from this network.")).WithLabelValues(),
		open:        register(r, gauge("kegress_open_connections", "Streams and plain HTTP requests in progress.")).WithLabelValues(),
		spares:      register(r, gauge("kegress_spare_connections", "Connections to the Konnectivity server handshaken ahead of need.")).WithLabelValues(),
		tunnelUp:    register(r, gauge("kegress_tunnel_up", "Whether the last dial through the tunnel reached an agent.")),
		expiry:      register(r, gauge("kegress_certificate_expiry_timestamp_seconds", "When the tunnel's certificates expire.", "certificate")),
		dialSeconds: register(r, prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "kegress_dial_seconds", Help: "Time taken by each stage of a dial, and in total.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 3, 10),
		}, []string{"route", "stage"})),
	}
	// From zero, so that an alert sees the first failure as an increase.
	m.reloads.WithLabelValues("ok")
	m.reloads.WithLabelValues("error")
	return m, r.err
}

type registration struct {
	registerer prometheus.Registerer
	err        error
}

// register returns the collector already there, if another Dialer came first.
func register[C prometheus.Collector](r *registration, c C) C {
	if r.registerer == nil {
		return c
	}
	err := r.registerer.Register(c)
	if already, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if existing, ok := already.ExistingCollector.(C); ok {
			return existing
		}
	}
	if err != nil {
		r.err = fmt.Errorf("registering metrics: %w", err)
	}
	return c
}

func (m *metrics) observeCache(result resolver.Result) { m.cache.WithLabelValues(string(result)).Inc() }

func (m *metrics) observeTunnel(failure *Error) {
	switch {
	case failure == nil || failure.Hop == HopTarget && failure.Cause != Timeout:
		m.tunnelUp.WithLabelValues().Set(1)
	case failure.Hop == HopKonnectivity || failure.Hop == HopAgent:
		m.tunnelUp.WithLabelValues().Set(0)
	}
}

func (m *metrics) observeReload(err error) {
	result := "ok"
	if err != nil {
		result = "error"
	}
	m.reloads.WithLabelValues(result).Inc()
}

func (m *metrics) observeIdentity(id *identity) {
	m.expiry.WithLabelValues("client").Set(float64(id.certExpiry.Unix()))
	m.expiry.WithLabelValues("ca").Set(float64(id.caExpiry.Unix()))
}
