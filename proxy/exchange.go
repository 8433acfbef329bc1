package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/elazarl/goproxy"
	"golang.org/x/net/http/httpguts"

	"github.com/kegress/kegress/internal/core/relay"
)

// exchange is one plain HTTP request. It stands on both sides of goproxy, as
// its RoundTripper and its ResponseWriter, to mend what goproxy would do:
// answer 500 to any failure, pass hop-by-hop fields, hold back a reply of known
// length, and end a cut reply as if it were whole.
type exchange struct {
	http.ResponseWriter
	session *session
	rec     *record
	rawPath string
	upload  *requestBody // nil if the request has none

	// With failure or upgraded set, goproxy's own answer is dropped.
	failure  *Error
	upgraded *http.Response
	body     *responseBody
	writeErr error

	// mu keeps an interim reply and the head's flush from racing the handler.
	mu    sync.Mutex
	final bool
	// headFlush sends the head alone if the body keeps it waiting. It is nil once called off.
	headFlush *time.Timer
}

// requestBody hides Close, which would wait for the rest of a client's upload.
type requestBody struct {
	body io.ReadCloser
	done atomic.Bool
}

func (b *requestBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if errors.Is(err, io.EOF) {
		b.done.Store(true)
	}
	return n, err
}

func (b *requestBody) Close() error { return nil }

// accept checks r and points it at its target.
func (x *exchange) accept(r *http.Request) *Error {
	x.rawPath, _, _ = strings.Cut(r.RequestURI, "?")
	if r.URL.IsAbs() {
		_, rest, _ := strings.Cut(x.rawPath, "://")
		x.rawPath = ""
		if slash := strings.IndexByte(rest, '/'); slash >= 0 {
			x.rawPath = rest[slash:]
		}
	}
	switch pinned := x.session.pinned; {
	case r.Method == http.MethodConnect:
		return &Error{HopClient, BadRequest, errors.New("a stream to an HTTP port cannot carry a CONNECT")}
	case pinned != nil:
		r.URL.Scheme, r.URL.Host = "http", pinned.String()
		if x.rawPath == "*" {
			x.rawPath = ""
		}
	case !r.URL.IsAbs():
		return &Error{HopClient, BadRequest, errors.New("this is a proxy: the request needs an absolute URL")}
	}
	return x.session.server.Dialer.checkLoop(r.Header.Values("Via"))
}

// context ends when the client has left. net/http ends its own at a FIN,
// which may be a half-close by a client that still wants its reply.
func (x *exchange) context(r *http.Request) (context.Context, func()) {
	ctx, cancel := context.WithCancel(withVia(x.session.server.dials, r.Header.Values("Via")))
	stop := context.AfterFunc(r.Context(), func() {
		defer cancel()
		if x.session.front != frontLibrary { // a pipe has no half-close
			x.session.client.AwaitLeaving(ctx.Done(), x.rec.received.Load)
		}
	})
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got1xxResponse: x.interim}), func() {
		stop()
		cancel()
	}
}

// interim passes on a 1xx. net/http sends 100 itself, when the body is first read.
func (x *exchange) interim(code int, header textproto.MIMEHeader) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.final && code != http.StatusContinue {
		own := x.Header()
		for name, values := range header {
			own[name] = values
		}
		dropHopByHop(own)
		x.ResponseWriter.WriteHeader(code)
		clear(own)
	}
	return nil
}

// RoundTrip implements goproxy.RoundTripper.
func (x *exchange) RoundTrip(r *http.Request, _ *goproxy.ProxyCtx) (*http.Response, error) {
	upgrade := r.Header.Values("Upgrade") // goproxy has left it only if Connection names it
	trailers := httpguts.HeaderValuesContainsToken(r.Header["Te"], "trailers")
	dropHopByHop(r.Header)
	if len(upgrade) > 0 {
		r.Header["Connection"], r.Header["Upgrade"] = []string{"Upgrade"}, upgrade
	}
	if trailers {
		r.Header.Set("Te", "trailers")
	}
	if _, ok := r.Header["User-Agent"]; !ok {
		r.Header.Set("User-Agent", "") // or net/http adds its own
	}
	r.Close = false
	if r.Body != http.NoBody {
		x.upload = &requestBody{body: r.Body}
		r.Body = x.upload
	}

	resp, failure := x.session.server.Dialer.roundTrip(r, &x.rawPath, x.rec)
	x.mu.Lock()
	x.final = true
	x.mu.Unlock()
	if failure == nil && resp.StatusCode == http.StatusSwitchingProtocols {
		if _, ok := resp.Body.(io.ReadWriteCloser); ok && len(upgrade) > 0 {
			x.upgraded = resp
			return nil, http.ErrHijacked
		}
		_ = resp.Body.Close()
		failure = &Error{HopTarget, BadReply, errors.New("it switched protocols unasked")}
	}
	if x.failure = failure; failure != nil {
		return nil, failure
	}
	dropHopByHop(resp.Header)
	if _, ok := resp.Header["Content-Type"]; !ok {
		resp.Header["Content-Type"] = nil // or net/http guesses one
	}
	if x.upload != nil && !x.upload.done.Load() {
		resp.Header.Set("Connection", "close") // what is left of it must not pass for a request
	}
	if resp.Body != http.NoBody {
		x.body = &responseBody{ReadCloser: resp.Body, rec: x.rec}
		resp.Body = x.body
	}
	return resp, nil
}

// dropHopByHop removes the fields that are for one connection (RFC 9110, 7.6.1).
func dropHopByHop(h http.Header) {
	for _, field := range h["Connection"] {
		for name := range strings.SplitSeq(field, ",") {
			h.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range [...]string{"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authenticate", "Proxy-Authentication-Info", "Proxy-Authorization", "Te", "Upgrade"} {
		delete(h, name)
	}
}

func (x *exchange) muted() bool { return x.failure != nil || x.upgraded != nil }

func (x *exchange) WriteHeader(code int) {
	if !x.muted() {
		x.ResponseWriter.WriteHeader(code)
	}
	// goproxy flushes the head of a reply without a length itself.
	if x.body != nil && x.Header().Get("Content-Length") != "" {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.headFlush = time.AfterFunc(10*time.Millisecond, func() {
			x.mu.Lock()
			defer x.mu.Unlock()
			if x.headFlush != nil {
				_ = http.NewResponseController(x.ResponseWriter).Flush() // the next write reports a failure
			}
		})
	}
}

func (x *exchange) cancelHeadFlush() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.headFlush != nil {
		x.headFlush.Stop()
		x.headFlush = nil
	}
}

func (x *exchange) Write(p []byte) (int, error) {
	if x.muted() {
		return len(p), nil
	}
	x.cancelHeadFlush()
	n, err := x.ResponseWriter.Write(p)
	if err == nil {
		err = x.FlushError()
	}
	x.writeErr = err
	return n, err
}

func (x *exchange) FlushError() error {
	x.cancelHeadFlush()
	return http.NewResponseController(x.ResponseWriter).Flush()
}

// conclude does what is left once goproxy has returned.
func (x *exchange) conclude(r *http.Request) {
	c := x.session
	x.cancelHeadFlush()
	if x.upload != nil && !x.upload.done.Load() {
		// Stop the Transport reading from a connection that is about to change hands.
		_ = c.client.SetReadDeadline(time.Now())
		_ = x.upload.body.Close()
	}
	switch {
	case x.failure != nil:
		// net/http cannot write a reason phrase of ours.
		c.takeBack(x.ResponseWriter)
		c.finish(x.rec, x.failure, httpRefusal(x.failure, r.Method))
	case x.upgraded != nil:
		c.takeBack(x.ResponseWriter)
		head := bytes.NewBufferString("HTTP/1.1 101 Switching Protocols\r\n")
		_ = x.upgraded.Header.Write(head)
		head.WriteString("\r\n")
		_, _ = c.client.Write(head.Bytes()) // the relay reports a failure
		far, _ := x.upgraded.Body.(io.ReadWriteCloser)
		c.relay(struct{ io.ReadWriteCloser }{far}, x.rec) // hides a CloseWrite that always fails
	default:
		cut := x.cut()
		x.rec.end(c.orShutdown(cut))
		c.record.Store(nil)
		if cut == nil {
			return
		}
		if !r.ProtoAtLeast(1, 1) {
			c.client.Reset() // its reply has no framing that could show the cut
		}
		_ = x.FlushError()
		panic(http.ErrAbortHandler)
	}
}

// cut says why the reply did not reach the client whole, if it did not.
func (x *exchange) cut() *Error {
	switch {
	case errors.Is(x.writeErr, relay.ErrStalled):
		return blame(x.writeErr, HopClient, Stalled)
	case x.writeErr != nil:
		return &Error{HopClient, Canceled, relay.ErrClientGone}
	case x.body != nil:
		return x.body.failure.Load()
	}
	return nil
}
