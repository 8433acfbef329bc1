package probe

import (
	"bufio"
	"context"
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

	"github.com/kegress/kegress/internal/base/httphead"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/tunnel"
)

const (
	// maxBody is as much of a body as is read.
	maxBody = 256 << 10
	// maxReply leaves room for heads and chunk sizes.
	maxReply = 4 * maxBody
)

// request is a GET of the URL without its credentials, on a connection of its own.
func (p *probe) request(ctx context.Context, scheme, defaultPort string) *http.Request {
	u := &url.URL{
		Scheme: scheme, Host: strings.TrimSuffix(p.decision.Target.String(), ":"+defaultPort),
		Path: p.url.Path, RawPath: p.url.RawPath, RawQuery: strings.ReplaceAll(p.url.RawQuery, " ", "%20"),
	}
	header := http.Header{"User-Agent": {"kegress"}, "Accept": {"application/json, */*"}}
	return (&http.Request{Method: http.MethodGet, URL: u, Host: u.Host, Header: header, Close: true}).WithContext(ctx)
}

// fetchPlain leaves the connection to the client, since a proxy takes plain HTTP request by request.
func (p *probe) fetchPlain(ctx context.Context) *finding {
	ctx, cancel := context.WithTimeout(ctx, 2*p.patience)
	defer cancel()
	// The decision may be provisional, but only a request to a proxy is given a Via.
	var proxied atomic.Bool
	var sent atomic.Pointer[time.Time]
	sent.Store(new(time.Now()))
	resp, err := p.client.RoundTrip(p.request(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn:          func(httptrace.GotConnInfo) { sent.Store(new(time.Now())) },
		WroteHeaderField: func(name string, _ []string) { proxied.CompareAndSwap(false, name == "Via") },
	}), "http", "80"))
	if proxied.Load() {
		p.proxy = p.proxyHop()
	}
	if err != nil {
		return &finding{err: blame(err, fault.BadReply)}
	}
	defer resp.Body.Close()
	return p.readReply(ctx, resp, *sent.Load())
}

// fetchOver fetches the URL over a connection that has done its TLS, if any.
func (p *probe) fetchOver(ctx context.Context, conn net.Conn) *finding {
	req, start := p.request(ctx, "https", "443"), time.Now()
	if p.url.Scheme == "http" {
		req = p.request(ctx, "http", "80")
	}
	resp, err := exchange(conn, req)
	if err != nil {
		step(ctx, HTTP, p.requestLine(), start, err)
		return &finding{err: blame(err, fault.BadReply)}
	}
	return p.readReply(ctx, resp, start) // to close the body would be to read it all
}

func exchange(conn net.Conn, req *http.Request) (*http.Response, error) {
	if err := req.Write(conn); err != nil {
		return nil, err
	}
	for far, left := (&sock.Prefixed{Conn: conn}), path.MaxReplyHead; ; {
		head, err := httphead.AwaitReply(far, left)
		if err != nil && !errors.Is(err, httphead.ErrNotHTTP) {
			return nil, err
		}
		status, err := head.Status()
		if err == nil && status < http.StatusOK {
			far.Discard(len(head))
			left -= len(head)
			continue
		}
		if err == nil {
			if resp, err := http.ReadResponse(bufio.NewReader(io.LimitReader(far, maxReply)), req); err == nil {
				return resp, nil
			}
		}
		return nil, errors.New("the reply is not HTTP") // net/http's error quotes it, and it may repeat the query
	}
}

func (p *probe) requestLine() string {
	shown := p.url.EscapedPath()
	if p.byFarEnd {
		shown = p.showPath(&p.url)
	}
	return "GET /" + strings.TrimPrefix(shown, "/")
}

func (p *probe) readReply(ctx context.Context, resp *http.Response, start time.Time) *finding {
	p.result.Status = resp.StatusCode
	subject := p.requestLine() + " answered " + statusOf(resp)
	if to := resp.Header.Get("Location"); to != "" && isRedirect(resp) {
		subject += ", to " + p.showURL(to)
	}
	var body []byte
	found := p.judgeStatus(resp)
	if found == nil && resp.StatusCode >= http.StatusOK {
		var err error
		if body, err = io.ReadAll(io.LimitReader(resp.Body, maxBody)); err != nil {
			found = &finding{err: blame(fmt.Errorf("reading the body: %w", fault.WithoutQuote(err)), fault.BadReply)}
		}
	}
	if found != nil {
		trace.Note(ctx, HTTP, subject, start, found.err)
		return found
	}
	step(ctx, HTTP, subject, start, nil)
	if p.needsDocument() {
		return p.judgeDocument(ctx, resp, body)
	}
	if p.purpose == "" {
		p.noteStatus(resp)
	} else if p.proxy != "" && isBlock(resp) && strings.HasPrefix(resp.Header.Get("Content-Type"), "text/html") {
		// Such an endpoint asks for credentials, or another method, and does so in JSON.
		return p.blocked(p.proxy, resp, errors.New("it answered "+statusOf(resp)+", with a page for a person"))
	}
	return nil
}

// judgeStatus fails a proxy's own error page, and a server's error.
func (p *probe) judgeStatus(resp *http.Response) *finding {
	if p.proxy != "" && p.isProxysOwn(resp) {
		return &finding{err: fault.BlameProxy(tunnel.NewStatusError(resp.StatusCode, resp.Header.Values), p.proxy)}
	}
	// An endpoint for a POST may be put out by a GET. Only a gateway's error then shows that it is down.
	putOut := p.purpose == forToken && resp.StatusCode < http.StatusBadGateway
	if resp.StatusCode >= http.StatusInternalServerError && !putOut || resp.StatusCode == http.StatusProxyAuthRequired {
		return &finding{fault.Newf(fault.Target, fault.BadReply, "it answered %s", statusOf(resp)), "the target's own log, and any load balancer before it: the path to it works"}
	}
	return nil
}

func (p *probe) isProxysOwn(resp *http.Response) bool {
	switch code := resp.StatusCode; {
	case code < http.StatusBadRequest:
		return false
	case resp.Header.Get("X-Squid-Error") != "", code == http.StatusProxyAuthRequired, code == http.StatusNetworkAuthenticationRequired:
		return true
	case p.result.Certificate != nil:
		return false // within TLS, the signs below are as likely a load balancer's
	default:
		return strings.Contains(resp.Header.Get("Proxy-Status"), "error=") || code >= http.StatusBadGateway && code <= http.StatusGatewayTimeout
	}
}

func (p *probe) noteStatus(resp *http.Response) {
	switch {
	case isRedirect(resp):
		p.note("the redirect was not followed; probe where it leads too")
	case p.proxy != "" && isBlock(resp):
		p.note(statusOf(resp) + " counts as a working path, since the probe sends no credentials; but a proxy's block page can look the same, and an OIDC discovery URL tells them apart")
	case resp.StatusCode >= http.StatusBadRequest:
		p.note(statusOf(resp) + " counts as a working path: the target answered, and the probe sends no credentials")
	}
}

func isRedirect(resp *http.Response) bool { return resp.StatusCode/100 == 3 }

func isBlock(resp *http.Response) bool {
	return resp.StatusCode == http.StatusForbidden || resp.StatusCode == http.StatusUnavailableForLegalReasons
}

// statusOf leaves out the far end's own reason phrase.
func statusOf(resp *http.Response) string {
	return strings.TrimSpace(fmt.Sprint(resp.StatusCode, " ", http.StatusText(resp.StatusCode)))
}
