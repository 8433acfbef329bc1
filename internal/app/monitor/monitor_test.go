package monitor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/kegress/kegress/proxy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// series returns what a scrape would, without the common prefix, as "name[label values] value".
func series(t *testing.T, registry *prometheus.Registry) (all []string) {
	t.Helper()
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			var values []string
			for _, label := range metric.GetLabel() {
				values = append(values, label.GetValue())
			}
			all = append(all, fmt.Sprint(strings.TrimPrefix(family.GetName(), "kegress_monitor_"), values, metric.GetGauge().GetValue()))
		}
	}
	return all
}

func TestProbesAreSpreadOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, times := time.Now(), map[string]*[]time.Duration{}
		m := Monitor{Interval: time.Minute, Log: slog.New(slog.DiscardHandler), Probe: func(_ context.Context, url string) proxy.ProbeResult {
			*times[url] = append(*times[url], time.Since(start))
			return proxy.ProbeResult{}
		}}
		for i := range 200 {
			name := fmt.Sprint(i)
			m.Targets, times[name] = append(m.Targets, Target{name, name}), new([]time.Duration)
		}
		stop := m.Start(prometheus.NewRegistry())
		time.Sleep(10 * time.Minute)
		stop()
		var firsts, gaps []time.Duration
		for name, at := range times {
			if len(*at) < 9 {
				t.Fatalf("%s was probed at %v", name, *at)
			}
			firsts = append(firsts, (*at)[0])
			for i, next := range (*at)[1:] {
				gaps = append(gaps, next-(*at)[i])
			}
		}
		if low, high := slices.Min(firsts), slices.Max(firsts); low > 10*time.Second || high < 50*time.Second || high >= time.Minute {
			t.Errorf("the first probes came from %v to %v, want all over the first minute", low, high)
		}
		if low, high := slices.Min(gaps), slices.Max(gaps); low.Truncate(time.Second) != 54*time.Second || high.Truncate(time.Second) != 65*time.Second {
			t.Errorf("the gaps are from %v to %v, want from 54s to 66s", low, high)
		}
	})
}

func TestEachChangeIsExportedAndLoggedOnce(t *testing.T) {
	fails := func(hop proxy.Hop, cause proxy.Cause, text string) proxy.ProbeResult {
		return proxy.ProbeResult{Failure: &proxy.Error{Hop: hop, Cause: cause, Err: errors.New(text)}, Advice: "this"}
	}
	const took, expiry, ok = "duration_seconds[idp] 2", "certificate_expiry_timestamp_seconds[idp] 1000", "level=INFO msg=monitor target=idp result=ok\n"
	steps := []struct {
		report proxy.ProbeResult
		log    string
		series []string
	}{
		{proxy.ProbeResult{}, ok, []string{took, "up[idp] 1"}},
		{proxy.ProbeResult{Certificate: &proxy.Certificate{Expiry: time.Unix(1000, 0)}}, "", []string{expiry, took, "up[idp] 1"}},
		{fails(proxy.HopAgent, proxy.Timeout, "a"), "level=WARN msg=monitor target=idp result=timeout hop=agent error=\"agent: timeout: a\" check=this\n", []string{expiry, took, "failing[timeout agent idp] 1", "up[idp] 0"}},
		{fails(proxy.HopAgent, proxy.Timeout, "b"), "", []string{expiry, took, "failing[timeout agent idp] 1", "up[idp] 0"}},
		{fails(proxy.HopTarget, proxy.Timeout, "c"), "level=WARN msg=monitor target=idp result=timeout hop=target error=\"target: timeout: c\" check=this\n", []string{expiry, took, "failing[timeout target idp] 1", "up[idp] 0"}},
		{fails(proxy.HopTarget, proxy.Refused, "d"), "level=WARN msg=monitor target=idp result=refused hop=target error=\"target: refused: d\" check=this\n", []string{expiry, took, "failing[refused target idp] 1", "up[idp] 0"}},
		{proxy.ProbeResult{Certificate: &proxy.Certificate{Expiry: time.Unix(2000, 0)}}, ok, []string{"certificate_expiry_timestamp_seconds[idp] 2000", took, "up[idp] 1"}},
	}
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		asked, reports, registry := make(chan string), make(chan proxy.ProbeResult), prometheus.NewPedanticRegistry()
		m := Monitor{Targets: []Target{{"https://idp?secret", "idp"}}, Interval: time.Minute, Log: slog.New(slog.NewTextHandler(&log, nil))}
		m.Probe = func(_ context.Context, url string) proxy.ProbeResult {
			asked <- url
			return <-reports
		}
		defer m.Start(registry)()
		if got := series(t, registry); got != nil {
			t.Errorf("before the first probe there is %q", got)
		}
		for i, step := range steps {
			if url := <-asked; url != m.Targets[0].URL {
				t.Errorf("it probed %s", url)
			}
			time.Sleep(2 * time.Second)
			reports <- step.report
			synctest.Wait()
			if _, got, _ := strings.Cut(log.String(), " "); got != step.log { // without the time
				t.Errorf("probe %d logged %q, want %q", i, got, step.log)
			}
			log.Reset()
			if got := series(t, registry); !slices.Equal(got, step.series) {
				t.Errorf("probe %d exported %q, want %q", i, got, step.series)
			}
		}
	})
}

func TestAHungProbeDelaysNeitherOthersNorStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		registry, hung := prometheus.NewRegistry(), 0
		m := Monitor{Targets: []Target{{"hung", "hung"}, {"sound", "sound"}}, Interval: time.Minute, Log: slog.New(slog.NewTextHandler(&log, nil))}
		m.Probe = func(ctx context.Context, url string) proxy.ProbeResult {
			if url == "sound" {
				return proxy.ProbeResult{}
			}
			<-ctx.Done()
			hung++
			return proxy.ProbeResult{Failure: &proxy.Error{Hop: proxy.HopClient, Cause: proxy.Canceled}}
		}
		stop := m.Start(registry)
		time.Sleep(time.Hour)
		start := time.Now()
		if stop(); time.Since(start) > 0 || hung != 1 {
			t.Errorf("stop took %v and ended %d probes, want no time and one", time.Since(start), hung)
		}
		if got := series(t, registry); !slices.Equal(got, []string{"duration_seconds[sound] 0", "up[sound] 1"}) || strings.Contains(log.String(), "hung") {
			t.Errorf("it exported %q and logged:\n%s", got, &log)
		}
	})
}
