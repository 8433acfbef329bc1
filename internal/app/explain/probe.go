package explain

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/proxy"
)

const (
	stageTargetTLS trace.Stage = "target-tls"
	stageHTTP      trace.Stage = "http"
	probeTimeout               = 30 * time.Second
)

// Probe walks the path that r describes, and adds each hop to r. config is for TLS with the target.
func Probe(ctx context.Context, d *proxy.Dialer, _ proxy.Config, r *Report, rawURL string, config *tls.Config) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	ctx, steps := trace.Ensure(ctx)
	var err error
	if r.Class == proxy.HTTP {
		err = probeHTTP(ctx, d, r.Target)
	} else {
		secure := r.Class == proxy.HTTPS || strings.HasPrefix(strings.ToLower(rawURL), "ldaps://")
		err = probeStream(ctx, d, r.Target, rawURL, secure, config)
	}
	for _, s := range steps.Steps() {
		step := Step{Stage: string(s.Stage), Subject: s.Subject, Millis: float64(s.Took.Microseconds()) / 1000}
		if s.Err != nil {
			step.Error = s.Err.Error()
		}
		// A retry repeats steps; the first time says it all.
		if !slices.ContainsFunc(r.Steps, func(seen Step) bool {
			return seen.Stage == step.Stage && seen.Subject == step.Subject && seen.Error == step.Error
		}) {
			r.Steps = append(r.Steps, step)
		}
	}
	if err != nil {
		r.Failure = failureOf(err)
	}
}

// probeHTTP sends a request, since a proxy says nothing of plain HTTP until it has one.
func probeHTTP(ctx context.Context, d *proxy.Dialer, target string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodHead, "http://"+target+"/", nil)
	if err != nil {
		return err
	}
	start := time.Now()
	resp, err := d.RoundTrip(req)
	if err != nil {
		return err
	}
	trace.Note(ctx, stageHTTP, "HEAD / answered "+http.StatusText(resp.StatusCode), start, nil)
	return resp.Body.Close()
}

func probeStream(ctx context.Context, d *proxy.Dialer, target, rawURL string, secure bool, config *tls.Config) error {
	conn, err := d.DialURL(ctx, rawURL)
	if err != nil {
		return err
	}
	defer conn.Close()
	if !secure {
		// An old Konnectivity server tells of a failed dial only afterwards.
		if early, ok := conn.(interface{ Confirm(context.Context) error }); ok {
			return early.Confirm(ctx)
		}
		return nil
	}
	host, _, _ := net.SplitHostPort(target)
	start := time.Now()
	config = config.Clone()
	config.ServerName = host
	err = tls.Client(conn, config).HandshakeContext(ctx)
	if _, lateDial := errors.AsType[*proxy.Error](err); lateDial {
		return err
	}
	trace.Note(ctx, stageTargetTLS, host, start, err)
	if err != nil {
		return &proxy.Error{Hop: proxy.HopTarget, Cause: proxy.TLSFailure, Err: err}
	}
	return nil
}

func failureOf(err error) *Failure {
	e, ok := errors.AsType[*proxy.Error](err)
	if !ok {
		e = &proxy.Error{Hop: proxy.HopClient, Cause: proxy.BadRequest, Err: err}
	}
	return &Failure{Hop: e.Hop, Cause: e.Cause, Error: e.Error(), Check: whatToCheck(e)}
}

// checks is tried in order. An empty hop or cause matches any.
var checks = []struct {
	hop   proxy.Hop
	cause proxy.Cause
	text  string
}{
	{"", proxy.BadRequest, "write a URL such as https://idp.example, or host:port"},
	{proxy.HopCustomerProxy, proxy.BadConfig, "the URL in --http-proxy or --https-proxy"},
	{"", proxy.BadConfig, `run "kegress check" with the same flags`},
	{"", proxy.Denied, "--allow, --deny-networks, --rule and --direct-deny"},
	{"", proxy.Loop, "HTTP_PROXY and HTTPS_PROXY in the sidecar's own environment: they must not point at the sidecar"},
	{"", proxy.Overloaded, "the descriptor limit and the number of open connections at that hop"},
	{"", proxy.NoAgent, "that the cluster has a ready worker, and that its konnectivity-agent pods can reach the server"},
	{"", proxy.ProxyAuth, "the user and password in the proxy's URL or in --proxy-credentials-file"},
	{"", proxy.ProxyForbidden, "the proxy's access rules for this host and port; or list the host in NO_PROXY"},
	{proxy.HopKonnectivity, proxy.TLSFailure, "--ca-cert-path, --tls-cert-path and their expiry, and that the server's certificate names --konnectivity-hostname"},
	{proxy.HopKonnectivity, "", "that the Konnectivity server runs, and --konnectivity-hostname, --konnectivity-port and --konnectivity-mode"},
	{proxy.HopAgent, "", "the link between agent and server, and whether another client that stopped reading has frozen the agent"},
	{proxy.HopDNS, proxy.NoSuchHost, "the name's spelling, --dns-search, and the forwarders of the data plane's DNS"},
	{proxy.HopDNS, "", "that the data plane's DNS pods run and answer on TCP, and --dns-server or --dns-service"},
	{proxy.HopLocalDNS, "", "whether the name exists in this network; if only the data plane knows it, --resolve-from-guest-cluster-dns"},
	{proxy.HopKubernetes, "", "that the hosted API server runs, and that --kubeconfig may get Services"},
	{proxy.HopTarget, proxy.TLSFailure, "the target's certificate; if it has a private CA, pass that with --probe-ca-path"},
	{proxy.HopTarget, proxy.NoSuchHost, "that the proxy or the agent's node can resolve the name; if only cluster DNS can, --no-proxy and --dns-server"},
	{proxy.HopTarget, "", "that the last hop can resolve the target, that the target listens on that port, and the firewalls between them"},
	{"", proxy.TLSFailure, "--proxy-ca-path, and that the proxy really speaks https://"},
	{"", "", "the proxy's URL, that it runs, and its own log"},
}

func whatToCheck(e *proxy.Error) (text string) {
	for _, c := range checks {
		if text = c.text; (c.hop == "" || c.hop == e.Hop) && (c.cause == "" || c.cause == e.Cause) {
			break
		}
	}
	return text
}
