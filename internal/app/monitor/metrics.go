package monitor

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/proxy"
)

var (
	upDesc       = describe("kegress_monitor_up", "Whether the last probe of a target got through, without a fallback.")
	failingDesc  = describe("kegress_monitor_failing", "Where and why the last probe failed. It is absent while the target is up.", "hop", "cause")
	durationDesc = describe("kegress_monitor_duration_seconds", "How long the last probe took.")
	expiryDesc   = describe("kegress_monitor_certificate_expiry_timestamp_seconds", "When the chain of certificates that the target last presented expires.")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"target"}, labels...), nil)
}

// result is what is known of a target.
type result struct {
	failure *proxy.Error // nil if it is up
	took    time.Duration
	expiry  time.Time // zero until it has presented a certificate
}

// results is a collector, so that a scrape never sees a target that is down without its hop.
type results struct {
	mu     sync.Mutex
	byName map[string]result
}

func (r *results) set(name string, latest result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byName[name] = latest
}

// Describe implements prometheus.Collector.
func (r *results) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{upDesc, failingDesc, durationDesc, expiryDesc} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (r *results) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, latest := range r.byName {
		if f := latest.failure; f == nil {
			gauge(upDesc, 1, name)
		} else {
			gauge(upDesc, 0, name)
			gauge(failingDesc, 1, name, string(f.Hop), string(f.Cause))
		}
		gauge(durationDesc, latest.took.Seconds(), name)
		if !latest.expiry.IsZero() {
			gauge(expiryDesc, float64(latest.expiry.Unix()), name)
		}
	}
}
