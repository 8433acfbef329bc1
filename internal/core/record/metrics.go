package record

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/route"
)

// Metrics holds the collectors. Every label's values are constants, never a client's text.
type Metrics struct {
	Connections, Failures, Bytes, Cache, GatewayMisses, reloads, races *prometheus.CounterVec
	DialSeconds                                                        *prometheus.HistogramVec
	GatewayResumptions, GatewayPaused, GatewayLosses, GatewayDetours   *prometheus.CounterVec
	// TunnelUp, AgentUp and GatewayUp have no labels; as vectors they are absent until the first dial.
	TunnelUp, AgentUp, GatewayUp, Expiry *prometheus.GaugeVec
	Open, Spares                         prometheus.Gauge
	Fallbacks                            prometheus.Counter
}

// newMetrics registers the metrics, or finds them registered. A nil registerer is none.
func newMetrics(registerer prometheus.Registerer) (*Metrics, error) {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	r := &registration{registerer: registerer}
	m := &Metrics{
		Connections:   register(r, counter("kegress_connections_total", "Streams and plain HTTP requests that have ended.", "route", "class", "result")),
		Failures:      register(r, counter("kegress_failures_total", "Streams and plain HTTP requests that have failed, by where and why.", "route", "hop", "cause")),
		Bytes:         register(r, counter("kegress_bytes_total", "Payload bytes, sent to targets or received from them.", "route", "direction")),
		Cache:         register(r, counter("kegress_dns_cache_lookups_total", "Lookups of data-plane names.", "result")),
		reloads:       register(r, counter("kegress_reloads_total", "Reloads of certificates, credentials and routing.", "result")),
		races:         register(r, counter("kegress_raced_dials_total", "Dials through the tunnel that were overdue and raced by others, by which was answered.", "winner")),
		Fallbacks:     register(r, counter("kegress_fallbacks_total", "Dials that were meant for the tunnel and left from this network.")).WithLabelValues(),
		Open:          register(r, gauge("kegress_open_connections", "Streams and plain HTTP requests in progress.")).WithLabelValues(),
		Spares:        register(r, gauge("kegress_spare_connections", "Connections to the Konnectivity server handshaken ahead of need.")).WithLabelValues(),
		TunnelUp:      register(r, gauge("kegress_tunnel_up", "Whether the last dial through the tunnel reached an agent or a gateway.")),
		AgentUp:       register(r, gauge("kegress_agent_up", "Whether an agent answered when last asked. Only a sidecar with an attached gateway asks.")),
		GatewayUp:     register(r, gauge("kegress_gateway_up", "Whether new streams through the tunnel use the gateway.")),
		GatewayMisses: register(r, counter("kegress_gateway_misses_total", "Dials that were meant for the gateway and used plain Konnectivity.")),
		Expiry:        register(r, gauge("kegress_certificate_expiry_timestamp_seconds", "When the tunnel's certificates expire.", "certificate")),
		DialSeconds: register(r, prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "kegress_dial_seconds", Help: "Time taken by each stage of a dial, and in total.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 3, 10),
		}, []string{"route", "stage"})),
	}
	m.GatewayResumptions = register(r, counter("kegress_gateway_resumptions_total", "Times that a session with a gateway moved to a new Konnectivity stream."))
	m.GatewayPaused = register(r, counter("kegress_gateway_paused_seconds_total", "Time in which a session with a gateway got nothing through, and which it outlived."))
	m.GatewayLosses = register(r, counter("kegress_gateway_lost_sessions_total", "Sessions with a gateway that ended and cut their streams."))
	m.GatewayDetours = register(r, counter("kegress_gateway_detours_total", "Dials that reached by another way what a gateway cannot."))
	// From zero, so that an alert sees the first failure as an increase.
	m.reloads.WithLabelValues("ok")
	m.reloads.WithLabelValues("error")
	m.races.WithLabelValues("other")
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

// StartAtZero exports the series for a 407 before there is one, so that an alert
// sees the first as an increase. It is for a process that has one Dialer.
func (m *Metrics) StartAtZero() {
	for _, way := range []route.Route{route.TunnelProxy, route.ManagementProxy, route.DirectProxy} {
		for _, class := range []route.Class{route.HTTP, route.HTTPS} {
			m.Connections.WithLabelValues(string(way), string(class), string(fault.ProxyAuth))
		}
	}
}

// Reloaded counts a reload that ended with err.
func (m *Metrics) Reloaded(err error) {
	result := "ok"
	if err != nil {
		result = "error"
	}
	m.reloads.WithLabelValues(result).Inc()
}

// ReachedAgent notes whether a dial through the tunnel did.
func (m *Metrics) ReachedAgent(reached bool) { m.TunnelUp.WithLabelValues().Set(oneIf(reached)) }

// StartGatewayAtZero exports the counters that only a Dialer with a gateway has.
func (m *Metrics) StartGatewayAtZero() {
	for _, c := range []*prometheus.CounterVec{m.GatewayMisses, m.GatewayResumptions, m.GatewayPaused, m.GatewayLosses, m.GatewayDetours} {
		c.WithLabelValues()
	}
}

// ProbedAgent notes whether one has answered.
func (m *Metrics) ProbedAgent(answered bool) { m.AgentUp.WithLabelValues().Set(oneIf(answered)) }

// UsingGateway notes whether new streams do.
func (m *Metrics) UsingGateway(using bool) { m.GatewayUp.WithLabelValues().Set(oneIf(using)) }

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
