package proxy

import (
	"context"
	"crypto/x509"
	"time"

	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/probe"
)

// Stage is the kind of a [ProbeStep].
type Stage = trace.Stage

// The stages.
const (
	// StageDNS resolves a name, or finds it in the cache.
	StageDNS = trace.DNS
	// StageMTLS makes a new connection to the Konnectivity server.
	StageMTLS = trace.MTLS
	// StageAgent is the dial of an agent, or of a gateway.
	StageAgent = trace.Agent
	// StageConnect is a dial from this network.
	StageConnect = trace.Connect
	// StageProxy is TLS and CONNECT with a proxy.
	StageProxy = trace.Proxy
	// StageTargetTLS is the handshake with the target.
	StageTargetTLS = probe.TargetTLS
	// StageHTTP is a GET and its reply.
	StageHTTP = probe.HTTP
	// StageOIDC checks a discovery document, or a set of keys.
	StageOIDC = probe.OIDC
	// StageLDAP is a search of the root DSE, or StartTLS.
	StageLDAP = probe.LDAP
)

// ProbeOptions adjusts one [Dialer.Probe]. The zero value goes by the Dialer's Config.
type ProbeOptions struct {
	// RootCAs signs the targets' certificates. Nil leaves that to Config.OriginTLS.
	RootCAs *x509.CertPool
	// EachWay also tries each target by each gateway and by an agent, if a gateway is set.
	EachWay bool

	_ [0]func() // not comparable, so that fields can be added
}

// ProbeResult is what a probe found. Its texts are for people, and may change
// between releases. They hold no credentials, no query and no control characters.
type ProbeResult struct {
	// Failure is nil if the path works. Compare it with nil before it becomes an error value.
	Failure *Error
	// Advice says what to check after a Failure. It names settings by the sidecar's flags.
	Advice string
	// Steps are in the order they ended. One may have failed on a path that works, as before a fallback.
	Steps []ProbeStep
	// Ways are the tries for EachWay. Without that, a failure through a gateway is tried again by an agent.
	// If it then works, the Failure's hop is the gateway.
	Ways []ProbeWay
	// Notes tell what else was seen, such as a redirect that was not followed.
	Notes []string
	// Status is the HTTP status that the URL itself answered with, or zero.
	Status int
	// Certificate is of the first chain to expire, of those presented, trusted or not. It is nil without TLS.
	Certificate *Certificate
	// Fallback is set if the probe left from this network in the tunnel's place.
	Fallback bool
	// Resumptions counts how often the session with a gateway has moved to another Konnectivity stream.
	Resumptions int
}

// ProbeStep is one finished stage of a probe.
type ProbeStep struct {
	Stage Stage
	// Subject is what the stage dealt with: a name, an address or a request.
	Subject string
	Took    time.Duration
	// Err is nil if it succeeded.
	Err error
	// Gateway names the gateway that dialled in an agent's place, if one did.
	Gateway string
}

// ProbeWay is a probe of one target by one gateway, or by an agent.
type ProbeWay struct {
	// Target is "host:port".
	Target string
	// Gateway names it. It is empty for an agent.
	Gateway string
	Took    time.Duration
	// Failure is nil if this way works.
	Failure *Error
}

// Certificate describes a target's certificate.
type Certificate struct {
	Subject, Issuer string
	// Expiry is its own, or that of a CA in its chain if that comes first.
	Expiry time.Time
}

// Probe walks the path to a URL or "host:port", and names the hop that fails.
// It is what "kegress explain --probe" and the sidecar's monitor run.
//
// At the path's end it speaks the URL's protocol, without the URL's credentials:
// a GET for http and https, and a search of the root DSE for ldap and ldaps. A
// 401 or a 404 counts as a working path. From a URL that ends in
// /.well-known/openid-configuration it goes on to the keys and the token and
// userinfo endpoints that the document names, each by its own route.
//
// Its dials are the Dialer's own: they are logged, counted and fall back like
// any other, and an http URL may get a kept connection. Each URL takes at most
// about three times Config.DialTimeout, or twice that if other ways are tried, and ctx bounds the whole.
func (d *Dialer) Probe(ctx context.Context, rawURL string, options ProbeOptions) ProbeResult {
	client := d.library()
	client.Export = func(e *fault.Error) error { return e }
	found := probe.Run(ctx, d.core(), client, rawURL, probe.Options{RootCAs: options.RootCAs, EachWay: options.EachWay})
	result := ProbeResult{
		Advice:      found.Advice,
		Notes:       found.Notes,
		Status:      found.Status,
		Certificate: (*Certificate)(found.Certificate),
		Fallback:    found.Fallback,
		Resumptions: found.Resumptions,
	}
	result.Failure = exportFailure(found.Failure)
	for _, way := range found.Ways {
		result.Ways = append(result.Ways, ProbeWay{way.Target, way.Gateway, way.Took, exportFailure(way.Failure)})
	}
	for _, step := range found.Steps {
		result.Steps = append(result.Steps, ProbeStep(step))
	}
	return result
}

func exportFailure(e *fault.Error) *Error {
	if e == nil {
		return nil
	}
	return &Error{e.Hop, e.Cause, e.Err}
}
