// Package pki issues throwaway certificates.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"time"
)

// CA is a certificate authority.
type CA struct {
	// PEM is its certificate.
	PEM  []byte
	Pool *x509.CertPool

	cert *x509.Certificate
	key  crypto.Signer
	rsa  bool
}

// Pair is a certificate and its key.
type Pair struct {
	TLS       tls.Certificate
	Cert, Key []byte
}

// must is for operations that fail only if the system has no randomness.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// New makes a CA. With useRSA its keys are RSA-2048, as HyperShift's are;
// otherwise P-256, which is quicker to generate.
func New(name string, useRSA bool) *CA {
	ca := &CA{rsa: useRSA, Pool: x509.NewCertPool()}
	ca.key = ca.newKey()
	ca.cert = &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		NotBefore: time.Now().Add(-48 * time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
	}
	der := must(x509.CreateCertificate(rand.Reader, ca.cert, ca.cert, ca.key.Public(), ca.key))
	ca.cert, ca.PEM = must(x509.ParseCertificate(der)), encode("CERTIFICATE", der)
	ca.Pool.AddCert(ca.cert)
	return ca
}

func (ca *CA) newKey() crypto.Signer {
	if ca.rsa {
		return must(rsa.GenerateKey(rand.Reader, 2048))
	}
	return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

// Issue makes a certificate, for client or server, for some names and addresses.
func (ca *CA) Issue(hosts ...string) Pair { return ca.IssueUntil(ca.cert.NotAfter, hosts...) }

// IssueToClient makes one as HyperShift's agents and sidecars have: for clients only, with no DNS name.
func (ca *CA) IssueToClient(name string) Pair {
	return ca.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: ca.cert.NotBefore, NotAfter: ca.cert.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

// IssueUntil is Issue with an expiry, which may be up to two days ago.
func (ca *CA) IssueUntil(expiry time.Time, hosts ...string) Pair {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: hosts[0]}, NotBefore: ca.cert.NotBefore, NotAfter: expiry,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return ca.sign(template)
}

// IssueBelow makes a certificate under an intermediate that expires on its own date. The pair has both.
func (ca *CA) IssueBelow(expiry time.Time, hosts ...string) Pair {
	middle := ca.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "intermediate"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign, NotBefore: ca.cert.NotBefore, NotAfter: expiry,
	})
	key, _ := middle.TLS.PrivateKey.(crypto.Signer)
	pair := (&CA{cert: middle.TLS.Leaf, key: key}).IssueUntil(ca.cert.NotAfter, hosts...)
	pair.Cert, pair.TLS.Certificate = append(pair.Cert, middle.Cert...), append(pair.TLS.Certificate, middle.TLS.Certificate...)
	return pair
}

func (ca *CA) sign(template *x509.Certificate) Pair {
	key := ca.newKey()
	p := Pair{
		Cert: encode("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, ca.cert, key.Public(), ca.key))),
		Key:  encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))),
	}
	p.TLS = must(tls.X509KeyPair(p.Cert, p.Key))
	return p
}

// Write saves p as prefix.crt and prefix.key.
func (p Pair) Write(prefix string) error {
	if err := os.WriteFile(prefix+".crt", p.Cert, 0o600); err != nil {
		return err
	}
	return os.WriteFile(prefix+".key", p.Key, 0o600)
}
