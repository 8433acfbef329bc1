package gatewayd

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/core/fault"
)

var results = map[mux.Cause]string{
	mux.Unreachable: "unreachable", mux.Refused: "refused", mux.NoSuchHost: "no-such-host", mux.Timeout: "timeout", mux.Busy: "overloaded", mux.Draining: "draining",
}

// Metrics is the gateway's own.
type Metrics struct {
	sessions, streams               prometheus.Gauge
	dials                           *prometheus.CounterVec
	ok, sent, received, resumptions prometheus.Counter
	// Reloads counts those of the certificates, by result.
	Reloads *prometheus.CounterVec
}

// NewMetrics registers them.
func NewMetrics(registerer prometheus.Registerer, budget *mux.Budget) *Metrics {
	bytes := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "kegress_gateway_bytes_total", Help: "Payload bytes, sent to targets or received from them."}, []string{"direction"})
	m := &Metrics{
		sessions:    prometheus.NewGauge(prometheus.GaugeOpts{Name: "kegress_gateway_open_sessions", Help: "Sessions with sidecars."}),
		streams:     prometheus.NewGauge(prometheus.GaugeOpts{Name: "kegress_gateway_open_streams", Help: "Streams in progress."}),
		dials:       prometheus.NewCounterVec(prometheus.CounterOpts{Name: "kegress_gateway_dials_total", Help: "Streams that sidecars have asked for."}, []string{"result"}),
		resumptions: prometheus.NewCounter(prometheus.CounterOpts{Name: "kegress_gateway_resumed_sessions_total", Help: "Times that a sidecar moved its session to a new connection."}),
		Reloads:     prometheus.NewCounterVec(prometheus.CounterOpts{Name: "kegress_reloads_total", Help: "Reloads of certificates."}, []string{"result"}),
		sent:        bytes.WithLabelValues("sent"), received: bytes.WithLabelValues("received"),
	}
	m.ok = m.dials.WithLabelValues("ok")
	for _, result := range results {
		m.dials.WithLabelValues(result)
	}
	buffered := prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "kegress_gateway_buffered_bytes", Help: "Memory that holds data of streams."}, func() float64 { return float64(budget.Held()) })
	registerer.MustRegister(m.sessions, m.streams, m.dials, m.resumptions, m.Reloads, bytes, buffered)
	return m
}

func (m *Metrics) dialled(refusal *mux.Refusal) {
	if refusal == nil {
		m.ok.Inc()
	} else {
		m.dials.WithLabelValues(results[refusal.Cause]).Inc()
	}
}

// observer counts a stream. Its record is the sidecar's to write.
type observer struct {
	metrics *Metrics
	ended   func()
}

func (o observer) Sent(p []byte)      { o.metrics.sent.Add(float64(len(p))) }
func (o observer) Received(n int)     { o.metrics.received.Add(float64(n)) }
func (o observer) Ended(*fault.Error) { o.ended() }
