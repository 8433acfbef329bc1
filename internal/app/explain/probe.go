package explain

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/proxy"
)

const (
	stageTargetTLS trace.Stage = "target-tls"
	stageHTTP      trace.Stage = "http"
	stageOIDC      trace.Stage = "oidc"
	stageLDAP      trace.Stage = "ldap"
)

// probe is one walk to a target.
type probe struct {
	dialer   *proxy.Dialer
	settings proxy.Config
	tls      *tls.Config
	report   *Report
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
}

// finding is a failure. An empty check leaves the advice to its hop and cause.
type finding struct {
	err   *fault.Error
	check string
}

// Probe walks the path that r describes, speaks the URL's protocol at its end,
// and adds what it finds to r. From an OIDC discovery document it goes on to all that a login
// would ask for, each by its own route. settings are d's, and config is for TLS with the target.
func Probe(ctx context.Context, d *proxy.Dialer, settings proxy.Config, r *Report, rawURL string, config *tls.Config) {
	p := &probe{dialer: d, settings: settings, tls: config, report: r, patience: cmp.Or(settings.DialTimeout, proxy.Defaults().DialTimeout)}
	if u, err := url.Parse(rawURL); err == nil && strings.Contains(rawURL, "://") {
		p.url = *u
	}
	p.errand, p.secrets = errandOf(p.url), secretsOf(p.url, settings)
	p.walk(ctx, rawURL)
	for queue := p.next; len(queue) > 0 && r.Failure == nil; {
		queue = slices.Concat(p.visit(ctx, queue[0]), queue[1:])
	}
}

// visit adds another URL's probe to p's report, and returns where that leads.
func (p *probe) visit(ctx context.Context, v visit) []visit {
	r, its := p.report, Decide(p.dialer, p.settings, v.url.String())
	its.Notes = nil
	other := *p
	other.report, other.url, other.errand, other.byFarEnd, other.proxy, other.next = &its, *v.url, v.errand, true, "", nil
	if its.Failure == nil {
		other.walk(ctx, v.url.String())
	}
	r.Steps, r.Fallback = append(r.Steps, its.Steps...), r.Fallback || its.Fallback
	for _, note := range its.Notes {
		if !slices.Contains(r.Notes, note) {
			r.Notes = append(r.Notes, note)
		}
	}
	if expiry := its.CertificateExpiry; !expiry.IsZero() && (r.CertificateExpiry.IsZero() || expiry.Before(r.CertificateExpiry)) {
		r.CertificateExpiry, r.Certificate = expiry, its.Certificate
	}
	if r.Failure = its.Failure; r.Failure != nil {
		where := fmt.Sprintf("the %s is at %s, by route %s", v.purpose, cmp.Or(its.Target, "a malformed host"), cmp.Or(its.Route, proxy.Deny))
		r.Failure.Error += " (" + where + ")"
	}
	return other.next
}

func (p *probe) walk(ctx context.Context, rawURL string) {
	r, steps := p.report, new(trace.Trace)
	p.host, _, _ = net.SplitHostPort(r.Target)
	ctx = trace.With(ctx, steps)
	var found *finding
	if r.Class == proxy.HTTP {
		found = p.fetchPlain(ctx)
	} else {
		found = p.stream(ctx, rawURL)
	}
	p.noteFallbacks(steps.Steps(), found == nil)
	if found != nil {
		found = p.secondOpinion(ctx, found)
		r.Failure = failureOf(found.err, found.check)
	}
	for _, s := range steps.Steps() {
		r.addStep(s)
	}
}

func (r *Report) addStep(s trace.Step) {
	step := Step{Stage: string(s.Stage), Subject: printable(s.Subject), Millis: float64(s.Took.Microseconds()) / 1000}
	if s.Gateway != nil {
		step.Subject += " by the gateway"
		step.Gateway, r.Resumptions = s.Gateway.String(), max(r.Resumptions, s.Gateway.Resumptions())
	}
	if s.Err != nil {
		step.Error = printable(s.Err.Error())
	}
	// A retry repeats steps; the first time says it all.
	if !slices.ContainsFunc(r.Steps, func(seen Step) bool {
		return seen.Stage == step.Stage && seen.Subject == step.Subject && seen.Error == step.Error
	}) {
		r.Steps = append(r.Steps, step)
	}
}

func (p *probe) note(text string) { p.report.Notes = append(p.report.Notes, printable(text)) }

// noteFallbacks tells of a path other than the one decided.
func (p *probe) noteFallbacks(steps []trace.Step, gotThrough bool) {
	var byGateway bool
	for _, s := range steps {
		switch s.Stage {
		case trace.Connect:
			p.report.Fallback = p.report.tunnelled()
		case trace.Agent:
			byGateway = s.Gateway != nil // the last one is the stream's own
		}
	}
	switch {
	case !gotThrough:
	case p.report.Fallback:
		p.note("it got through only by a fallback, from this network and not the data plane; mend the step that FAILED")
	case p.report.Carrier == "gateway" && !byGateway:
		p.note("it got through by plain Konnectivity: the gateway did not answer, or --gateway-exclude lists the address")
	}
}

// proxyHop is the hop of the route's proxy.
func (p *probe) proxyHop() fault.Hop {
	if p.report.Route == proxy.ManagementProxy {
		return fault.ManagementProxy
	}
	return fault.CustomerProxy
}

// stream probes all but plain HTTP.
func (p *probe) stream(ctx context.Context, rawURL string) *finding {
	dialling, cancel := context.WithTimeout(ctx, 2*p.patience) // NO_PROXY may need a lookup first
	defer cancel()
	conn, err := p.dialer.DialURL(dialling, rawURL)
	if err != nil {
		return &finding{err: blame(err, fault.Target, fault.Unreachable)}
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(p.patience))
	if slices.ContainsFunc(trace.From(ctx).Steps(), func(s trace.Step) bool { return s.Stage == trace.Proxy }) {
		p.proxy = p.proxyHop()
	}
	found := p.speak(ctx, conn)
	// An old Konnectivity server tells of a failed dial only afterwards.
	if early, ok := conn.(interface{ Confirm(context.Context) error }); ok {
		if err := early.Confirm(dialling); err != nil {
			return &finding{err: blame(err, fault.Target, fault.Unreachable)}
		}
	}
	return found
}

func (p *probe) speak(ctx context.Context, conn net.Conn) *finding {
	switch scheme := p.url.Scheme; {
	case scheme == "ldap":
		if found := p.searchRootDSE(ctx, conn); found != nil {
			return found
		}
		return p.startTLS(ctx, conn)
	case scheme == "ldaps", p.report.Class == proxy.HTTPS:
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
	if failure, ofPath := errors.AsType[*proxy.Error](err); !ofPath || failure.Cause == proxy.Broken {
		trace.Note(ctx, stage, subject, start, err)
	}
}

// blame is [fault.BlameTunnel] for the errors that the library exports too.
func blame(err error, hop fault.Hop, otherwise fault.Cause) *fault.Error {
	if e, ok := errors.AsType[*proxy.Error](err); ok {
		return fault.New(e.Hop, e.Cause, e.Err)
	}
	// In TLS 1.3, a server refuses a client only after the handshake.
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "remote error" || op.Op == "local error") {
		return fault.New(hop, fault.TLSFailure, err)
	}
	if hungUp(err) {
		otherwise = fault.Broken
	}
	return fault.BlameTunnel(err, hop, otherwise)
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
