package process

import (
	"crypto/fips140"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/pprof"
	"net/netip"
	"runtime"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kegress/kegress/internal/base/version"
	"github.com/kegress/kegress/proxy"
)

// Admin is what the admin and metrics addresses show.
type Admin struct {
	// Ready says nothing of agents: a cluster without workers must keep its OAuth endpoint.
	Ready func() bool
	// Without Config, neither it nor Connections is served.
	Config      func() map[string]string
	Connections func() []proxy.Connection
	Metrics     *prometheus.Registry
	Pprof       bool
	// Clients may see more than probes and metrics, as loopback may.
	Clients []netip.Prefix
}

// Serve serves at address, unless that is empty.
func (s Admin) Serve(flag, address string, log *slog.Logger) (stop func(), err error) {
	if address == "" {
		return func() {}, nil
	}
	// A second address finds them registered.
	_ = s.Metrics.Register(collectors.NewGoCollector())
	_ = s.Metrics.Register(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	_ = s.Metrics.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "kegress_build_info", Help: "Always 1. Its labels tell the build.",
		ConstLabels: prometheus.Labels{"version": version.String(), "goversion": runtime.Version(), "fips140": strconv.FormatBool(fips140.Enabled())},
	}, func() float64 { return 1 }))
	return ServeHTTP(flag, address, s.handler(), time.Minute, nil, log)
}

func (s Admin) handler() http.Handler {
	mux := http.NewServeMux()
	private := func(pattern string, handler http.HandlerFunc) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if client, _ := netip.ParseAddrPort(r.RemoteAddr); Admits(s.Clients, client.Addr()) {
				handler(w, r)
			} else {
				http.Error(w, "this is only for loopback, and a sidecar's --allow-clients", http.StatusForbidden)
			}
		})
	}
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !s.Ready() {
			http.Error(w, "not ready", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	// A gzip writer alone would add a megabyte to the process.
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.Metrics, promhttp.HandlerOpts{DisableCompression: true}))
	if s.Config != nil {
		private("GET /config", asJSON(s.Config))
		private("GET /connections", asJSON(s.Connections))
	}
	if s.Pprof {
		// Not /debug/pprof/cmdline: the command line may hold a proxy's password.
		private("GET /debug/pprof/", pprof.Index)
		private("GET /debug/pprof/profile", pprof.Profile)
		private("GET /debug/pprof/trace", pprof.Trace)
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
