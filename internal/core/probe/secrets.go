package probe

import (
	"encoding/base64"
	"net/url"
	"slices"
	"strings"

	"github.com/kegress/kegress/internal/core/dialer"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/internal/core/secrets"
	"github.com/kegress/kegress/tunnel"
)

// secretsOf lists what a far end may have been sent, and could repeat in a URL: the query, and a proxy's credentials.
func secretsOf(u url.URL, settings dialer.Config) (all []string) {
	for _, pair := range strings.FieldsFunc(u.RawQuery, func(r rune) bool { return r == '&' || r == ';' }) {
		value := pair[strings.IndexByte(pair, '=')+1:]
		unescaped, _ := url.QueryUnescape(value)
		all = append(all, value, unescaped)
	}
	for _, upstream := range []route.Upstream{settings.CustomerProxy, settings.ManagementProxy} {
		file, _ := secrets.LoadProxy("", secrets.PEM{}, upstream.CredentialsFile) // the dial reports it
		for _, raw := range []string{upstream.HTTP, upstream.HTTPS} {
			parsed, _ := tunnel.ParseProxyURL(raw)
			basic := strings.TrimPrefix(file.Apply(parsed).Authorization(), "Basic ")
			plain, _ := base64.StdEncoding.DecodeString(basic)
			user, password, _ := strings.Cut(string(plain), ":")
			all = append(all, strings.TrimRight(basic, "="), user, password)
		}
	}
	// A shorter one would be found in any path, and be told by that.
	const shortest = 4
	return slices.DeleteFunc(all, func(secret string) bool { return len(secret) < shortest })
}

// showPath returns the path of a URL that the far end has chosen, unless it repeats a secret.
func (p *probe) showPath(u *url.URL) string {
	path, _, _ := strings.Cut(u.EscapedPath(), ";")
	if slices.ContainsFunc(p.secrets, func(secret string) bool { return strings.Contains(path, secret) || strings.Contains(u.Path, secret) }) {
		return "/..."
	}
	return path
}

// showURL returns a URL of the far end's without its credentials and query.
func (p *probe) showURL(raw string) string {
	u, err := url.Parse(raw)
	if err != nil || u.Opaque != "" {
		return "(malformed)"
	}
	return shorten((&url.URL{Scheme: u.Scheme, Host: u.Host}).String()+p.showPath(u), maxName)
}
