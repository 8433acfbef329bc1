package library

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

	"github.com/kegress/kegress/internal/base/httphead"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/policy"
	"github.com/kegress/kegress/internal/core/record"
	"github.com/kegress/kegress/internal/core/route"
)

// RoundTrip implements http.RoundTripper. Its record ends when the response's body is closed.
func (f *Front) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, steps := trace.Ensure(req.Context())
	x := &roundTrip{rec: f.Recorder.Begin(record.Library, record.Client{}), steps: steps}
	out := req.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: x.gotConn}))
	if failure := x.prepare(f.Policy, out); failure != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, f.Export(x.rec.End(failure))
	}
	resp, failure := x.send(out)
	if failure != nil {
		return nil, f.Export(x.rec.End(failure))
	}
	resp.Request = req
	if x.rec.Answered(resp.StatusCode); resp.StatusCode == http.StatusSwitchingProtocols {
		_ = x.rec.End(nil) // the body is now the caller's connection
	} else {
		resp.Body = &responseBody{resp.Body, x}
	}
	return resp, nil
}

type roundTrip struct {
	rec   *record.Record
	steps *trace.Trace
	plan  policy.Plan
	conn  atomic.Pointer[path.Pooled]
	// failure is of the request's body or the reply's.
	failure atomic.Pointer[fault.Error]
}

// prepare makes the plan, and fits out to it without changing what it shares with the caller's request.
func (x *roundTrip) prepare(source policy.Source, out *http.Request) *fault.Error {
	to, class, err := route.TargetOf(out.URL)
	if out.URL.Scheme != "http" && out.URL.Scheme != "https" {
		err = errors.New("the URL's scheme must be http or https")
	}
	if err != nil {
		return fault.New(fault.Client, fault.BadRequest, err)
	}
	p, failure := source()
	if failure != nil {
		return failure
	}
	if x.plan, failure = p.Plan(out.Context(), to, class, x.rec); failure != nil {
		return failure
	}
	if out.Header = out.Header.Clone(); out.Header == nil {
		out.Header = http.Header{}
	}
	// Spelled so, these do not make net/http send a POST again, which RFC 9110 leaves to the caller.
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		if values, ok := out.Header[name]; ok {
			out.Header[strings.ToLower(name)] = values
			delete(out.Header, name)
		}
	}
	x.address(out, to)
	if out.Body != nil && out.Body != http.NoBody {
		out.Body = &requestBody{out.Body, x}
	}
	return nil
}

// address points out at the decided target, whatever its Host says.
func (x *roundTrip) address(out *http.Request, to target.Target) {
	u := *out.URL
	out.Host = cmp.Or(out.Host, u.Host)
	u.Host, u.User = to.String(), nil
	if proxy := x.plan.Proxy(); proxy != nil {
		proxy.Address(out.Header)
		out.Host = strings.TrimSuffix(u.Host, ":80") // net/http builds the URL from it
		if u.Opaque != "" {
			u.Opaque = "//" + out.Host + opaquePath(u.Opaque)
		} else if u.Path != "" && u.Path != "*" && !strings.HasPrefix(u.EscapedPath(), "/") {
			u.Path, u.RawPath = "/"+u.Path, "/"+u.EscapedPath() // or it would lengthen the host
		}
	}
	out.URL = &u
}

// opaquePath returns the path of "/path" or "//host/path".
func opaquePath(opaque string) string {
	if rest, hasHost := strings.CutPrefix(opaque, "//"); hasHost {
		_, opaque, _ = strings.Cut(rest, "/")
		return "/" + opaque
	}
	return "/" + strings.TrimPrefix(opaque, "/")
}

func (x *roundTrip) gotConn(info httptrace.GotConnInfo) {
	conn := info.Conn
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	if pooled, ok := conn.(*path.Pooled); ok {
		x.conn.Store(pooled)
		x.rec.Dialled(pooled.Dialled, x.steps)
	}
}

func (x *roundTrip) send(out *http.Request) (*http.Response, *fault.Error) {
	resp, err := x.plan.Pool().RoundTrip(out)
	if err != nil {
		if x.conn.Load() == nil {
			x.rec.Dialled(path.Conn{}, x.steps)
		}
		return nil, cmp.Or(x.failure.Load(), blameTransport(err, x.plan.Peer()))
	}
	x.dropFallback()
	var failure *fault.Error
	if resp.StatusCode < http.StatusContinue {
		failure = fault.Newf(x.plan.Peer(), fault.BadReply, "its status is below 100")
	} else if fields(resp) > httphead.MaxFields {
		failure = fault.New(x.plan.Peer(), fault.BadReply, httphead.ErrTooManyFields)
	} else if proxy := x.plan.Proxy(); proxy != nil {
		failure = proxy.Refusal(resp)
	}
	if failure != nil {
		_ = resp.Body.Close()
		return nil, failure
	}
	return resp, nil
}

func fields(resp *http.Response) int {
	n := len(resp.Trailer)
	for _, values := range resp.Header {
		n += len(values)
	}
	return n
}

// dropFallback keeps no connection that was made in the tunnel's place, so that the next request tries the tunnel.
func (x *roundTrip) dropFallback() {
	if conn := x.conn.Load(); conn != nil && conn.Dialled.Info().Fallback {
		x.plan.Pool().CloseIdleConnections()
	}
}

// blameTransport names a Transport's failure. Its text for a malformed reply
// quotes that reply, which may repeat the request's credentials.
func blameTransport(err error, hop fault.Hop) *fault.Error {
	if failure, ok := errors.AsType[*fault.Error](err); ok {
		return failure
	}
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	if _, notTLS := errors.AsType[tls.RecordHeaderError](err); unverified || notTLS {
		return fault.New(fault.Target, fault.TLSFailure, err)
	}
	failure := fault.Blame(err, hop, fault.BadReply)
	if text, _, quotes := strings.Cut(err.Error(), `"`); quotes && failure.Cause == fault.BadReply {
		return fault.New(failure.Hop, fault.BadReply, errors.New(strings.TrimRight(text, ": ")))
	}
	return failure
}

type requestBody struct {
	io.ReadCloser
	x *roundTrip
}

func (b *requestBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.x.rec.Sent(p[:n]); sock.IgnoreEOF(err) != nil {
		b.x.failure.CompareAndSwap(nil, fault.Newf(fault.Client, fault.Canceled, "reading the request's body: %w", err))
	}
	return n, err
}

type responseBody struct {
	io.ReadCloser
	x *roundTrip
}

func (b *responseBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.x.rec.Received(n); sock.IgnoreEOF(err) != nil {
		err = fault.WithoutQuote(err)
		b.x.failure.CompareAndSwap(nil, fault.Blame(err, fault.Target, fault.Broken))
	}
	return n, err
}

func (b *responseBody) Close() error {
	defer b.x.dropFallback()
	_ = b.x.rec.End(b.x.failure.Load())
	return b.ReadCloser.Close()
}
