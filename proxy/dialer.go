package proxy

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"

	xproxy "golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/front/library"
	"github.com/kegress/kegress/internal/core/front/session"
	"github.com/kegress/kegress/internal/core/names"
	"github.com/kegress/kegress/internal/core/owned"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/policy"
	"github.com/kegress/kegress/internal/core/record"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/resolver"
	"github.com/kegress/kegress/tunnel"
)

// Dialer decides each target's route and follows it. It satisfies Dialer and
// ContextDialer of golang.org/x/net/proxy, and http.RoundTripper. It is safe
// for concurrent use. Close is optional: a Dialer that is dropped has nothing
// running or open once it has been idle for [Konnectivity.IdleTimeout].
type Dialer struct {
	tunnel   *tunnel.Konnectivity // nil if disabled
	gateway  *gateways            // nil if there is none
	names    *names.Names
	recorder *record.Recorder
	network  policy.Network
	library  library.Front

	policy   atomic.Pointer[policy.Policy]
	reloader reloader
	closed   atomic.Bool
}

func init() {
	owned.By = func(dialer xproxy.ContextDialer) owned.Parts {
		d := dialer.(*Dialer)
		return owned.Parts{Names: d.names, Metrics: d.recorder.Metrics, Limits: &d.network.Limits}
	}
}

// New checks config. It does no I/O and starts nothing.
func New(config Config) (*Dialer, error) {
	d, defaults := new(Dialer), Defaults()
	var err error
	if d.recorder, err = record.NewRecorder(config.Logger, config.Registerer); err != nil {
		return nil, err
	}
	n, metrics := &d.network, d.recorder.Metrics
	n.Limits.Timeout, n.Limits.MaxPending = cmp.Or(config.DialTimeout, defaults.DialTimeout), cmp.Or(config.MaxPendingDials, defaults.MaxPendingDials)
	n.IdleTimeout = cmp.Or(config.Konnectivity.IdleTimeout, defaults.Konnectivity.IdleTimeout)
	n.Via, n.FellBack, n.Direct = "1.1 kegress-"+rand.Text()[:10], metrics.Fallbacks.Inc, path.TCP{}
	if err := d.setUpTunnel(config.Konnectivity); err != nil {
		return nil, err
	}
	if err := d.setUpGateway(config); err != nil {
		return nil, err
	}
	countLookup := func(r resolver.Result) { metrics.Cache.WithLabelValues(string(r)).Inc() }
	toDNS := n.Tunnel
	if n.Gateway != nil {
		toDNS = n.Gateway
	}
	if d.names, err = names.New(config.DNS.names(), path.AsDialer(toDNS, fault.DNS), countLookup); err != nil {
		return nil, err
	}
	by, _ := d.names.Plan("")
	n.Remote, n.Local, n.AgentResolves = d.names.Remote, d.names.Local, by == route.ByAgent
	p, err := d.newPolicy(config)
	if err != nil {
		return nil, err
	}
	d.policy.Store(p)
	d.reloader.config = config
	d.library = library.Front{Export: export, Config: session.Config{
		Policy: d.current, Recorder: d.recorder, Draining: context.Background(), MaxHeaderBytes: defaultMaxHeaderBytes, HandshakeTimeout: defaultTimeout,
	}}
	return d, nil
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
	return d.library.Dial(ctx, to, "", err)
}

// DialURL connects to a URL's host, and takes the class and the default port
// from its scheme. The connection is plain TCP: for https:// and ldaps:// the
// caller starts TLS on it.
func (d *Dialer) DialURL(ctx context.Context, rawURL string) (net.Conn, error) {
	to, class, err := route.ParseURL(rawURL)
	return d.library.Dial(ctx, to, class, err)
}

// RoundTrip sends an http:// or https:// request by its route, over kept
// connections. It adds no Accept-Encoding and unpacks nothing. The request is
// logged when the response's body is closed. A failure is an [*Error].
func (d *Dialer) RoundTrip(req *http.Request) (*http.Response, error) {
	return d.library.RoundTrip(req)
}

// Close drops kept connections and fails later dials. Open streams live on.
func (d *Dialer) Close() error {
	d.closed.Store(true)
	d.policy.Load().CloseIdleConnections()
	d.names.Close()
	if d.gateway != nil {
		d.gateway.close()
	}
	if d.tunnel != nil {
		return d.tunnel.Close()
	}
	return nil
}
