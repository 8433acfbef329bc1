package inject

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/kegress/kegress/internal/app/config"
)

// OAuthApp is the label "app" of the OAuth server's pods.
const OAuthApp = "oauth-openshift"

// MakesLogins reports whether p is the OAuth server's.
func (p *Pod) MakesLogins() bool { return valueOf(p.Metadata).Labels["app"] == OAuthApp }

func isWeb(url string) bool {
	scheme, _, _ := strings.Cut(strings.ToLower(url), "://")
	return scheme == "http" || scheme == "https"
}

// sidecarFor returns the one that the OAuth server would use for a URL. p must have one.
func (p *Pod) sidecarFor(url string) sidecar {
	wanted := config.SOCKS5
	if isWeb(url) {
		wanted = config.HTTPS
	}
	all := p.sidecars()
	return all[max(0, slices.IndexFunc(all, func(s sidecar) bool { return s.preset == wanted }))]
}

// monitorsOf returns those of the URLs that are for s. Other pods than the OAuth server's make no logins.
func (p *Pod) monitorsOf(s sidecar, urls []string) []string {
	if !p.MakesLogins() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(urls), func(url string) bool { return p.sidecarFor(url).path != s.path })
}

// Monitors returns the URLs that p's sidecars probe, and the text of their CAs.
func (p *Pod) Monitors() (urls []string, ca string) {
	for _, s := range p.sidecars() {
		urls = append(urls, config.SplitMonitors(s.value(config.EnvName("monitor")))...)
	}
	return urls, valueOf(p.Metadata).Annotations[caName]
}

// Listener is where a sidecar serves its pod.
type Listener struct {
	Container, Port string
	// SOCKS5 is unset for an HTTP proxy.
	SOCKS5 bool
}

// ListenerFor returns the one by which a login to a URL leaves p, which must have a sidecar.
func (p *Pod) ListenerFor(url string) Listener {
	s := p.sidecarFor(url)
	flags := config.New(s.preset).Flags()
	flags.SetOutput(io.Discard)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	_ = flags.Parse(s.args) // a sidecar that cannot read them serves nowhere
	port, _, _ := strings.Cut(flags.Lookup("serving-port").Value.String(), ",")
	return Listener{s.Name, port, s.preset == config.SOCKS5}
}

// bypassesSidecars reports whether the OAuth server's own NO_PROXY has a URL's host.
func (p *Pod) bypassesSidecars(raw string) bool {
	u, err := url.Parse(raw)
	if err != nil || !isWeb(raw) {
		return false
	}
	return slices.ContainsFunc(p.Spec.Containers, func(c container) bool {
		if _, isSidecar := asSidecar(c, ""); isSidecar || !c.sets("HTTPS_PROXY") {
			return false
		}
		const local = "http://127.0.0.1"
		by, _ := (&httpproxy.Config{HTTPProxy: local, HTTPSProxy: local, NoProxy: c.value("NO_PROXY")}).ProxyFunc()(u)
		return by == nil
	})
}

const maxURL = 512

var (
	plainHost = regexp.MustCompile(`^(\w[\w.-]*|\[[0-9A-Fa-f:.]+\])(:\d+)?$`)
	// notPlain is all that could mean something to a list, a variable or a flag.
	notPlain = regexp.MustCompile(`[^\w/.~%-]`)
)

// probeURL makes a tenant's URL anew from its scheme, host and path. Credentials, queries and an LDAP search are left behind.
func probeURL(raw string, isLDAP, insecure bool) (string, error) {
	u, err := url.Parse(raw)
	if err != nil || !plainHost.MatchString(u.Host) {
		return "", errors.New("its URL has no host that can be read")
	}
	probed := u.Scheme + "://" + u.Host
	switch {
	case isLDAP && u.Scheme == "ldap" && insecure: // a probe of the URL would try StartTLS, which logins do not
		probed = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "389"))
	case isLDAP && (u.Scheme == "ldap" || u.Scheme == "ldaps"):
	case !isLDAP && isWeb(raw):
		probed += notPlain.ReplaceAllStringFunc(u.EscapedPath(), func(c string) string { return fmt.Sprintf("%%%02X", c) })
	default:
		return "", errors.New("its URL's scheme does not fit its type")
	}
	if len(probed) > maxURL {
		return "", fmt.Errorf("its URL is longer than %d bytes", maxURL)
	}
	return probed, nil
}
