// Package admin serves the sidecar's probes, metrics and state.
package admin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kegress/kegress/proxy"
)

// State is what the endpoints show.
type State struct {
	// Ready says nothing of agents: a cluster without workers must keep its OAuth endpoint.
	Ready func() bool
	// Without Config, neither it nor Connections is served.
	Config      func() map[string]string
	Connections func() []proxy.Connection
	Metrics     prometheus.Gatherer
	Pprof       bool
}

// Handler serves s.
func (s State) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !s.Ready() {
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	// A gzip writer alone would add a megabyte to the process.
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.Metrics, promhttp.HandlerOpts{DisableCompression: true}))
	if s.Config != nil {
		mux.Handle("GET /config", asJSON(s.Config))
		mux.Handle("GET /connections", asJSON(s.Connections))
	}
	if s.Pprof {
		// Not /debug/pprof/cmdline: the command line may hold a proxy's password.
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	return mux
}

func asJSON[T any](value func() T) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(value()) // only the client's leaving can fail it
	}
}
