package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/app/gateway/attach"
	"github.com/kegress/kegress/internal/app/kube"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/noproxy"
	"github.com/kegress/kegress/tunnel"
)

// startAttached has s serve by links to the Konnectivity servers. A standby follows its Deployment until ctx ends.
func startAttached(ctx context.Context, o *config.Gateway, s *Server, identity func() *tls.Config, registry prometheus.Registerer) (*attach.Listener, error) {
	find, err := findServers(o, s.Log)
	if err != nil {
		return nil, err
	}
	var api *kube.Client
	if o.StandByFor != "" {
		api, err = ownCluster(o)
	}
	if err != nil {
		return nil, fmt.Errorf("--stand-by-for: %w", err)
	}
	dial := func(ctx context.Context) (net.Conn, error) {
		way, err := find(ctx)
		if err != nil {
			return nil, err
		}
		return way.dial(ctx, identity())
	}
	s.Place = placeOf(s.Name, o.AdminAddress)
	l := attach.Listen(attach.Config{Dial: dial, Foreign: s.Foreign, Log: s.Log, Place: s.Place, Offering: o.StandByFor == ""})
	s.Start(l)
	if api != nil {
		go standBy(ctx, api, o.StandByFor, s)
	}
	exportServers(l, registry)
	return l, nil
}

func exportServers(l *attach.Listener, registry prometheus.Registerer) {
	gauge := func(name, help string, value func() float64) {
		registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value))
	}
	gauge("kegress_gateway_attached_servers", "Konnectivity servers that the gateway is attached to.", func() float64 {
		attached, _ := l.Servers()
		return float64(attached)
	})
	gauge("kegress_gateway_servers", "Konnectivity servers that there are, as they say.", func() float64 {
		_, all := l.Servers()
		return float64(all)
	})
}

// placeOf tells apart the gateways of one host by their admin ports. One that has no fixed port cannot be known again.
func placeOf(host, adminAddress string) mux.Place {
	_, port, _ := net.SplitHostPort(adminAddress)
	if port == "" || port == "0" {
		return mux.PlaceOf(rand.Text())
	}
	return mux.PlaceOf(host + " " + adminAddress)
}

// wayOut leads to the servers.
type wayOut struct {
	proxy.ContextDialer
	to target.Target
	// protocols are for ALPN, ahead of h2.
	protocols []string
}

func (w wayOut) dial(ctx context.Context, identity *tls.Config) (net.Conn, error) {
	conn, err := w.DialContext(ctx, "tcp", w.to.String())
	if err == nil {
		secure := identity.Clone()
		secure.ServerName = w.to.Host
		secure.NextProtos = slices.Concat(w.protocols, secure.NextProtos)
		conn, err = mux.Secure(ctx, conn, tls.Client, secure)
	}
	if err == nil {
		return conn, nil
	}
	err = fmt.Errorf("%s: %w", w.to, err)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return nil, attach.Refusal(fmt.Errorf("the server's certificate is not trusted by --ca-cert: %w", err))
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return nil, attach.Refusal(fmt.Errorf("the server refuses the certificate in --agent-cert, or the TLS settings: %w", err))
	}
	if status, ok := errors.AsType[*tunnel.StatusError](err); ok && status.Code < http.StatusInternalServerError {
		return nil, attach.Refusal(err)
	}
	return nil, err
}

// newWayOut goes through the cluster's proxy, as the agents do. Targets never do: their sidecar has decided that.
func newWayOut(agents kube.Agents) (way wayOut, err error) {
	way.to, err = target.New(agents.Host, agents.Port)
	if err != nil {
		return wayOut{}, err
	}
	if agents.Protocol != "" {
		way.protocols = []string{agents.Protocol}
	}
	direct := path.DialFunc(func(ctx context.Context, address string) (net.Conn, error) {
		host, port, _ := net.SplitHostPort(address)
		dialer := net.Dialer{Control: sock.PrepareDial}
		return dialer.DialContext(ctx, "tcp", net.JoinHostPort(cmp.Or(agents.Aliases[host], host), port))
	})
	way.ContextDialer = direct
	bypass, _ := noproxy.Parse(agents.NoProxy)
	if _, listed := bypass.Match(way.to.Host, agents.Port); listed || agents.Proxy == "" {
		return way, nil
	}
	u, err := tunnel.ParseProxyURL(agents.Proxy)
	if err != nil {
		return wayOut{}, fmt.Errorf("HTTPS_PROXY: %w", err)
	}
	way.ContextDialer = &tunnel.HTTPProxy{URL: u, Forward: direct}
	return way, nil
}

func findServers(o *config.Gateway, log *slog.Logger) (func(context.Context) (wayOut, error), error) {
	if o.DaemonSet == "" {
		way, err := newWayOut(kube.Agents{
			Host: o.ServerHost, Port: o.ServerPort,
			Proxy:   cmp.Or(os.Getenv("HTTPS_PROXY"), os.Getenv("https_proxy")),
			NoProxy: cmp.Or(os.Getenv("NO_PROXY"), os.Getenv("no_proxy")),
		})
		return func(context.Context) (wayOut, error) { return way, nil }, err
	}
	api, err := ownCluster(o)
	if err != nil {
		return nil, fmt.Errorf("--agent-daemonset: %w", err)
	}
	f := &follower{daemonSet: o.DaemonSet, log: log, api: api}
	return f.find, nil
}

func ownCluster(o *config.Gateway) (*kube.Client, error) {
	api := &kube.Client{Kubeconfig: os.Getenv("KUBECONFIG"), OwnCluster: true, Profile: o.Profile()}
	return api, api.Check()
}
