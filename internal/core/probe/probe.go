// Package probe walks the path to a URL, speaks its protocol at the end, and names the hop that fails.
package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/dialer"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/route"
)

// Client opens a probe's connections. Its failures are *fault.Error.
type Client interface {
	Dial(ctx context.Context, to target.Target, class route.Class, invalid error) (net.Conn, error)
	http.RoundTripper
}

// probe is one walk to a target.
type probe struct {
	dialer *dialer.Dialer
	client Client
	// tls is for the target.
	tls      *tls.Config
	result   *Result
	decision route.Decision
	host     string
	// url is empty for a "host:port".
	url url.URL
	// patience bounds the dial, and then the far end's answers.
	patience time.Duration
	// proxy is the hop of the proxy that was really used, or empty.
	proxy fault.Hop
	errand
	// next is where its answer leads.
	next []visit
	// secrets must not be shown if the far end repeats them. byFarEnd is set if that has chosen the URL.
	secrets  []string
	byFarEnd bool
	eachWay  bool
}

// finding is a failure. An empty check leaves the advice to its hop and cause.
type finding struct {
	err   *fault.Error
	check string
}

// Options mirrors proxy.ProbeOptions.
type Options struct {
	RootCAs *x509.CertPool
	EachWay bool
}

// Run is described at proxy.Dialer.Probe. client dials by d.
func Run(ctx context.Context, d *dialer.Dialer, client Client, rawURL string, options Options) Result {
	settings := d.Config()
	p := &probe{
		dialer:   d,
		client:   client,
		tls:      targetTLS(settings, options.RootCAs),
		eachWay:  options.EachWay,
		result:   new(Result),
		patience: cmp.Or(settings.DialTimeout, dialer.Defaults().DialTimeout),
	}
	u, err := url.Parse(rawURL)
	if err == nil && strings.Contains(rawURL, "://") {
		p.url = *u
	}
	p.errand = errandOf(p.url)
	p.secrets = secretsOf(p.url, settings)
	p.walk(ctx, rawURL)
	for queue := p.next; len(queue) > 0 && p.result.Failure == nil; {
		queue = slices.Concat(p.visit(ctx, queue[0]), queue[1:])
	}
	return *p.result
}

// visit adds another URL's probe to p's result, and returns where that leads.
func (p *probe) visit(ctx context.Context, v visit) []visit {
	other := &probe{
		dialer:   p.dialer,
		client:   p.client,
		tls:      p.tls,
		result:   new(Result),
		patience: p.patience,
		url:      *v.url,
		errand:   v.errand,
		secrets:  p.secrets,
		byFarEnd: true,
	}
	if to, _, err := route.ParseURL(v.url.String()); err == nil {
		other.eachWay = p.eachWay && !slices.ContainsFunc(p.result.Ways, func(w Way) bool { return w.Target == to.String() })
	}
	other.walk(ctx, v.url.String())
	address := "a malformed host"
	if other.host != "" {
		address = other.decision.Target.String()
	}
	where := fmt.Sprintf("the %s is at %s, by route %s", v.purpose, address, cmp.Or(other.decision.Route, route.Deny))
	p.result.add(other.result, printable(where))
	return other.next
}

func (p *probe) walk(ctx context.Context, rawURL string) {
	to, class, err := route.ParseURL(rawURL)
	if err != nil {
		*p.result = Malformed(err)
		return
	}
	p.decision = p.dialer.Policy().Decide(to, class)
	p.host = p.decision.Target.Host
	steps := new(trace.Trace)
	ctx = trace.With(ctx, steps)
	var found *finding
	if p.decision.Class == route.HTTP {
		found = p.fetchPlain(ctx)
	} else {
		found = p.stream(ctx, to, class)
	}
	p.noteFallbacks(steps.Steps(), found == nil)
	if ctx.Err() == nil {
		found = p.compareWays(ctx, to, class, found)
	}
	switch {
	case found == nil:
	case errors.Is(ctx.Err(), context.Canceled):
		p.result.fail(&finding{fault.New(fault.Client, fault.Canceled, ctx.Err()), "why the probe was canceled: it says nothing of the path"})
	default:
		p.result.fail(p.secondOpinion(ctx, found))
	}
	for _, s := range steps.Steps() {
		p.result.addStep(s)
	}
}

func (p *probe) tunnelled() bool {
	return p.decision.Route == route.Tunnel || p.decision.Route == route.TunnelProxy
}

func (p *probe) note(text string) { p.result.Notes = append(p.result.Notes, printable(text)) }

// noteFallbacks tells of a path other than the one decided.
func (p *probe) noteFallbacks(steps []trace.Step, gotThrough bool) {
	var byGateway bool
	for _, s := range steps {
		switch s.Stage {
		case trace.Connect:
			p.result.Fallback = p.tunnelled()
		case trace.Agent:
			byGateway = s.Gateway != nil // the last one is the stream's own
		}
	}
	switch {
	case !gotThrough:
	case p.result.Fallback:
		p.note("it got through only by a fallback, from this network and not the data plane; mend the step that FAILED")
	case p.decision.Gateway && !byGateway:
		p.note("it got through by plain Konnectivity: the gateway did not answer or could not reach it, or --gateway-exclude lists the address")
	}
}

// proxyHop is the hop of the route's proxy.
func (p *probe) proxyHop() fault.Hop {
	if p.decision.Route == route.ManagementProxy {
		return fault.ManagementProxy
	}
	return fault.CustomerProxy
}

// stream probes on a connection of its own.
func (p *probe) stream(ctx context.Context, to target.Target, class route.Class) *finding {
	dialling, cancel := context.WithTimeout(ctx, 2*p.patience) // NO_PROXY may need a lookup first
	defer cancel()
	conn, err := p.client.Dial(dialling, to, class, nil)
	if err != nil {
		return &finding{err: blame(err, fault.Unreachable)}
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(p.patience))
	// Not a Close, so that the caller's deadline shows as a timeout of the hop that was waited for.
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	defer stop()
	if slices.ContainsFunc(trace.From(ctx).Steps(), func(s trace.Step) bool { return s.Stage == trace.Proxy }) {
		p.proxy = p.proxyHop()
	}
	found := p.speak(ctx, conn)
	// An old Konnectivity server tells of a failed dial only afterwards.
	if early, ok := conn.(interface{ Confirm(context.Context) error }); ok {
		if err := early.Confirm(dialling); err != nil {
			return &finding{err: blame(err, fault.Unreachable)}
		}
	}
	return found
}

func (p *probe) speak(ctx context.Context, conn net.Conn) *finding {
	scheme := p.url.Scheme
	switch {
	case scheme == "ldap":
		if found := p.searchRootDSE(ctx, conn); found != nil {
			return found
		}
		return p.startTLS(ctx, conn)
	case scheme == "http":
		return p.fetchOver(ctx, conn)
	case scheme == "ldaps", p.decision.Class == route.HTTPS:
		secured, found := p.handshake(ctx, conn)
		switch {
		case found != nil:
			return found
		case scheme == "ldaps":
			return p.searchRootDSE(ctx, secured)
		case scheme != "":
			return p.fetchOver(ctx, secured)
		}
	}
	p.note("it was asked nothing; an http, https, ldap or ldaps URL is probed further")
	return nil
}

// step notes a stage, unless the failure is the path's and so an earlier stage's.
func step(ctx context.Context, stage trace.Stage, subject string, start time.Time, err error) {
	if failure, ofPath := errors.AsType[*fault.Error](err); !ofPath || failure.Cause == fault.Broken {
		trace.Note(ctx, stage, subject, start, err)
	}
}

// blame is [fault.BlameTunnel] for the errors of TLS and of a peer that hangs up too.
func blame(err error, otherwise fault.Cause) *fault.Error {
	if e, ok := errors.AsType[*fault.Error](err); ok {
		return e
	}
	// In TLS 1.3, a server refuses a client only after the handshake.
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "remote error" || op.Op == "local error") {
		return fault.New(fault.Target, fault.TLSFailure, err)
	}
	if hungUp(err) {
		otherwise = fault.Broken
	}
	return fault.BlameTunnel(err, fault.Target, otherwise)
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
