package gateway

import (
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/relay"
)

var results = map[mux.Cause]string{
	mux.Unreachable: "unreachable", mux.Refused: "refused", mux.NoSuchHost: "no-such-host", mux.Timeout: "timeout", mux.Busy: "overloaded", mux.Draining: "draining",
}

// canceled is the result of a dial that its sidecar has withdrawn.
const canceled = "canceled"

// Metrics is the gateway's own.
type Metrics struct {
	sessions, streams               prometheus.Gauge
	dials, reloads, failures        *prometheus.CounterVec
	ok, sent, received, resumptions prometheus.Counter
}

// NewMetrics registers them.
func NewMetrics(registerer prometheus.Registerer, budget *mux.Budget) *Metrics {
	bytes := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "kegress_gateway_bytes_total", Help: "Payload bytes, sent to targets or received from them."}, []string{"direction"})
	m := &Metrics{
		sessions:    prometheus.NewGauge(prometheus.GaugeOpts{Name: "kegress_gateway_open_sessions", Help: "Sessions with sidecars."}),
		streams:     prometheus.NewGauge(prometheus.GaugeOpts{Name: "kegress_gateway_open_streams", Help: "Streams in progress."}),
		dials:       prometheus.NewCounterVec(prometheus.CounterOpts{Name: "kegress_gateway_dials_total", Help: "Streams that sidecars have asked for."}, []string{"result"}),
		resumptions: prometheus.NewCounter(prometheus.CounterOpts{Name: "kegress_gateway_resumed_sessions_total", Help: "Times that a sidecar moved its session to a new connection."}),
		failures:    prometheus.NewCounterVec(prometheus.CounterOpts{Name: "kegress_gateway_failures_total", Help: "Open streams that have failed, by where and why."}, []string{"hop", "cause"}),
		reloads:     prometheus.NewCounterVec(prometheus.CounterOpts{Name: "kegress_reloads_total", Help: "Reloads of certificates."}, []string{"result"}),
		sent:        bytes.WithLabelValues("sent"), received: bytes.WithLabelValues("received"),
	}
	m.reloads.WithLabelValues("ok")
	m.reloads.WithLabelValues("error")
	m.dials.WithLabelValues(canceled)
	m.ok = m.dials.WithLabelValues("ok")
	for _, result := range results {
		m.dials.WithLabelValues(result)
	}
	buffered := prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "kegress_gateway_buffered_bytes", Help: "Memory that holds data of streams."}, func() float64 { return float64(budget.Held()) })
	registerer.MustRegister(m.sessions, m.streams, m.dials, m.resumptions, m.reloads, m.failures, bytes, buffered)
	return m
}

// observer counts a stream. Its record is the sidecar's to write, unless the gateway has cut it.
type observer struct {
	*Server
	client *relay.Client
}

func (o observer) Sent(p []byte)  { o.count(o.Metrics.sent, len(p)) }
func (o observer) Received(n int) { o.count(o.Metrics.received, n) }

func (o observer) count(bytes prometheus.Counter, n int) {
	bytes.Add(float64(n))
	if !o.moved.Load() {
		o.moved.Store(true)
	}
}

func (o observer) Ended(failure *fault.Error) {
	defer o.remove(o.client)
	if failure == nil {
		return
	}
	hop := failure.Hop
	if failure == errStopped {
		hop = fault.Gateway
		o.cuts.Do(func() {
			o.Log.Warn("the gateway has cut a stream", "cause", string(failure.Cause), "error", failure.Err)
		})
	}
	o.Metrics.failures.WithLabelValues(string(hop), string(failure.Cause)).Inc()
}

func (m *Metrics) reloaded(err error, log *slog.Logger) {
	if err != nil {
		m.reloads.WithLabelValues("error").Inc()
		log.Error("reload failed; keeping the last good certificates", "error", err)
	} else {
		m.reloads.WithLabelValues("ok").Inc()
		log.Info("reloaded")
	}
}
