package path

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"

	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/tunnel"
)

// Proxy is an HTTP proxy at the end of a path.
type Proxy struct {
	Target target.Target
	Hop    fault.Hop
	URL    tunnel.ProxyURL
	TLS    *tls.Config
	// Unusable, if set, is why its settings allow no dial.
	Unusable error
	// Via names this kegress. A pod-wide HTTPS_PROXY makes the sidecar its own
	// upstream; to catch that at the first return, even by way of other proxies,
	// all that is sent to a proxy carries the client's Via fields and this one.
	Via string
}

// reach connects to hop, which listens at to.
type reach func(ctx context.Context, to target.Target, hop fault.Hop) (Conn, error)

// dial has reach connect to the proxy, and then asks that for the request's target.
func (p *Proxy) dial(ctx context.Context, request Request, reach reach) (Conn, error) {
	if p.Unusable != nil {
		return Conn{}, fault.New(p.Hop, fault.BadConfig, p.Unusable)
	}
	conn, below, err := p.ask(ctx, request, reach)
	failure := fault.Blame(err, p.Hop, fault.Unreachable)
	if _, chosen := chosenCarrier(ctx); failure == nil || failure.Cause != fault.ProxyForbidden || chosen {
		return conn, err
	}
	// The proxy's rules may admit the agents' addresses and not a gateway's.
	stream, byGateway := sock.Unwrap(below).(GatewayStream)
	if !byGateway {
		return conn, err
	}
	agents, detoured := stream.Bypass()
	conn, _, again := p.ask(OnlyBy(ctx, agents), request, reach)
	if again != nil {
		return Conn{}, err
	}
	detoured(failure)
	return conn, nil
}

// ask also returns the connection to the proxy, if there was one.
func (p *Proxy) ask(ctx context.Context, request Request, reach reach) (Conn, net.Conn, error) {
	proxy := tunnel.HTTPProxy{URL: p.URL, TLS: p.TLS, Header: http.Header{"Via": append(slices.Clip(request.Via), p.Via)}}
	if request.UserAgent != "" {
		proxy.Header.Set("User-Agent", request.UserAgent)
	}
	var below Conn
	proxy.Forward = DialFunc(func(ctx context.Context, _ string) (_ net.Conn, err error) {
		below, err = reach(ctx, p.Target, p.Hop)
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
		return Conn{}, below.Conn, err
	}
	describeBelow := below.Info
	return Conn{conn, func() Info {
		info := describeBelow()
		info.HalfClose = false // a proxy takes a FIN for the end of both directions
		return info
	}}, below.Conn, nil
}

// Address adds to a plain request's fields what this proxy needs.
func (p *Proxy) Address(header http.Header) {
	header["Via"] = append(slices.Clip(header["Via"]), p.Via)
	if auth := p.URL.Authorization(); auth != "" {
		header.Set("Proxy-Authorization", auth)
	}
}

// Refusal returns the failure behind a plain reply that is the proxy's own, and
// not the client's to see. Any other status may be the origin's.
func (p *Proxy) Refusal(resp *http.Response) *fault.Error {
	if resp.StatusCode == http.StatusProxyAuthRequired || resp.Status == fault.ErrLoop.StatusText() {
		return fault.BlameProxy(tunnel.NewStatusError(resp.StatusCode, resp.Header.Values), p.Hop)
	}
	return nil
}
