package plainhttp

import (
	"io"
	"log"
	"net/http"
	"net/url"

	"github.com/elazarl/goproxy"

	"github.com/kegress/kegress/internal/base/sock"
)

// replier is a goproxy that is handed each reply, and so dials nothing and has no failure of its own to answer.
var replier = func() *goproxy.ProxyHttpServer {
	// Not NewProxyHttpServer, which reads HTTPS_PROXY. Its warnings repeat what the record says.
	p := &goproxy.ProxyHttpServer{KeepHeader: true, Logger: log.New(io.Discard, "", 0)}
	p.OnRequest().DoFunc(func(r *http.Request, _ *goproxy.ProxyCtx) (*http.Request, *http.Response) { return r, r.Response })
	return p
}()

// anyURL is absolute, or goproxy would take the request for its own.
var anyURL = &url.URL{Scheme: "http", Host: "target"}

// passReply gives resp's fields to head and its body to w, and tells received of each
// piece. It returns the error that cut the body short, which goproxy does not.
func passReply(resp *http.Response, head func(http.Header), w io.Writer, received func(int)) error {
	passed, body := *resp, &replyBody{body: resp.Body, received: received}
	if resp.Body != http.NoBody {
		passed.Body = body
	}
	replier.ServeHTTP(replyWriter{w, http.Header{}, head}, &http.Request{URL: anyURL, Response: &passed})
	return body.err
}

type replyWriter struct {
	io.Writer
	header http.Header
	head   func(http.Header)
}

func (w replyWriter) Header() http.Header { return w.header }
func (w replyWriter) Room() int           { return sock.Room(w.Writer) }
func (w replyWriter) WriteHeader(int)     { w.head(w.header) }

type replyBody struct {
	body     io.Reader
	received func(int)
	err      error
}

func (b *replyBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	b.received(n)
	b.err = sock.IgnoreEOF(err)
	return n, err
}

// WriteTo spares each reply the buffer of io.Copy.
func (b *replyBody) WriteTo(w io.Writer) (int64, error) { return sock.Copy(w, struct{ io.Reader }{b}) }

// Close does not read what is left, as net/http's would.
func (*replyBody) Close() error { return nil }
