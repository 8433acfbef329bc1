package secrets

import (
	"crypto/ecdsa"
	"crypto/fips140"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
)

// LoadGateway takes any certificate from the CA for a gateway's, or only one for name if that is set.
// crypto/tls cannot check that itself: HyperShift's agent certificate is for clients, and has no DNS name.
func LoadGateway(files Files, name string) (*Identity, error) {
	id, err := LoadIdentity(files, "the gateway's CA", "the gateway's client")
	if err != nil {
		return nil, err
	}
	id.TLS.InsecureSkipVerify, id.TLS.DynamicRecordSizingDisabled = true, true
	id.TLS.VerifyConnection = func(state tls.ConnectionState) error {
		if err := verifyChain(state.PeerCertificates, id.TLS.RootCAs); err != nil || name == "" {
			return err
		}
		return requireName(state.PeerCertificates[0], []string{name})
	}
	return id, nil
}

func verifyChain(sent []*x509.Certificate, roots *x509.CertPool) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}}
	for _, cert := range sent[1:] { // crypto/tls refuses a server that sends none
		options.Intermediates.AddCert(cert)
	}
	chains, err := sent[0].Verify(options)
	if err == nil && fips140.Enabled() && !slices.ContainsFunc(chains, approved) {
		return errors.New("the gateway's certificate or its CA has a key that FIPS 140-3 does not allow")
	}
	return err
}

// approved is the check that crypto/tls makes in FIPS mode on the chains that it has verified itself.
func approved(chain []*x509.Certificate) bool {
	return !slices.ContainsFunc(chain, func(cert *x509.Certificate) bool {
		switch key := cert.PublicKey.(type) {
		case *rsa.PublicKey:
			return key.N.BitLen() < 2048
		case *ecdsa.PublicKey:
			return key.Params().BitSize < 256
		}
		return false
	})
}

// RequireClientNames has a listener take only the clients whose certificate has one of names, if there are any.
func RequireClientNames(listener *tls.Config, names []string) {
	if len(names) > 0 {
		listener.VerifyConnection = func(state tls.ConnectionState) error { return requireName(state.PeerCertificates[0], names) }
	}
}

// requireName looks at the common name, and at the DNS names and addresses.
func requireName(cert *x509.Certificate, names []string) error {
	if slices.ContainsFunc(names, func(name string) bool { return cert.Subject.CommonName == name || cert.VerifyHostname(name) == nil }) {
		return nil
	}
	return fmt.Errorf("its certificate is for %.100q, and has none of the names %q", cert.Subject.CommonName, names)
}
