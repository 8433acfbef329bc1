package probe

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/core/dialer"
	"github.com/kegress/kegress/internal/core/fault"
)

// heardConn notes whether the far end has sent anything.
type heardConn struct {
	net.Conn
	heard bool
}

func (c *heardConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.heard = c.heard || n > 0
	return n, err
}

// targetTLS is the Dialer's own TLS with a target, so that a probe is judged as a request would be.
func targetTLS(settings dialer.Config, roots *x509.CertPool) *tls.Config {
	config := settings.TLS.Apply(settings.OriginTLS)
	config.RootCAs = cmp.Or(roots, config.RootCAs)
	config.NextProtos = nil         // the probe speaks no HTTP/2
	config.ClientSessionCache = nil // a resumed session would show an old certificate
	return config
}

// handshake starts TLS with the target. The caller still closes conn.
func (p *probe) handshake(ctx context.Context, conn net.Conn) (*tls.Conn, *finding) {
	config := p.tls.Clone()
	config.ServerName = cmp.Or(config.ServerName, p.host)
	// The handshake can fail after a good certificate, as for want of the client's.
	config.VerifyConnection = func(state tls.ConnectionState) error {
		p.presented(state.PeerCertificates[0])
		if len(state.VerifiedChains) > 0 {
			p.result.Certificate.Expiry = expiryOf(state.VerifiedChains)
		}
		if p.tls.VerifyConnection != nil {
			return p.tls.VerifyConnection(state)
		}
		return nil
	}
	far, start := &heardConn{Conn: conn}, time.Now()
	bounded := &sock.Corked{Conn: far}
	secured := tls.Client(bounded, config)
	err := bounded.Handshake(ctx, secured)
	step(ctx, TargetTLS, p.host, start, err)
	if err == nil {
		return secured, nil
	}
	if refused, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		p.presented(refused.UnverifiedCertificates[0])
		return nil, p.judgeCertificate(refused)
	}
	found := &finding{err: blame(err, fault.TLSFailure)}
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case found.err.Hop != fault.Target:
	case found.err.Cause == fault.Broken && p.proxy != "" && !far.heard:
		found.err = fault.Newf(p.proxy, fault.Broken, "it answered 200, and closed the connection before any byte of TLS")
	case notTLS:
		found.check = "the URL's scheme and port: what answers there does not speak TLS"
	case found.err.Cause == fault.Timeout:
		found.check = "the MTU on the way back from the target, since a handshake's answer is its first large packet; " +
			"then that the port speaks TLS, and any firewall that judges by the name in the handshake"
	case found.err.Cause != fault.TLSFailure:
		found.check = "that the port speaks TLS, and any firewall or filter that judges by the name in the handshake"
	}
	return nil, found
}

// expiryOf returns when the last of the chains has lost a certificate.
func expiryOf(chains [][]*x509.Certificate) (last time.Time) {
	for _, chain := range chains {
		if first := slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }); first.NotAfter.After(last) {
			last = first.NotAfter
		}
	}
	return last
}

func (p *probe) presented(leaf *x509.Certificate) {
	p.result.Certificate = &Certificate{
		Subject: shorten(leaf.Subject.String(), maxName),
		Issuer:  shorten(leaf.Issuer.String(), maxName),
		Expiry:  leaf.NotAfter,
	}
}

// judgeCertificate suspects the proxy only of what an interceptor makes: a
// current certificate for the right name, signed by a CA that is not trusted.
func (p *probe) judgeCertificate(refused *tls.CertificateVerificationError) *finding {
	const trustIt = "give that CA to the application, and to the probe with --probe-ca-path or --monitor-ca-path"
	leaf, shown, now := refused.UnverifiedCertificates[0], p.result.Certificate, time.Now()
	hop, check := fault.Target, "the target's certificate and the chain that it sends"
	_, unknownCA := errors.AsType[x509.UnknownAuthorityError](refused)
	expired := slices.IndexFunc(refused.UnverifiedCertificates, func(c *x509.Certificate) bool { return now.After(c.NotAfter) })
	switch {
	case expired > 0:
		issuer := refused.UnverifiedCertificates[expired]
		p.result.Certificate.Expiry = issuer.NotAfter
		check = fmt.Sprintf("the chain that the target sends: %s expired on %s", shorten(issuer.Subject.String(), maxName), issuer.NotAfter.Format(time.RFC3339))
	case now.After(leaf.NotAfter), now.Before(leaf.NotBefore):
		check = "the dates of the target's certificate, and this node's clock; renew it if it has expired"
	case leaf.VerifyHostname(cmp.Or(p.tls.ServerName, p.host)) != nil:
		check = "the URL's host against the names in the target's certificate"
	case !unknownCA:
	case p.proxy != "" && !bytes.Equal(leaf.RawIssuer, leaf.RawSubject):
		hop = p.proxy
		check = fmt.Sprintf("whether %s is the proxy's CA: then it intercepts TLS, and should exempt %s. To accept that, or if it is the target's own CA, %s", shown.Issuer, p.host, trustIt)
	default:
		check = fmt.Sprintf("that the target sends its whole chain; if %s is its private CA, %s", shown.Issuer, trustIt)
	}
	return &finding{fault.Newf(hop, fault.TLSFailure, "the certificate %s, issued by %s, valid until %s: %s",
		shown.Subject, shown.Issuer, leaf.NotAfter.Format(time.RFC3339), shorten(refused.Err.Error(), maxName)), check}
}
