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

	"github.com/kegress/kegress/proxy"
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
	Probe    func(ctx context.Context, url string) proxy.ProbeResult
	Log      *slog.Logger
}

// Start registers the metrics and probes until stop is called.
func (m *Monitor) Start(registerer prometheus.Registerer) (stop func()) {
	exported := &results{byName: map[string]result{}}
	registerer.MustRegister(exported)
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	for _, target := range m.Targets {
		wg.Go(func() { m.watch(ctx, target, exported) })
	}
	return func() {
		cancel()
		wg.Wait()
	}
}

// watch starts at a random point of the interval and varies it by a tenth, so
// that a fleet that is restarted at once does not probe at once.
func (m *Monitor) watch(ctx context.Context, target Target, exported *results) {
	var latest result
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
		changed := first || !sameOutcome(latest.failure, report.Failure)
		latest.failure, latest.took = report.Failure, time.Since(start)
		if report.Certificate != nil {
			latest.expiry = report.Certificate.Expiry
		}
		exported.set(target.Name, latest)
		if changed {
			m.log(target.Name, report)
		}
	}
}

// sameOutcome ignores the error's text, which may differ with each probe.
func sameOutcome(a, b *proxy.Error) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Hop == b.Hop && a.Cause == b.Cause
}

func (m *Monitor) log(name string, report proxy.ProbeResult) {
	failure := report.Failure
	if failure == nil {
		m.Log.Info("monitor", "target", name, "result", "ok")
		return
	}
	m.Log.Warn("monitor", "target", name, "result", string(failure.Cause), "hop", string(failure.Hop),
		"error", failure.Error(), "check", report.Advice)
}
