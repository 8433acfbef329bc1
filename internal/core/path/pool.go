package path

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
)

// The bounds on a plain HTTP reply.
const (
	MaxReplyHead = 256 << 10
	ReplyTimeout = 5 * time.Minute
)

// PoolConfig is the same for all of a dialer's pools.
type PoolConfig struct {
	OriginTLS                     *tls.Config
	HandshakeTimeout, IdleTimeout time.Duration
}

// NewPool returns a Transport that dials by p alone, for one library caller. If
// proxy is set, requests go to that address in absolute form.
func NewPool(p *Path, proxy string, config PoolConfig) *http.Transport {
	t := &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			to, err := target.Parse(address)
			if err != nil {
				return nil, fault.New(fault.Client, fault.BadRequest, err)
			}
			// Not ctx itself: its httptrace hooks would fire for a Service lookup's own request.
			bare, cancel := context.WithCancel(trace.With(context.Background(), trace.From(ctx)))
			defer cancel()
			defer context.AfterFunc(ctx, cancel)()
			conn, err := p.Dial(bare, Request{Target: to, ToProxy: proxy != ""})
			if err != nil {
				return nil, err
			}
			return &Pooled{Conn: conn.Conn, Dialled: conn}, nil
		},
		TLSClientConfig:        config.OriginTLS.Clone(),
		ForceAttemptHTTP2:      config.OriginTLS != nil && slices.Contains(config.OriginTLS.NextProtos, "h2"),
		TLSHandshakeTimeout:    config.HandshakeTimeout,
		DisableCompression:     true,
		MaxIdleConns:           256,
		MaxIdleConnsPerHost:    64,
		IdleConnTimeout:        config.IdleTimeout,
		ExpectContinueTimeout:  time.Second,
		ResponseHeaderTimeout:  ReplyTimeout,
		MaxResponseHeaderBytes: MaxReplyHead,
	}
	if proxy != "" {
		// Always "http": the path has done TLS with an https:// proxy already.
		t.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: proxy})
	}
	return t
}

// Pooled is a connection in a pool.
type Pooled struct {
	net.Conn
	Dialled Conn
}

// Write leaves a broken connection to the next read. The Transport would give
// up at once, and lose the reply of an origin that refused an upload early.
func (c *Pooled) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if err != nil && !errors.Is(err, net.ErrClosed) && !errors.Is(err, os.ErrDeadlineExceeded) {
		return len(p), nil
	}
	return n, err
}
