package route

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/noproxy"
	"github.com/kegress/kegress/tunnel"
)

// Unusable is shown in place of a URL that is.
const Unusable = "(unusable)"

// Proxy is one proxy URL.
type Proxy struct {
	URL    tunnel.ProxyURL
	Target target.Target
	Hop    fault.Hop
	// Shown is the URL without credentials.
	Shown string
	// Unusable says what is wrong with a URL that was let pass.
	Unusable error
}

// proxyPair is a parsed Upstream. Either proxy may be nil.
type proxyPair struct {
	http, https *Proxy
	noProxy     *noproxy.List
	warnings    []string
}

func parseProxies(config Upstream, hop fault.Hop) (p proxyPair, err error) {
	if p.http, err = p.parse(config.HTTP, HTTP, hop, config.Lenient); err != nil {
		return p, err
	}
	if p.https, err = p.parse(config.HTTPS, HTTPS, hop, config.Lenient); err != nil {
		return p, err
	}
	var warnings []noproxy.Warning
	p.noProxy, warnings = noproxy.Parse(config.NoProxy)
	for _, w := range warnings {
		p.warnings = append(p.warnings, fmt.Sprintf("%s NO_PROXY: %s", hop, w))
	}
	return p, nil
}

func (p *proxyPair) parse(raw string, class Class, hop fault.Hop, lenient bool) (*Proxy, error) {
	if strings.TrimSpace(raw) == "" {
		return nil, nil
	}
	what := fmt.Sprintf("the %s URL for %s", hop, class)
	u, err := tunnel.ParseProxyURL(raw)
	if err != nil && lenient {
		if bare, bareErr := tunnel.ParseProxyURL(withoutPath(raw)); bareErr == nil {
			u, err = bare, nil
			p.warnings = append(p.warnings, what+" has a path or query, which is ignored")
		}
	}
	switch {
	case err == nil:
		t, err := target.Parse(u.Address)
		return &Proxy{URL: u, Target: t, Hop: hop, Shown: u.String()}, err
	case !lenient:
		return nil, fmt.Errorf("%s: %w", what, err)
	}
	p.warnings = append(p.warnings, fmt.Sprintf("%s cannot be used, so the streams that need it fail: %s", what, err))
	return &Proxy{Hop: hop, Shown: Unusable, Unusable: fmt.Errorf("%s: %w", what, err)}, nil
}

// withoutPath cuts a URL where net/url ends its authority, unless an "@" or a
// second URL follows: the rest might then be part of a password, or another proxy.
func withoutPath(raw string) string {
	start := 0
	if i := strings.Index(raw, "://"); i >= 0 {
		start = i + len("://")
	}
	end := strings.IndexAny(raw[start:], "/?#")
	if end < 0 || strings.Contains(raw[start+end:], "@") || strings.Contains(raw[start:], "://") {
		return raw
	}
	return raw[:start+end]
}

// exact returns the proxy set for class. All but plain HTTP count as https.
func (p proxyPair) exact(class Class) *Proxy {
	if class == HTTP {
		return p.http
	}
	return p.https
}

// either is for a rule, which asks for a proxy whatever the class.
func (p proxyPair) either(class Class) *Proxy { return cmp.Or(p.exact(class), p.https, p.http) }

func (p proxyPair) isHost(host string) bool {
	return p.http != nil && p.http.Target.Host == host || p.https != nil && p.https.Target.Host == host
}
