package secrets

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"

	"github.com/kegress/kegress/tunnel"
)

// Proxy is what the files of one upstream proxy hold.
type Proxy struct {
	// TLS is for an https:// proxy.
	TLS *tls.Config

	credentials *[2]string // nil without a file
}

// LoadProxy reads a proxy's CA and credentials, either of which may be unset. name is for errors.
func LoadProxy(name string, ca PEM, credentialsFile string) (Proxy, error) {
	p := Proxy{TLS: &tls.Config{ClientSessionCache: tls.NewLRUClientSessionCache(2)}}
	var err error
	if p.TLS.RootCAs, err = LoadRoots(ca, "the "+name+" CA"); err != nil {
		return p, err
	}
	if credentialsFile == "" {
		return p, nil
	}
	data, err := os.ReadFile(credentialsFile)
	if err != nil {
		return p, fmt.Errorf("the %s credentials: %w", name, err)
	}
	line := strings.Trim(strings.TrimPrefix(string(data), byteOrderMark), "\r\n")
	user, password, ok := strings.Cut(line, ":")
	if !ok || strings.ContainsAny(line, "\r\n\x00") {
		return p, fmt.Errorf("the %s credentials: %s must hold one line of UTF-8, user:password", name, credentialsFile)
	}
	p.credentials = &[2]string{user, password}
	return p, nil
}

// LoadRoots returns the system's roots and ca, or nil for the system's alone. what is for errors.
func LoadRoots(ca PEM, what string) (*x509.CertPool, error) {
	if !ca.IsSet() {
		return nil, nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	_, _, err = ca.addTo(roots, what)
	return roots, err
}

// Apply returns u with the file's credentials, if there is a file.
func (p Proxy) Apply(u tunnel.ProxyURL) tunnel.ProxyURL {
	if p.credentials == nil {
		return u
	}
	return u.WithCredentials(p.credentials[0], p.credentials[1])
}
