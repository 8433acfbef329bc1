package tunnel

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"time"

	"golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/tunnel/httpproxy"
)

// HTTPProxy dials through an HTTP proxy with CONNECT.
type HTTPProxy struct {
	URL ProxyURL
	// Forward reaches the proxy. Nil is a net.Dialer. Its errors are returned as they are.
	Forward proxy.ContextDialer
	// TLS is for an https:// proxy. Nil trusts the system's roots.
	TLS *tls.Config
	// Header is sent with each CONNECT. Its User-Agent is "kegress" if unset.
	Header http.Header
}

// DialContext asks the proxy to connect to address, which the proxy resolves.
func (p *HTTPProxy) DialContext(ctx context.Context, network, address string) (_ net.Conn, err error) {
	if address, err = checkAddress(network, address); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, httpproxy.Timeout)
	defer cancel()
	dialling := dial.Repeatable(ctx) // all that is sent unanswered is the CONNECT
	if p.URL.Authorization() != "" && !p.URL.TLS {
		dialling = dial.Secret(dialling)
	}
	conn, err := p.DialProxy(dialling)
	if err != nil {
		return nil, err
	}
	defer func(start time.Time) { trace.Note(ctx, trace.Proxy, "CONNECT "+address, start, err) }(time.Now())
	reply, err := httpproxy.Connect(ctx, conn, address, p.Header, p.URL.Authorization())
	if err == nil && reply.OK() {
		return reply.Stream(conn), nil
	}
	// The body is not awaited: Squid keeps the connection open after a refusal.
	if _ = conn.Close(); err != nil {
		return nil, err
	}
	return nil, NewStatusError(reply.Status, func(name string) []string { return slices.Collect(reply.Head.Values(name)) })
}

// DialProxy returns a connection to the proxy itself, for plain HTTP requests.
func (p *HTTPProxy) DialProxy(ctx context.Context) (net.Conn, error) {
	forward := p.Forward
	if forward == nil {
		forward = new(net.Dialer)
	}
	if p.URL.TLS {
		ctx = dial.Decrypted(ctx)
	}
	conn, err := forward.DialContext(ctx, "tcp", p.URL.Address)
	if err != nil || !p.URL.TLS {
		return conn, err
	}
	return httpproxy.Secure(ctx, conn, p.URL.Address, p.TLS)
}
