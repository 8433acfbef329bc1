package tunnel

import (
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/kegress/kegress/internal/tunnel/httpproxy"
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
// may hold any character; only "%" must be escaped. What reads as a list of
// proxies, or as a proxy with "@" in its path, is refused; a password of that
// shape needs escapes too. An error quotes nothing of s.
func ParseProxyURL(s string) (ProxyURL, error) {
	parsed, err := httpproxy.ParseURL(strings.TrimSpace(s))
	if err != nil {
		return ProxyURL{}, fmt.Errorf("%w; write http://host:port or https://user:password@host:port", err)
	}
	u := ProxyURL{Address: parsed.Address, TLS: parsed.TLS}
	if parsed.User != nil {
		password, _ := parsed.User.Password()
		u = u.WithCredentials(parsed.User.Username(), password)
	}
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
