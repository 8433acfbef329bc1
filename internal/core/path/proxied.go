package path

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/tunnel"
)

// Proxied goes through an HTTP proxy.
type Proxied struct {
	// Below reaches the proxy, at Target.
	Below  Path
	Target target.Target
	Hop    fault.Hop
	URL    tunnel.ProxyURL
	TLS    *tls.Config
	// Via names this kegress. A pod-wide HTTPS_PROXY makes the sidecar its own
	// upstream; to catch that at the first return, even by way of other proxies,
	// all that is sent to a proxy carries the client's Via fields and this one.
	Via string
}

// Dial implements Path.
func (p *Proxied) Dial(ctx context.Context, request Request) (Conn, error) {
	var below Conn
	proxy := tunnel.HTTPProxy{URL: p.URL, TLS: p.TLS, Header: http.Header{"Via": append(slices.Clip(request.Via), p.Via)}}
	if request.UserAgent != "" {
		proxy.Header.Set("User-Agent", request.UserAgent)
	}
	proxy.Forward = DialFunc(func(ctx context.Context, _ string) (_ net.Conn, err error) {
		below, err = p.Below.Dial(ctx, Request{Target: p.Target})
		return below.Conn, err
	})
	var conn net.Conn
	var err error
	if request.ToProxy {
		conn, err = proxy.DialProxy(ctx)
	} else {
		conn, err = proxy.DialContext(ctx, "tcp", request.Target.String())
	}
	if err != nil {
		return Conn{}, fault.Blame(err, p.Hop, fault.Unreachable)
	}
	// A proxy takes a FIN for the end of both directions.
	return Conn{conn, below.Info}.amend(func(info *Info) { info.HalfClose = false }), nil
}

// Address adds to a plain request's fields what this proxy needs.
func (p *Proxied) Address(header http.Header) {
	header["Via"] = append(slices.Clip(header["Via"]), p.Via)
	if auth := p.URL.Authorization(); auth != "" {
		header.Set("Proxy-Authorization", auth)
	}
}

// Refusal returns the failure behind a plain reply that is the proxy's own, and
// not the client's to see. Any other status may be the origin's.
func (p *Proxied) Refusal(resp *http.Response) *fault.Error {
	if resp.StatusCode == http.StatusProxyAuthRequired || resp.Status == fault.ErrLoop.StatusText() {
		return fault.BlameProxy(tunnel.NewStatusError(resp.StatusCode, resp.Header.Values), p.Hop)
	}
	return nil
}
