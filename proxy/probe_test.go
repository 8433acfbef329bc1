package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	ber "github.com/go-asn1-ber/asn1-ber"
)

// directDialer reaches loopback without a tunnel.
func directDialer(t *testing.T, config Config) *Dialer {
	t.Helper()
	config.Konnectivity.Disabled = true
	config.Routing.DirectDeny = []netip.Prefix{}
	d, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Close() })
	return d
}

// startTarget prefers HTTP/2, and speaks no more than TLS 1.2.
func startTarget(t *testing.T, handler http.HandlerFunc) (*httptest.Server, *x509.CertPool) {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{MaxVersion: tls.VersionTLS12}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	return server, roots
}

func TestAProbeGoesByTheDialersTLS(t *testing.T) {
	server, roots := startTarget(t, func(http.ResponseWriter, *http.Request) {})
	unpinned := func(tls.ConnectionState) error { return errors.New("not the pinned key") }
	for name, c := range map[string]struct {
		config Config
		roots  *x509.CertPool
		works  bool
	}{
		"no CA":              {Config{}, nil, false},
		"the option's CA":    {Config{}, roots, true},
		"OriginTLS's CA":     {Config{OriginTLS: &tls.Config{RootCAs: roots}}, nil, true},
		"the option wins":    {Config{OriginTLS: &tls.Config{RootCAs: roots}}, x509.NewCertPool(), false},
		"HTTP/2 is asked":    {Config{OriginTLS: &tls.Config{NextProtos: []string{"h2"}}}, roots, true},
		"the caller's check": {Config{OriginTLS: &tls.Config{VerifyConnection: unpinned}}, roots, false},
		"another name":       {Config{OriginTLS: &tls.Config{ServerName: "other.test"}}, roots, false},
		"the profile":        {Config{TLS: TLSProfile{MinVersion: tls.VersionTLS13}}, roots, false},
	} {
		result := directDialer(t, c.config).Probe(t.Context(), server.URL, ProbeOptions{RootCAs: c.roots})
		failure := result.Failure
		if c.works && (failure != nil || result.Status != http.StatusOK || !result.Certificate.Expiry.Equal(server.Certificate().NotAfter)) {
			t.Errorf("%s: got %+v", name, result)
		}
		if !c.works && (failure == nil || failure.Hop != HopTarget || !errors.Is(failure, TLSFailure) || result.Advice == "") {
			t.Errorf("%s: got %+v, want the target's TLS to fail", name, result)
		}
	}
}

func TestAProbeGoesByTheLastReload(t *testing.T) {
	server, roots := startTarget(t, func(http.ResponseWriter, *http.Request) {})
	d := directDialer(t, Config{})
	err := d.Reload(Config{OriginTLS: &tls.Config{RootCAs: roots}, Routing: Routing{DirectDeny: []netip.Prefix{}}})
	if err != nil {
		t.Fatal(err)
	}
	if failure := d.Probe(t.Context(), server.URL, ProbeOptions{}).Failure; failure != nil {
		t.Error(failure)
	}
}

func TestAProbeOfAMalformedURLShowsNoPassword(t *testing.T) {
	failure := directDialer(t, Config{}).Probe(t.Context(), "https://bob:secret@[", ProbeOptions{}).Failure
	if failure == nil || failure.Hop != HopClient || failure.Cause != BadRequest || strings.Contains(failure.Error(), "secret") {
		t.Errorf("got %v", failure)
	}
}

func TestACanceledProbeBlamesNoTarget(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	server, roots := startTarget(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	start := time.Now()
	failure := directDialer(t, Config{}).Probe(ctx, server.URL, ProbeOptions{RootCAs: roots}).Failure
	if failure == nil || failure.Hop != HopClient || failure.Cause != Canceled || time.Since(start) > 5*time.Second {
		t.Errorf("got %v after %v", failure, time.Since(start))
	}
}

func TestAProbeThatRunsOutOfTimeSaysSo(t *testing.T) {
	server, roots := startTarget(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	failure := directDialer(t, Config{}).Probe(ctx, server.URL, ProbeOptions{RootCAs: roots}).Failure
	if failure == nil || failure.Hop != HopTarget || failure.Cause != Timeout {
		t.Errorf("got %v", failure)
	}
}

// An importer's own LDAP client shares that package.
func TestImportingLeavesTheBERLimitAlone(t *testing.T) {
	const itsDefault = 1000
	if ber.MaxNestingDepth != itsDefault {
		t.Errorf("the limit is %d", ber.MaxNestingDepth)
	}
}
