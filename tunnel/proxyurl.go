package tunnel

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/kegress/kegress/internal/base/target"
)

// ProxyURL locates an HTTP proxy. However it is printed, its credentials do not show.
type ProxyURL struct {
	// Address is "host:port".
	Address string
	// TLS is set for an https:// proxy.
	TLS bool
	// A pointer, because fmt prints unexported fields but follows no pointer in one.
	authorization *string
}

// ParseProxyURL reads [http[s]://][user[:password]@]host[:port]. Credentials
// may hold any character; only "%" must be escaped. An error quotes nothing of s.
func ParseProxyURL(s string) (ProxyURL, error) {
	u, err := parseProxyURL(strings.TrimSpace(s))
	if err != nil {
		return ProxyURL{}, fmt.Errorf("%w; write http://host:port or https://user:password@host:port", err)
	}
	return u, nil
}

func parseProxyURL(s string) (u ProxyURL, err error) {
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
	} else if lower := strings.ToLower(s); strings.HasPrefix(lower, "http:/") || strings.HasPrefix(lower, "https:/") ||
		strings.HasPrefix(lower, "http//") || strings.HasPrefix(lower, "https//") {
		return u, errors.New(`the scheme must be followed by "://"`)
	}
	if at := strings.LastIndexByte(s, '@'); at >= 0 {
		user, password, _ := strings.Cut(s[:at], ":")
		user, err1 := url.PathUnescape(user)
		password, err2 := url.PathUnescape(password)
		if err1 != nil || err2 != nil {
			return u, errors.New(`a "%" in the user or password must be written "%25"`)
		}
		if strings.Contains(user, ":") {
			return u, errors.New(`Basic authentication cannot carry a ":" in the user`) //nolint:staticcheck // Basic is a name
		}
		u, s = u.WithCredentials(user, password), s[at+1:]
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

// WithCredentials returns u with a user and password, taken as they are.
func (u ProxyURL) WithCredentials(user, password string) ProxyURL {
	value := "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
	u.authorization = &value
	return u
}

// Authorization returns the Proxy-Authorization value, or "".
func (u ProxyURL) Authorization() string {
	if u.authorization == nil {
		return ""
	}
	return *u.authorization
}

// String returns the URL with "xxxxx" for any credentials.
func (u ProxyURL) String() string {
	prefix := "http://"
	if u.TLS {
		prefix = "https://"
	}
	if u.authorization != nil {
		prefix += "xxxxx@"
	}
	return prefix + u.Address
}
