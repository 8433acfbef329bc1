package proxy

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/metrics"
	"github.com/kegress/kegress/resolver"
	"github.com/kegress/kegress/tunnel"
)

// Dialer decides each target's route and follows it. It satisfies Dialer and
// ContextDialer of golang.org/x/net/proxy, and http.RoundTripper. It is safe
// for concurrent use. Close is optional: a Dialer that is dropped has nothing
// running or open once it has been idle for [Konnectivity.IdleTimeout].
type Dialer struct {
	tunnel      *tunnel.Konnectivity // nil if disabled
	names       *names
	log         *slog.Logger
	metrics     *metrics.Metrics
	dialTimeout time.Duration
	idleTimeout time.Duration
	maxPending  int64
	// via marks what is sent to proxies, to notice it coming back.
	via string

	policy      atomic.Pointer[policy]
	reloader    reloader
	pending     atomic.Int64
	closed      atomic.Bool
	ldapWarning rate.Sometimes
	// plainServer turns a library caller's plain HTTP stream into requests to a proxy.
	plainServer func() *Server
}

// New checks config. It does no I/O and starts nothing.
func New(config Config) (*Dialer, error) {
	defaults := Defaults()
	d := &Dialer{
		log:         cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
		dialTimeout: cmp.Or(config.DialTimeout, defaults.DialTimeout),
		idleTimeout: cmp.Or(config.Konnectivity.IdleTimeout, 30*time.Second),
		maxPending:  int64(cmp.Or(config.MaxPendingDials, defaults.MaxPendingDials)),
		via:         "kegress-" + rand.Text()[:10],
		ldapWarning: rate.Sometimes{Interval: time.Minute},
	}
	// A pipe has no buffer, so any pause in reading would look like a stall.
	d.plainServer = sync.OnceValue(func() *Server { return &Server{Dialer: d, StallTimeout: time.Hour} })
	var err error
	if d.metrics, err = metrics.New(config.Registerer); err != nil {
		return nil, err
	}
	if k := config.Konnectivity; !k.Disabled {
		d.tunnel, err = tunnel.NewKonnectivity(tunnel.Config{
			Mode: k.Mode, Address: k.Address, UDS: k.UDS, MaxSpares: k.MaxSpares, IdleTimeout: d.idleTimeout,
			Forward:  dialFunc(d.dialServer),
			OnSpares: func(delta int) { d.metrics.Spares.Add(float64(delta)) },
		})
		if err != nil {
			return nil, err
		}
	}
	if err := config.Konnectivity.checkIdentity(); err != nil {
		return nil, err
	}
	countLookup := func(r resolver.Result) { d.metrics.Cache.WithLabelValues(string(r)).Inc() }
	if d.names, err = newNames(config.DNS, dialFunc(d.dialAgent), countLookup); err != nil {
		return nil, err
	}
	p, err := d.newPolicy(config)
	if err != nil {
		return nil, err
	}
	d.policy.Store(p)
	d.reloader.config = config
	return d, nil
}

// Decide returns the decision for a URL or a "host:port" without dialling. It does no I/O.
func (d *Dialer) Decide(rawURL string) (Decision, error) {
	t, class, err := parseURL(rawURL)
	if err != nil {
		return Decision{}, &Error{HopClient, BadRequest, err}
	}
	return d.policy.Load().decideAs(t, class), nil
}

// Dial is DialContext without a context.
func (d *Dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(context.Background(), network, address)
}

// DialContext connects to "host:port" over TCP, and takes the class from the
// port as for a SOCKS5 client. Prefer DialURL or RoundTrip where the scheme is
// known. The caller closes the connection. A failure is an [*Error].
//
// A stream of class http that is bound for a proxy is sent there request by
// request, so its dial succeeds at once and a failure comes as an HTTP status.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	t, err := target.Parse(address)
	if network != "tcp" && network != "tcp4" && network != "tcp6" {
		err = fmt.Errorf("only TCP is carried: %w", net.UnknownNetworkError(network))
	}
	return d.dialForCaller(ctx, t, "", err)
}

// DialURL connects to a URL's host, and takes the class and the default port
// from its scheme. The connection is plain TCP: for https:// and ldaps:// the
// caller starts TLS on it.
func (d *Dialer) DialURL(ctx context.Context, rawURL string) (net.Conn, error) {
	t, class, err := parseURL(rawURL)
	return d.dialForCaller(ctx, t, class, err)
}

func (d *Dialer) dialForCaller(ctx context.Context, t target.Target, class Class, invalid error) (net.Conn, error) {
	rec := d.newRecord(frontLibrary, "")
	if invalid != nil {
		return nil, rec.fail(&Error{HopClient, BadRequest, invalid})
	}
	p, failure := d.current()
	if failure != nil {
		return nil, rec.fail(failure)
	}
	decision := p.decideAs(t, class)
	if decision.forwardsPlain() && ctx.Err() == nil {
		near, far := net.Pipe()
		go d.plainServer().servePinned(far, decision)
		return near, nil
	}
	conn, failure := d.open(ctx, p, decision, rec)
	if failure != nil {
		return nil, rec.fail(failure)
	}
	return newRecordedConn(conn, rec), nil
}

// Close drops kept connections and fails later dials. Open streams live on.
func (d *Dialer) Close() error {
	d.closed.Store(true)
	d.policy.Load().closeIdle()
	d.names.close()
	if d.tunnel != nil {
		return d.tunnel.Close()
	}
	return nil
}

// dialFunc is a ContextDialer for TCP.
type dialFunc func(ctx context.Context, address string) (net.Conn, error)

func (f dialFunc) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	return f(ctx, address)
}
