package httpproxy

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/kegress/kegress/internal/base/target"
)

// URL is a proxy's. It holds credentials, so it is never printed.
type URL struct {
	Address string
	TLS     bool
	User    *url.Userinfo // nil if there is none
}

// ParseURL reads what tunnel.ParseProxyURL describes. An error quotes nothing of s.
func ParseURL(s string) (u URL, err error) {
	if perScheme.MatchString(s) {
		return u, errors.New(`it is a list of proxies by scheme, as Windows writes it, but only one URL can be used`)
	}
	if isProxyList(s) {
		return u, errors.New(`it is a list of proxies, but only one can be used (if it is one, percent-encode its password)`)
	}
	port := uint16(80)
	// A colon before "://" means that it is part of a password.
	if scheme, rest, ok := strings.Cut(s, "://"); ok && !strings.Contains(scheme, ":") {
		switch s = rest; strings.ToLower(scheme) {
		case "http":
		case "https":
			u.TLS, port = true, 443
		default:
			return u, errors.New("the scheme must be http or https")
		}
		if secondScheme.MatchString(s) {
			return u, errors.New("it has its scheme twice")
		}
	} else if lower := strings.ToLower(s); strings.HasPrefix(lower, "http:/") || strings.HasPrefix(lower, "https:/") ||
		strings.HasPrefix(lower, "http//") || strings.HasPrefix(lower, "https//") {
		return u, errors.New(`the scheme must be followed by "://"`)
	}
	if at := strings.LastIndexByte(s, '@'); at >= 0 {
		if endsInPath(s[:at], s[at+1:]) {
			return u, errors.New(`a proxy URL has no path or query (if the "@" ends credentials, percent-encode their "/", "?" and "#")`)
		}
		user, password, _ := strings.Cut(s[:at], ":")
		user, err1 := url.PathUnescape(user)
		password, err2 := url.PathUnescape(password)
		if err1 != nil || err2 != nil {
			return u, errors.New(`a "%" in the user or password must be written "%25"`)
		}
		if strings.Contains(user, ":") {
			return u, errors.New(`Basic authentication cannot carry a ":" in the user`) //nolint:staticcheck // Basic is a name
		}
		u.User, s = url.UserPassword(user, password), s[at+1:]
	}
	if s = strings.TrimSuffix(s, "/"); strings.ContainsAny(s, "/?#") {
		return u, errors.New("a proxy URL has no path or query")
	}
	t, err := target.ParseDefault(s, port)
	if err != nil {
		return u, err
	}
	u.Address = t.String()
	return u, nil
}

var (
	perScheme    = regexp.MustCompile(`(?i)^(https?|ftp|socks)=`)
	proxyScheme  = regexp.MustCompile(`(?i)^(https?|ftp|socks[45]?[ah]?)(://|=)`)
	secondScheme = regexp.MustCompile(`(?i)^(https?|socks[45]?[ah]?)(:/|//)`)
	hasPassword  = regexp.MustCompile(`:.*@`)
	hasQuery     = regexp.MustCompile(`^[^:]*(:\d+)?[^:]*\?\w+=`)
)

// isProxyList reports whether a separator in s follows a whole proxy. Read as
// one URL, a list would send the first proxy's password to the last. Before
// the last "@" a separator may also be part of a password, so there it takes
// more than a word to make a proxy.
func isProxyList(s string) bool {
	items := strings.FieldsFunc(proxyScheme.ReplaceAllString(s, ""), func(r rune) bool {
		return r == ',' || r == ';' || r == '|' || unicode.IsSpace(r)
	})
	for i := 1; i < len(items); i++ {
		before, after := strings.Join(items[:i], ","), strings.Join(items[i:], ",")
		item := proxyScheme.ReplaceAllString(items[i-1], "")
		at := strings.LastIndexByte(item, '@')
		host := shapeOf(item[at+1:])
		switch {
		case !host.valid:
		case !strings.Contains(after, "@"),
			proxyScheme.MatchString(after) && (i == 1 || at >= 0),
			host.port != "" && hasPassword.MatchString(before),
			(host.port != "" || host.qualified) && hasPassword.MatchString(after):
			return true
		}
	}
	return false
}

// endsInPath reports whether what stands before a URL's last "@" is a proxy
// and the start of its path, rather than credentials. "bob:2024#ab@proxy:3128"
// could be either, and is taken for credentials.
func endsInPath(before, after string) bool {
	lastHasPort := shapeOf(after).port != ""
	inPassword := false
	for part := range strings.SplitSeq(before, "@") {
		if end := strings.IndexAny(part, "/?#"); end >= 0 {
			host := shapeOf(part[:end])
			switch {
			case !host.valid:
			case inPassword:
				if host.port != "" || host.qualified {
					return true
				}
			case hasQuery.MatchString(part):
				return true
			case host.port == "" && strings.Contains(before, ":"):
				// A user such as "corp.example/bob", and a password.
			case !lastHasPort, host.port == "" && host.qualified, slices.Contains(usualProxyPorts, host.port):
				return true
			}
		}
		inPassword = inPassword || strings.Contains(part, ":")
	}
	return false
}

var usualProxyPorts = []string{"80", "443", "3128", "8080", "8443"}

// hostShape says how much some text looks like a proxy's host and port.
type hostShape struct {
	valid     bool
	qualified bool // an address, or a name with a dot
	port      string
}

func shapeOf(text string) hostShape {
	text = strings.TrimSuffix(text, "/")
	t, err := target.ParseDefault(text, 80)
	if err != nil || strings.HasSuffix(text, ":") {
		return hostShape{}
	}
	_, port := target.Split(text)
	return hostShape{valid: true, qualified: strings.ContainsAny(t.Host, ".:"), port: port}
}
