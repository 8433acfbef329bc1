package gateway

import (
	"time"

	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/core/record"
)

// reporter is the Observer that logs and counts.
type reporter struct {
	address string // as it was given
	*record.Recorder
}

func (r reporter) Changed(gateway string, err error) {
	r.Metrics.UsingGateway(err == nil)
	if err != nil {
		r.Log.Warn("the gateway cannot be used; new streams use plain Konnectivity", "gateway", r.address, "error", err)
	} else {
		r.Log.Info("new streams use the gateway", "gateway", gateway)
	}
}

func (r reporter) Recovered(gateway string, pause mux.Pause) {
	message := "the session with the gateway was held up"
	if pause.Resumed {
		message = "the session with the gateway was resumed"
		r.Metrics.GatewayResumptions.WithLabelValues().Inc()
	}
	r.Metrics.GatewayPaused.WithLabelValues().Add(pause.Length.Seconds())
	r.Log.Info(message, "gateway", gateway, "pause_ms", float64(pause.Length/time.Microsecond)/1000, "cause", pause.Cause)
}

func (r reporter) Lost(gateway string, err error) {
	r.Metrics.GatewayLosses.WithLabelValues().Inc()
	r.Log.Warn("the session with the gateway was lost, and its streams were reset", "gateway", gateway, "error", err)
}
