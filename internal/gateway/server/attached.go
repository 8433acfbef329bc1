package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/gateway/attach"
	"github.com/kegress/kegress/internal/gateway/wire"
	"github.com/kegress/kegress/noproxy"
	"github.com/kegress/kegress/tunnel"
)

// attachTo starts to connect to the Konnectivity servers at address, for s.
func attachTo(address string, s *Server, identity func() *tls.Config, registry prometheus.Registerer) (*attach.Listener, error) {
	way, err := wayTo(address)
	if err != nil {
		return nil, err
	}
	l := attach.Listen(attach.Config{Address: address, Foreign: s.Foreign, Log: s.Log, Dial: func(ctx context.Context) (net.Conn, error) {
		conn, err := way.DialContext(ctx, "tcp", address)
		if err != nil {
			return nil, err
		}
		return wire.Secure(ctx, conn, tls.Client, identity())
	}})
	registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "kegress_gateway_attached_servers", Help: "Konnectivity servers that the gateway is attached to."},
		func() float64 { return float64(l.Servers()) }))
	return l, nil
}

// wayTo goes through the cluster's proxy, as the agents do. Targets never do: their sidecar has decided that.
func wayTo(address string) (proxy.ContextDialer, error) {
	direct := &net.Dialer{Control: sock.PrepareDial}
	to, _ := target.Parse(address)
	raw := cmp.Or(os.Getenv("HTTPS_PROXY"), os.Getenv("https_proxy"))
	bypass, _ := noproxy.Parse(cmp.Or(os.Getenv("NO_PROXY"), os.Getenv("no_proxy")))
	if _, listed := bypass.Match(to.Host, to.Port); listed || raw == "" {
		return direct, nil
	}
	u, err := tunnel.ParseProxyURL(raw)
	if err != nil {
		return nil, fmt.Errorf("HTTPS_PROXY: %w", err)
	}
	return &tunnel.HTTPProxy{URL: u, Forward: direct}, nil
}
