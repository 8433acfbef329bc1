// Package secrets reads certificates, keys and a proxy's credentials. Its errors name files, never their content.
package secrets

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"time"
)

const byteOrderMark = "\ufeff"

// Files is one end's part in mutual TLS: the CA of its peers, and its own certificate and key.
type Files struct{ CA, Cert, Key PEM }

// IsSet reports whether all three are given.
func (f Files) IsSet() bool { return f.CA.IsSet() && f.Cert.IsSet() && f.Key.IsSet() }

// Identity is what mutual TLS needs.
type Identity struct {
	TLS *tls.Config
	// Digest changes when any of the three parts does.
	Digest               [sha256.Size]byte
	CertExpiry, CAExpiry time.Time
}

// LoadIdentity reads a client's identity. ca and whose name the parts in errors.
func LoadIdentity(files Files, ca, whose string) (*Identity, error) {
	roots := x509.NewCertPool()
	bundle, caExpiry, err := files.CA.addTo(roots, ca)
	if err != nil {
		return nil, err
	}
	pair, text, err := loadPair(whose, files.Cert, files.Key)
	if err != nil {
		return nil, err
	}
	return &Identity{
		TLS: &tls.Config{
			RootCAs: roots,
			// Offered even if the server names other CAs, so that it says what is wrong.
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
		},
		Digest:     sha256.Sum256(slices.Concat(bundle, text)),
		CertExpiry: chainExpiry(pair), CAExpiry: caExpiry,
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
		err = fmt.Errorf("%s and %s: %s: %w", certPEM.describe(whose+" certificate"), keyPEM.describe("key"), explainPair(cert, key), err)
	}
	return pair, slices.Concat(cert, key), err
}

func explainPair(cert, key []byte) string {
	switch {
	case !bytes.Contains(cert, []byte("BEGIN CERTIFICATE")):
		return "the first holds no PEM certificate"
	case !bytes.Contains(key, []byte("PRIVATE KEY")):
		return "the second holds no PEM private key"
	case bytes.Contains(key, []byte("ENCRYPTED")):
		return "the key has a passphrase, which kegress cannot enter"
	}
	return "the key must be that of the file's first certificate"
}

// chainExpiry is when the first of its certificates expires.
func chainExpiry(pair tls.Certificate) time.Time {
	expiry := pair.Leaf.NotAfter
	for _, der := range pair.Certificate[1:] {
		if cert, err := x509.ParseCertificate(der); err == nil && cert.NotAfter.Before(expiry) {
			expiry = cert.NotAfter
		}
	}
	return expiry
}
