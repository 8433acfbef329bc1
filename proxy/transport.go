package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/tunnel"
)

// RoundTrip sends an http:// or https:// request by its route, over kept
// connections. It adds no Accept-Encoding and unpacks nothing. The request is
// logged when the response's body is closed. A failure is an [*Error].
func (d *Dialer) RoundTrip(req *http.Request) (*http.Response, error) {
	rec := d.newRecord(frontLibrary, "")
	resp, failure := d.roundTrip(req, nil, rec)
	if failure != nil {
		return nil, rec.fail(failure)
	}
	resp.Request = req
	if resp.StatusCode == http.StatusSwitchingProtocols {
		rec.end(nil) // the body is now the caller's connection
	} else {
		resp.Body = &responseBody{ReadCloser: resp.Body, rec: rec, endOnClose: true}
	}
	return resp, nil
}

// transportKey keeps apart connections that took different ways to one address.
type transportKey struct {
	route    Route
	upstream *upstream
	plain    bool // requests go to upstream in absolute form
}

// errand tells a Transport's dial what the request behind it was decided to do.
type errand struct {
	decision Decision
	request  context.Context
	steps    *trace.Trace
}

type errandKey struct{}

// keptConn remembers its address for the later requests that it carries.
type keptConn struct {
	net.Conn
	address string
}

func (d *Dialer) transport(p *policy, decision Decision) *http.Transport {
	key := transportKey{decision.Route, decision.upstream, decision.forwardsPlain()}
	p.mu.Lock()
	defer p.mu.Unlock()
	if t := p.transports[key]; t != nil {
		return t
	}
	t := &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			e, _ := ctx.Value(errandKey{}).(*errand)
			// Not from ctx: its httptrace hooks would fire for a Service lookup's own request.
			ctx, cancel := context.WithTimeout(trace.With(context.Background(), e.steps), d.dialTimeout)
			defer cancel()
			// The Transport would let the dial outlive a client that has left.
			defer context.AfterFunc(e.request, cancel)()
			got, failure := d.dial(withVia(ctx, viaOf(e.request)), p, e.decision, key.plain)
			if failure != nil {
				return nil, failure
			}
			return keptConn{got.conn, got.address}, nil
		},
		TLSClientConfig:        p.originTLS,
		TLSHandshakeTimeout:    d.dialTimeout,
		DisableCompression:     true,
		MaxIdleConns:           256,
		MaxIdleConnsPerHost:    64,
		IdleConnTimeout:        d.idleTimeout,
		ExpectContinueTimeout:  time.Second,
		ResponseHeaderTimeout:  5 * time.Minute,
		MaxResponseHeaderBytes: 256 << 10,
	}
	if key.plain {
		// Always "http": the dial has done TLS with an https:// proxy already.
		t.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: key.upstream.url.Address})
	}
	p.transports[key] = t
	return t
}

func (p *policy) closeIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, t := range p.transports {
		t.CloseIdleConnections()
	}
}

// roundTrip sends req. If rawPath is set, it is the path as the client spelled it.
func (d *Dialer) roundTrip(req *http.Request, rawPath *string, rec *record) (resp *http.Response, failure *Error) {
	x := &outbound{req: req, rawPath: rawPath, rec: rec}
	defer x.closeUnsentBody()
	t, class, err := targetOf(req.URL)
	if req.URL.Scheme != "http" && req.URL.Scheme != "https" {
		err = errors.New("the URL's scheme must be http or https")
	}
	if err != nil {
		return nil, &Error{HopClient, BadRequest, err}
	}
	p, failure := d.current()
	if failure != nil {
		return nil, failure
	}
	ctx, steps := trace.Ensure(req.Context())
	x.steps = steps
	failure = d.follow(ctx, p, p.decide(t, class), rec, func(decision Decision) (failure *Error) {
		resp, failure = x.send(ctx, d, p, decision)
		return failure
	})
	if failure != nil && !x.connected.Load() {
		rec.dialled("", steps, failure)
	}
	if failure == nil {
		rec.mu.Lock()
		rec.status = resp.StatusCode
		rec.mu.Unlock()
	}
	return resp, failure
}

// outbound is a request on its way, which a fallback may send a second time.
type outbound struct {
	req         *http.Request
	rawPath     *string
	rec         *record
	steps       *trace.Trace
	connected   atomic.Bool // from then on the body is the Transport's
	bodyFailure atomic.Pointer[Error]
}

func (x *outbound) hasBody() bool { return x.req.Body != nil && x.req.Body != http.NoBody }

func (x *outbound) closeUnsentBody() {
	if x.hasBody() && !x.connected.Load() {
		_ = x.req.Body.Close()
	}
}

func (x *outbound) Read(p []byte) (int, error) {
	n, err := x.req.Body.Read(p)
	x.rec.Sent(p[:n])
	if err != nil && !errors.Is(err, io.EOF) {
		x.bodyFailure.Store(&Error{HopClient, Canceled, fmt.Errorf("reading the request's body: %w", err)})
	}
	return n, err
}

// Close keeps the body for a fallback if the Transport never got a connection.
func (x *outbound) Close() error {
	if x.connected.Load() {
		return x.req.Body.Close()
	}
	return nil
}

func (x *outbound) gotConn(info httptrace.GotConnInfo) {
	conn := info.Conn
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	kept, _ := conn.(keptConn)
	x.connected.Store(true)
	x.rec.dialled(kept.address, x.steps, nil)
}

func (x *outbound) send(ctx context.Context, d *Dialer, p *policy, decision Decision) (*http.Response, *Error) {
	if x.hasBody() && x.connected.Load() {
		return nil, &Error{HopKonnectivity, Broken, errors.New("the request's body was partly sent")}
	}
	ctx = context.WithValue(ctx, errandKey{}, &errand{decision, ctx, x.steps})
	out := x.req.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: x.gotConn}))
	out.Host, out.URL = cmp.Or(out.Host, out.URL.Host), x.url(decision)
	if x.hasBody() {
		out.Body = x
	}
	hop := HopTarget
	if decision.forwardsPlain() {
		hop = decision.upstream.hop
		if out.Header = out.Header.Clone(); out.Header == nil {
			out.Header = http.Header{}
		}
		out.Header.Add("Via", "1.1 "+d.via)
		if auth := decision.upstream.url.Authorization(); auth != "" {
			out.Header.Set("Proxy-Authorization", auth)
		}
	}
	resp, err := d.transport(p, decision).RoundTrip(out)
	if err != nil {
		return nil, cmp.Or(x.bodyFailure.Load(), blameExchange(err, hop))
	}
	// Any other status may be the origin's, and is the client's to see.
	if hop != HopTarget && (resp.StatusCode == http.StatusProxyAuthRequired || resp.Status == ownLoopStatus) {
		_ = resp.Body.Close()
		return nil, blameProxy(&tunnel.StatusError{Code: resp.StatusCode}, hop)
	}
	return resp, nil
}

// url addresses the decided target, whatever the Host field says, and keeps
// the path's spelling, which net/url would escape anew.
func (x *outbound) url(decision Decision) *url.URL {
	u := *x.req.URL
	u.Host, u.User = decision.target().String(), nil
	path := u.EscapedPath()
	if x.rawPath != nil {
		path = *x.rawPath
	}
	switch {
	case decision.forwardsPlain():
		u.Opaque = "//" + strings.TrimSuffix(u.Host, ":80") + cmp.Or(path, "/")
	case x.rawPath != nil && !strings.HasPrefix(path, "//"):
		u.Opaque = path
	}
	return &u
}

// blameExchange names a Transport's failure. Its text for a malformed reply
// quotes that reply, which may repeat the request's credentials.
func blameExchange(err error, hop Hop) *Error {
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	if _, notTLS := errors.AsType[tls.RecordHeaderError](err); unverified || notTLS {
		return &Error{HopTarget, TLSFailure, err}
	}
	failure := blame(err, hop, BadReply)
	if text, _, quotes := strings.Cut(err.Error(), `"`); quotes && failure.Cause == BadReply {
		return &Error{failure.Hop, BadReply, errors.New(strings.TrimRight(text, ": "))}
	}
	return failure
}

// responseBody counts a reply and remembers whether it was cut.
type responseBody struct {
	io.ReadCloser
	rec        *record
	endOnClose bool
	failure    atomic.Pointer[Error]
}

func (b *responseBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.rec.Received(n)
	if err != nil && !errors.Is(err, io.EOF) {
		b.failure.CompareAndSwap(nil, blame(err, HopTarget, Broken))
	}
	return n, err
}

func (b *responseBody) Close() error {
	if b.endOnClose {
		defer b.rec.end(b.failure.Load())
	}
	return b.ReadCloser.Close()
}
