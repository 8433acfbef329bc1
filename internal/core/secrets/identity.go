// Package secrets reads certificates, keys and a proxy's credentials. Its errors name files, never their content.
package secrets

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"slices"
	"time"
)

const byteOrderMark = "\ufeff"

// PEM is certificates or a key, in a file or in memory.
type PEM struct {
	File  string
	Bytes []byte
}

// Identity is what mutual TLS needs.
type Identity struct {
	TLS *tls.Config
	// Digest changes when any of the three parts does.
	Digest               [sha256.Size]byte
	CertExpiry, CAExpiry time.Time
	notBefore            time.Time
}

// LoadIdentity reads a client's identity for the Konnectivity server.
func LoadIdentity(caPEM, certPEM, keyPEM PEM) (*Identity, error) {
	roots := x509.NewCertPool()
	ca, caExpiry, err := caPEM.addTo(roots, "the Konnectivity CA")
	if err != nil {
		return nil, err
	}
	pair, text, err := loadPair("the client", certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	return &Identity{
		TLS: &tls.Config{
			RootCAs: roots,
			// Offered even if the server names other CAs, so that it says what is wrong.
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
		},
		Digest:     sha256.Sum256(slices.Concat(ca, text)),
		CertExpiry: pair.Leaf.NotAfter, CAExpiry: caExpiry, notBefore: pair.Leaf.NotBefore,
	}, nil
}

// loadPair also returns what it has read. whose is for errors.
func loadPair(whose string, certPEM, keyPEM PEM) (pair tls.Certificate, text []byte, err error) {
	cert, err := certPEM.read(whose + " certificate")
	if err != nil {
		return pair, nil, err
	}
	key, err := keyPEM.read(whose + " key")
	if err != nil {
		return pair, nil, err
	}
	if pair, err = tls.X509KeyPair(cert, key); err != nil {
		err = fmt.Errorf("%s and %s: %w", certPEM.describe(whose+" certificate"), keyPEM.describe("key"), err)
	}
	return pair, slices.Concat(cert, key), err
}

// Warnings lists the certificates that are not valid now.
func (id *Identity) Warnings(now time.Time) (found []string) {
	if now.After(id.CertExpiry) {
		found = append(found, "the client certificate expired on "+id.CertExpiry.Format(time.RFC3339))
	}
	if now.Before(id.notBefore) {
		found = append(found, "the client certificate is not valid until "+id.notBefore.Format(time.RFC3339))
	}
	if now.After(id.CAExpiry) {
		found = append(found, "the Konnectivity CA expired on "+id.CAExpiry.Format(time.RFC3339))
	}
	return found
}

// IsSet reports whether p is given either way.
func (p PEM) IsSet() bool { return p.File != "" || len(p.Bytes) > 0 }

func (p PEM) describe(what string) string {
	if p.File == "" {
		return what
	}
	return what + " " + p.File
}

func (p PEM) read(what string) ([]byte, error) {
	data := p.Bytes
	if p.File != "" {
		if len(data) > 0 {
			return nil, fmt.Errorf("%s is given both as a file and as bytes", what)
		}
		var err error
		if data, err = os.ReadFile(p.File); err != nil {
			return nil, fmt.Errorf("%s: %w", what, err)
		}
	}
	return bytes.TrimPrefix(data, []byte(byteOrderMark)), nil
}

// addTo adds a bundle to pool, and returns it and when its last certificate expires.
func (p PEM) addTo(pool *x509.CertPool, what string) (data []byte, expiry time.Time, err error) {
	if data, err = p.read(what); err != nil {
		return nil, expiry, err
	}
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		// As in crypto/x509, one odd entry does not spoil a bundle.
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			pool.AddCert(cert)
			if cert.NotAfter.After(expiry) {
				expiry = cert.NotAfter
			}
		}
	}
	if expiry.IsZero() {
		return nil, expiry, fmt.Errorf("%s holds no PEM certificate", p.describe(what))
	}
	return data, expiry, nil
}
