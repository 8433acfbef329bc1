package proxy

import (
	"context"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/elazarl/goproxy"

	"github.com/kegress/kegress/internal/core/relay"
)

// forwarder serves the connections that carry plain HTTP requests.
type forwarder struct {
	http    *http.Server
	goproxy *goproxy.ProxyHttpServer
}

type (
	sessionKey  struct{}
	exchangeKey struct{}
)

// sessionConn lets net/http's callbacks find the session.
type sessionConn struct {
	*relay.Client
	session *session
}

func newForwarder(s *Server) *forwarder {
	// Not NewProxyHttpServer, which reads HTTPS_PROXY. Its warnings repeat what the record says.
	f := &forwarder{goproxy: &goproxy.ProxyHttpServer{KeepAcceptEncoding: true, Logger: log.New(io.Discard, "", 0)}}
	f.goproxy.OnRequest().DoFunc(func(r *http.Request, ctx *goproxy.ProxyCtx) (*http.Request, *http.Response) {
		ctx.RoundTripper, _ = r.Context().Value(exchangeKey{}).(*exchange)
		return r, nil
	})
	f.http = &http.Server{
		Handler:                      f,
		DisableGeneralOptionsHandler: true,
		MaxHeaderBytes:               s.MaxHeaderBytes,
		ReadHeaderTimeout:            s.HandshakeTimeout,
		IdleTimeout:                  2 * time.Minute, // longer than Go clients keep a connection
		ErrorLog:                     slog.NewLogLogger(s.Dialer.log.Handler(), slog.LevelError),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			c, _ := conn.(sessionConn)
			return context.WithValue(ctx, sessionKey{}, c.session)
		},
		ConnState: func(conn net.Conn, state http.ConnState) {
			if c, _ := conn.(sessionConn); state == http.StateClosed {
				c.session.end()
			}
		},
	}
	return f
}

// serve hands c to net/http, which ends it unless a handler takes it back.
func (f *forwarder) serve(c *session) {
	_ = f.http.Serve(&oneConn{conn: sessionConn{c.client, c}, addr: c.client.LocalAddr()})
}

// oneConn is a listener that yields one connection. Serve then returns, and
// the connection's own goroutine goes on.
type oneConn struct {
	conn net.Conn
	addr net.Addr
}

func (l *oneConn) Accept() (net.Conn, error) {
	conn := l.conn
	if l.conn = nil; conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.addr }

func (f *forwarder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c, _ := r.Context().Value(sessionKey{}).(*session)
	if r.Method == http.MethodConnect && c.pinned == nil {
		c.takeBack(w)
		c.front = frontConnect
		c.connect(r.RequestURI, r.Header.Values("Via"))
		return
	}
	x := &exchange{ResponseWriter: w, session: c, rec: c.begin()}
	if x.failure = x.accept(r); x.failure == nil {
		ctx, stop := x.context(r)
		defer stop()
		_ = http.NewResponseController(w).EnableFullDuplex()
		f.goproxy.ServeHTTP(x, r.WithContext(context.WithValue(ctx, exchangeKey{}, x)))
	}
	x.conclude(r)
}

// takeBack gets the client back from net/http, with what that had read ahead.
func (c *session) takeBack(w http.ResponseWriter) {
	_, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(errors.Join(http.ErrAbortHandler, err)) // net/http then closes the connection
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	c.client.Pending = slices.Concat(early, c.client.Pending)
}
