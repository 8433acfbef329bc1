// Package monitor runs "explain --probe" on some URLs again and again, so that
// a broken login shows before a user meets it.
package monitor

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/internal/app/explain"
)

// Target is one URL.
type Target struct {
	URL string
	// Name stands for it in metrics and the log. It has no credentials and no query.
	Name string
}

// Monitor probes its targets, each on its own schedule.
type Monitor struct {
	Targets  []Target
	Interval time.Duration
	Probe    func(ctx context.Context, url string) explain.Report
	Log      *slog.Logger

	up, failing, duration, expiry *prometheus.GaugeVec
}

// Start registers the metrics and probes until stop is called.
func (m *Monitor) Start(registerer prometheus.Registerer) (stop func()) {
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		g := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, append(labels, "target"))
		registerer.MustRegister(g)
		return g
	}
	m.up = gauge("kegress_monitor_up", "Whether the last probe of a target got through.")
	m.failing = gauge("kegress_monitor_failing", "Where and why the last probe failed. It is absent while the target is up.", "hop", "cause")
	m.duration = gauge("kegress_monitor_duration_seconds", "How long the last probe took.")
	m.expiry = gauge("kegress_monitor_certificate_expiry_timestamp_seconds", "When the certificate that the target last presented expires.")
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	for _, target := range m.Targets {
		wg.Go(func() { m.watch(ctx, target) })
	}
	return func() {
		cancel()
		wg.Wait()
	}
}

// watch starts at a random point of the interval and varies it by a tenth, so
// that a fleet that is restarted at once does not probe at once.
func (m *Monitor) watch(ctx context.Context, target Target) {
	var last *explain.Failure
	for wait, first := rand.N(m.Interval), true; ; wait, first = m.Interval*9/10+rand.N(m.Interval/5), false {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		start := time.Now()
		report := m.Probe(ctx, target.URL)
		if ctx.Err() != nil {
			return
		}
		m.duration.WithLabelValues(target.Name).Set(time.Since(start).Seconds())
		if !report.CertificateExpiry.IsZero() {
			m.expiry.WithLabelValues(target.Name).Set(float64(report.CertificateExpiry.Unix()))
		}
		if now := report.Failure; first || (now == nil) != (last == nil) || now != nil && (now.Hop != last.Hop || now.Cause != last.Cause) {
			m.changed(target.Name, now)
			last = now
		}
	}
}

func (m *Monitor) changed(name string, failure *explain.Failure) {
	m.failing.DeletePartialMatch(prometheus.Labels{"target": name})
	if failure == nil {
		m.up.WithLabelValues(name).Set(1)
		m.Log.Info("monitor", "target", name, "result", "ok")
		return
	}
	m.failing.WithLabelValues(string(failure.Hop), string(failure.Cause), name).Set(1)
	m.up.WithLabelValues(name).Set(0)
	m.Log.Warn("monitor", "target", name, "result", string(failure.Cause), "hop", string(failure.Hop), "error", failure.Error, "check", failure.Check)
}
