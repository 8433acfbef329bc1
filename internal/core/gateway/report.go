package gateway

import (
	"cmp"
	"time"

	"golang.org/x/time/rate"

	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/record"
)

// reporter is the Observer that logs and counts.
type reporter struct {
	address string // as it was given
	*record.Recorder
	detours rate.Sometimes
}

func (r *reporter) Changed(gateway string, err error) {
	r.Metrics.UsingGateway(err == nil)
	if err != nil {
		r.Log.Warn("the gateway cannot be used; new streams use plain Konnectivity", "gateway", r.address, "error", err)
	} else {
		r.Log.Info("new streams use the gateway", "gateway", gateway)
	}
}

func (r *reporter) Recovered(gateway string, pause mux.Pause) {
	message := "the session with the gateway was held up"
	if pause.Resumed {
		message = "the session with the gateway was resumed"
		r.Metrics.GatewayResumptions.WithLabelValues().Inc()
	}
	r.Metrics.GatewayPaused.WithLabelValues().Add(pause.Length.Seconds())
	r.Log.Info(message, "gateway", gateway, "pause_ms", float64(pause.Length/time.Microsecond)/1000, "cause", pause.Cause)
}

func (r *reporter) Lost(gateway string, err error) {
	r.Metrics.GatewayLosses.WithLabelValues().Inc()
	r.Log.Warn("the session with the gateway was lost, and its streams were reset", "gateway", gateway, "error", err)
}

func (r *reporter) Answered() { r.Metrics.ReachedAgent(true) }

func (r *reporter) Missed() { r.Metrics.GatewayMisses.WithLabelValues().Inc() }

func (r *reporter) Detoured(name string, failure *fault.Error) {
	r.Metrics.GatewayDetours.WithLabelValues().Inc()
	r.detours.Do(func() {
		r.Log.Warn("the gateway cannot reach a target; its streams go another way",
			"target", cmp.Or(name, failure.Address), "address", failure.Address, "gateway", failure.Gateway,
			"result", string(failure.Cause), "hop", string(failure.Hop), "error", failure.Error())
	})
}
