package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/app/gateway/attach"
	"github.com/kegress/kegress/internal/app/kube"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/noproxy"
	"github.com/kegress/kegress/tunnel"
)

const (
	// The agents' DaemonSet is read again after followEvery, and sooner while it has never been.
	followEvery = 30 * time.Second
	readTimeout = 3 * time.Second
)

// attachTo starts to connect to the Konnectivity servers, for s.
func attachTo(o *config.Gateway, s *Server, identity func() *tls.Config, registry prometheus.Registerer) (*attach.Listener, error) {
	find, err := findServers(o, s.Log)
	if err != nil {
		return nil, err
	}
	l := attach.Listen(attach.Config{Foreign: s.Foreign, Log: s.Log, Dial: func(ctx context.Context) (net.Conn, error) {
		way, err := find(ctx)
		if err != nil {
			return nil, err
		}
		conn, err := way.DialContext(ctx, "tcp", way.to.String())
		if err == nil {
			secure := identity().Clone()
			secure.ServerName = way.to.Host
			conn, err = mux.Secure(ctx, conn, tls.Client, secure)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", way.to, err)
		}
		return conn, nil
	}})
	registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "kegress_gateway_attached_servers", Help: "Konnectivity servers that the gateway is attached to."},
		func() float64 { return float64(l.Servers()) }))
	return l, nil
}

// wayOut leads to the servers.
type wayOut struct {
	proxy.ContextDialer
	to target.Target
}

// newWayOut goes through the cluster's proxy, as the agents do. Targets never do: their sidecar has decided that.
func newWayOut(host string, port uint16, getenv func(string) string) (way wayOut, err error) {
	direct := &net.Dialer{Control: sock.PrepareDial}
	if way.to, err = target.New(host, port); err != nil {
		return wayOut{}, err
	}
	raw := cmp.Or(getenv("HTTPS_PROXY"), getenv("https_proxy"))
	bypass, _ := noproxy.Parse(cmp.Or(getenv("NO_PROXY"), getenv("no_proxy")))
	if _, listed := bypass.Match(way.to.Host, port); listed || raw == "" {
		return wayOut{direct, way.to}, nil
	}
	u, err := tunnel.ParseProxyURL(raw)
	if err != nil {
		return wayOut{}, fmt.Errorf("HTTPS_PROXY: %w", err)
	}
	return wayOut{&tunnel.HTTPProxy{URL: u, Forward: direct}, way.to}, nil
}

func findServers(o *config.Gateway, log *slog.Logger) (func(context.Context) (wayOut, error), error) {
	if o.DaemonSet == "" {
		way, err := newWayOut(o.ServerHost, o.ServerPort, os.Getenv)
		return func(context.Context) (wayOut, error) { return way, nil }, err
	}
	f := &follower{daemonSet: o.DaemonSet, log: log, api: kube.Client{Kubeconfig: os.Getenv("KUBECONFIG"), OwnCluster: true, Profile: o.Profile()}}
	if err := f.api.Check(); err != nil {
		return nil, fmt.Errorf("--agent-daemonset: %w", err)
	}
	return f.find, nil
}

// follower takes the agents' way. It keeps the last one while the API server is away.
type follower struct {
	daemonSet string
	log       *slog.Logger
	api       kube.Client

	mu   sync.Mutex
	way  wayOut
	err  error
	next time.Time
}

func (f *follower) find(ctx context.Context) (wayOut, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Now().After(f.next) {
		way, err := f.read(ctx)
		if err == nil && way.to != f.way.to {
			f.log.Info("the agents' servers are at "+way.to.String(), "daemonset", f.daemonSet)
		}
		switch f.next = time.Now().Add(followEvery); {
		case err == nil:
			f.way, f.err = way, nil
		case f.way.ContextDialer == nil:
			f.err, f.next = fmt.Errorf("the DaemonSet %s: %w", f.daemonSet, err), time.Now().Add(readTimeout)
		default:
			f.log.Warn("the agents' DaemonSet cannot be read; keeping the last good address", "daemonset", f.daemonSet, "error", err)
		}
	}
	return f.way, f.err
}

func (f *follower) read(ctx context.Context) (wayOut, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	namespace, name, _ := strings.Cut(f.daemonSet, "/")
	agents, err := f.api.Agents(ctx, namespace, name)
	if err != nil {
		return wayOut{}, err
	}
	return newWayOut(agents.Host, agents.Port, func(name string) string { return agents.Env[name] })
}
