package proxy

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/noproxy"
	"github.com/kegress/kegress/tunnel"
)

// upstream is one proxy URL.
type upstream struct {
	url    tunnel.ProxyURL
	target target.Target
	shown  string
	hop    Hop
	tls    *tls.Config
}

// proxyPair is a parsed Upstream. Either proxy may be nil.
type proxyPair struct {
	http, https *upstream
	noProxy     *noproxy.List
	warnings    []string
}

func parseProxies(config Upstream, hop Hop) (p proxyPair, err error) {
	if p.http, err = parseUpstream(config.HTTP, hop); err != nil {
		return p, fmt.Errorf("the %s URL for http: %w", hop, err)
	}
	if p.https, err = parseUpstream(config.HTTPS, hop); err != nil {
		return p, fmt.Errorf("the %s URL for https: %w", hop, err)
	}
	var warnings []noproxy.Warning
	p.noProxy, warnings = noproxy.Parse(config.NoProxy)
	for _, w := range warnings {
		p.warnings = append(p.warnings, fmt.Sprintf("%s NO_PROXY: %s", hop, w))
	}
	return p, nil
}

func parseUpstream(raw string, hop Hop) (*upstream, error) {
	if strings.TrimSpace(raw) == "" {
		return nil, nil
	}
	u, err := tunnel.ParseProxyURL(raw)
	if err != nil {
		return nil, err
	}
	t, err := target.Parse(u.Address)
	return &upstream{url: u, target: t, shown: u.String(), hop: hop}, err
}

// exact returns the proxy set for class. All but plain HTTP count as https.
func (p proxyPair) exact(class Class) *upstream {
	if class == HTTP {
		return p.http
	}
	return p.https
}

// either is for a rule, which asks for a proxy whatever the class.
func (p proxyPair) either(class Class) *upstream { return cmp.Or(p.exact(class), p.https, p.http) }

func (p proxyPair) isHost(host string) bool {
	return p.http != nil && p.http.target.Host == host || p.https != nil && p.https.target.Host == host
}

// load reads the pair's files. It must run before the pair is shared.
func (p proxyPair) load(config Upstream, hop Hop) error {
	secure := &tls.Config{ClientSessionCache: tls.NewLRUClientSessionCache(2)}
	if config.CA.isSet() {
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		if _, _, err := config.CA.addTo(roots, "the "+string(hop)+" CA"); err != nil {
			return err
		}
		secure.RootCAs = roots
	}
	var user, password string
	if config.CredentialsFile != "" {
		var err error
		if user, password, err = readCredentials(config.CredentialsFile); err != nil {
			return fmt.Errorf("the %s credentials: %w", hop, err)
		}
	}
	for _, u := range []*upstream{p.http, p.https} {
		if u == nil {
			continue
		}
		if u.tls = secure; config.CredentialsFile != "" {
			u.url = u.url.WithCredentials(user, password)
		}
	}
	return nil
}

func readCredentials(path string) (user, password string, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", "", err
	}
	line := strings.Trim(strings.TrimPrefix(string(data), byteOrderMark), "\r\n")
	user, password, ok := strings.Cut(line, ":")
	if !ok || strings.ContainsAny(line, "\r\n\x00") {
		return "", "", fmt.Errorf("%s must hold one line of UTF-8, user:password", path)
	}
	return user, password, nil
}
