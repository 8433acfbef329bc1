package controller

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kegress/kegress/internal/app/rollout"
)

const eventTimeout = 10 * time.Second

// report logs a notice, and makes it an Event on the namespace. client-go's recorder would drop all but the first 25 of a rollout.
func (l *leader) report(ctx context.Context, namespace string, notice rollout.Notice) {
	level, kind := slog.LevelInfo, core.EventTypeNormal
	if notice.Warning {
		level, kind = slog.LevelWarn, core.EventTypeWarning
	}
	l.log.Log(ctx, level, notice.Text, "namespace", namespace, "reason", notice.Reason)
	now := meta.Now()
	event := &core.Event{
		ObjectMeta:     meta.ObjectMeta{GenerateName: "kegress-"},
		InvolvedObject: core.ObjectReference{APIVersion: "v1", Kind: "Namespace", Name: namespace, Namespace: namespace},
		Source:         core.EventSource{Component: rollout.WebhookName},
		Type:           kind,
		Reason:         notice.Reason,
		Message:        notice.Text,
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}
	ctx, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	if _, err := l.clients.CoreV1().Events(namespace).Create(ctx, event, meta.CreateOptions{}); err != nil {
		l.log.Warn("an Event could not be created", "namespace", namespace, "error", err)
	}
}

// reportState tells why a control plane has come to a stop, and whether that has halted the fleet.
func (l *leader) reportState(ctx context.Context, namespace string, result rollout.Result) {
	switch result.State {
	case rollout.Failed, rollout.Blocked:
		l.report(ctx, namespace, rollout.Notice{Reason: string(result.State), Text: result.Why, Warning: true})
	case rollout.Waiting, rollout.Held:
		l.report(ctx, namespace, rollout.Notice{Reason: string(result.State), Text: result.Why})
	}
	counts, halted := l.waves.Count()
	halted = halted && counts[rollout.Failed] > 0
	l.mu.Lock()
	defer l.mu.Unlock()
	if halted && !l.halted {
		l.log.Error("no further wave begins, since more control planes have failed than max-failures", "failed", counts[rollout.Failed])
	}
	l.halted = halted
}

var (
	planesDesc = prometheus.NewDesc("kegress_control_planes", "Control planes that the controller follows, by state.", []string{"state"}, nil)
	haltedDesc = prometheus.NewDesc("kegress_rollout_halted", "Whether too many failures, or unreadable settings, stop the waves.", nil, nil)

	// shown groups the states.
	shown = map[string][]rollout.State{
		"current":  {rollout.Current},
		"waiting":  {rollout.Due, rollout.Waiting, ""},
		"renewing": {rollout.Renewing, rollout.Soaking},
		"held":     {rollout.Held},
		"blocked":  {rollout.Blocked},
		"failed":   {rollout.Failed},
	}
)

// metrics is a collector, so that only the leader has series.
type metrics struct {
	waves atomic.Pointer[rollout.Waves]
}

func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	out <- planesDesc
	out <- haltedDesc
}

func (m *metrics) Collect(out chan<- prometheus.Metric) {
	waves := m.waves.Load()
	if waves == nil {
		return
	}
	counts, halted := waves.Count()
	for label, states := range shown {
		sum := 0
		for _, state := range states {
			sum += counts[state]
		}
		out <- prometheus.MustNewConstMetric(planesDesc, prometheus.GaugeValue, float64(sum), label)
	}
	out <- prometheus.MustNewConstMetric(haltedDesc, prometheus.GaugeValue, map[bool]float64{true: 1}[halted])
}
