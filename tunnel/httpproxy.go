package tunnel

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/base/trace"
)

// proxyTimeout bounds a dial whose context does not.
const proxyTimeout = time.Minute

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
	ctx, cancel := context.WithTimeout(ctx, proxyTimeout)
	defer cancel()
	conn, err := p.DialProxy(ctx)
	if err != nil {
		return nil, err
	}
	defer func(start time.Time) { trace.Note(ctx, trace.Proxy, "CONNECT "+address, start, err) }(time.Now())
	var fields strings.Builder
	_ = p.Header.Write(&fields)
	if p.Header.Get("User-Agent") == "" {
		fields.WriteString("User-Agent: kegress\r\n") // some proxies refuse a request without one
	}
	if auth := p.URL.Authorization(); auth != "" {
		fields.WriteString("Proxy-Authorization: " + auth + "\r\n")
	}
	r, err := connect(ctx, conn, address, fields.String(), func(time.Duration) error { return nil })
	if err == nil && r.ok() {
		return r.stream(conn), nil
	}
	// The body is not awaited: Squid keeps the connection open after a refusal.
	_ = conn.Close()
	switch {
	case err == nil:
		return nil, NewStatusError(r.status, func(name string) []string { return slices.Collect(r.head.Values(name)) })
	case ctx.Err() != nil, errors.Is(err, ErrBadReply):
		return nil, err
	}
	return nil, fmt.Errorf("%w: the proxy closed the connection before it had answered: %w", ErrBadReply, err)
}

// DialProxy returns a connection to the proxy itself, for plain HTTP requests.
func (p *HTTPProxy) DialProxy(ctx context.Context) (net.Conn, error) {
	forward := p.Forward
	if forward == nil {
		forward = new(net.Dialer)
	}
	conn, err := forward.DialContext(ctx, "tcp", p.URL.Address)
	if err != nil || !p.URL.TLS {
		return conn, err
	}
	config := new(tls.Config)
	if p.TLS != nil {
		config = p.TLS.Clone()
	}
	config.ServerName, _, _ = net.SplitHostPort(p.URL.Address)
	config.NextProtos = []string{"http/1.1"}
	bounded, cancel := context.WithTimeout(ctx, proxyTimeout)
	defer cancel()
	start := time.Now()
	secured, err := handshake(bounded, conn, config)
	trace.Note(ctx, trace.Proxy, "TLS "+p.URL.Address, start, err)
	switch {
	case err == nil:
		return secured, nil
	case bounded.Err() != nil:
		return nil, err
	}
	return nil, fmt.Errorf("%w: %w", ErrTLS, err)
}
