package proxy

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
)

const byteOrderMark = "\ufeff"

// identity is what the tunnel's mTLS needs.
type identity struct {
	tls                  *tls.Config
	digest               [sha256.Size]byte
	certExpiry, caExpiry time.Time
	notBefore            time.Time
}

func (k Konnectivity) needsIdentity() bool { return !k.Disabled && k.UDS == "" }

func (k Konnectivity) checkIdentity() error {
	if k.needsIdentity() && (!k.CA.isSet() || !k.Cert.isSet() || !k.Key.isSet()) {
		return errors.New("a Konnectivity server's address needs a CA, a certificate and a key")
	}
	return nil
}

func loadIdentity(k Konnectivity) (*identity, error) {
	roots := x509.NewCertPool()
	ca, caExpiry, err := k.CA.addTo(roots, "the Konnectivity CA")
	if err != nil {
		return nil, err
	}
	cert, err := k.Cert.read("the client certificate")
	if err != nil {
		return nil, err
	}
	key, err := k.Key.read("the client key")
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", k.Cert.describe("the client certificate"), k.Key.describe("key"), err)
	}
	return &identity{
		tls: &tls.Config{
			RootCAs: roots,
			// Offered even if the server names other CAs, so that it says what is wrong.
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
			MinVersion:           tls.VersionTLS12,
		},
		digest:     sha256.Sum256(slices.Concat(ca, cert, key)),
		certExpiry: pair.Leaf.NotAfter, caExpiry: caExpiry, notBefore: pair.Leaf.NotBefore,
	}, nil
}

func (id *identity) warnings(now time.Time) (found []string) {
	if now.After(id.certExpiry) {
		found = append(found, "the client certificate expired on "+id.certExpiry.Format(time.RFC3339))
	}
	if now.Before(id.notBefore) {
		found = append(found, "the client certificate is not valid until "+id.notBefore.Format(time.RFC3339))
	}
	if now.After(id.caExpiry) {
		found = append(found, "the Konnectivity CA expired on "+id.caExpiry.Format(time.RFC3339))
	}
	return found
}

func (p PEM) isSet() bool { return p.File != "" || len(p.Bytes) > 0 }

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
