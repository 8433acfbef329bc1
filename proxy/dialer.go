package proxy

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/dialer"
	"github.com/kegress/kegress/internal/core/front/library"
	"github.com/kegress/kegress/internal/core/front/session"
	"github.com/kegress/kegress/internal/core/route"
)

// Dialer decides each target's route and follows it. It satisfies Dialer and
// ContextDialer of golang.org/x/net/proxy, and http.RoundTripper. It is safe
// for concurrent use. Close is optional: a Dialer that is dropped has nothing
// running or open once it has been idle for Konnectivity.IdleTimeout.
type Dialer dialer.Dialer

func (d *Dialer) core() *dialer.Dialer { return (*dialer.Dialer)(d) }

// New checks config. It does no I/O and starts nothing.
func New(config Config) (*Dialer, error) {
	d, err := dialer.New(config.core())
	if err != nil {
		return nil, err
	}
	return (*Dialer)(d), nil
}

func (d *Dialer) sessions() session.Config {
	c := d.core()
	return session.Config{
		Policy: c.Current, Recorder: c.Recorder(), Draining: context.Background(),
		MaxHeaderBytes: defaultMaxHeaderBytes, HandshakeTimeout: defaultTimeout,
	}
}

func (d *Dialer) library() *library.Front {
	return &library.Front{Export: export, Config: d.sessions()}
}

// Dial is DialContext without a context.
func (d *Dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(context.Background(), network, address)
}

// DialContext connects to "host:port" over TCP, and takes the class from the
// port as for a SOCKS5 client. Prefer DialURL or RoundTrip where the scheme is
// known. The caller closes the connection. A failure is an [*Error].
//
// A Konnectivity server that answers before it dials tells of a failure only
// afterwards, so the Error may come from the first Read or Write instead.
//
// A stream of class http that is bound for a proxy is sent there request by
// request. Its dial reaches that proxy, and later failures come as HTTP statuses.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	to, err := target.Parse(address)
	if networkErr := target.CheckNetwork(network); networkErr != nil {
		err = fmt.Errorf("only TCP is carried: %w", networkErr)
	}
	return d.library().Dial(ctx, to, "", err)
}

// DialURL connects to a URL's host, and takes the class and the default port
// from its scheme. The connection is plain TCP: for https:// and ldaps:// the
// caller starts TLS on it.
func (d *Dialer) DialURL(ctx context.Context, rawURL string) (net.Conn, error) {
	to, class, err := route.ParseURL(rawURL)
	return d.library().Dial(ctx, to, class, err)
}

// RoundTrip sends an http:// or https:// request by its route, over kept
// connections. It adds no Accept-Encoding and unpacks nothing. The request is
// logged when the response's body is closed. A failure is an [*Error].
func (d *Dialer) RoundTrip(req *http.Request) (*http.Response, error) {
	return d.library().RoundTrip(req)
}

// Reload reads the files that config names and applies the fields that are
// tagged "reload": credentials, proxies and routing. The rest stays as New
// set it, and a change to that is logged as a warning. Open streams live on. If
// anything is wrong, nothing changes. Calling it right after New finds a bad
// file before the first dial does.
func (d *Dialer) Reload(config Config) error { return d.core().Reload(config.core()) }

// Warnings lists what is amiss but no reason to stop: NO_PROXY entries that
// never match and, once they have been read, certificates that cannot be used.
func (d *Dialer) Warnings() []string { return slices.Clone(d.core().Policy().Warnings) }

// Close drops kept connections and fails later dials. Open streams live on.
func (d *Dialer) Close() error { return d.core().Close() }
