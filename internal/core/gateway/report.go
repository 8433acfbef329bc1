package gateway

import (
	"log/slog"
	"time"

	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/core/record"
)

// Reporter is the Observer that logs and counts.
type Reporter struct {
	// Address is the gateways' as it was given.
	Address string
	Log     *slog.Logger
	Metrics *record.Metrics
}

// Changed implements Observer.
func (r Reporter) Changed(gateway string, err error) {
	if r.Metrics.UsingGateway(err == nil); err != nil {
		r.Log.Warn("the gateway cannot be used; new streams use plain Konnectivity", "gateway", r.Address, "error", err)
	} else {
		r.Log.Info("new streams use the gateway", "gateway", gateway)
	}
}

// Recovered implements Observer.
func (r Reporter) Recovered(gateway string, pause mux.Pause) {
	message := "the session with the gateway was held up"
	if pause.Resumed {
		message = "the session with the gateway was resumed"
		r.Metrics.GatewayResumptions.WithLabelValues().Inc()
	}
	r.Metrics.GatewayPaused.WithLabelValues().Add(pause.Length.Seconds())
	r.Log.Info(message, "gateway", gateway, "pause_ms", float64(pause.Length/time.Microsecond)/1000, "cause", pause.Cause)
}

// Lost implements Observer.
func (r Reporter) Lost(gateway string, err error) {
	r.Metrics.GatewayLosses.WithLabelValues().Inc()
	r.Log.Warn("the session with the gateway was lost, and its streams were reset", "gateway", gateway, "error", err)
}
