package secrets

import (
	"crypto/tls"
	"crypto/x509"
)

// LoadListener reads what a listener for mutual TLS needs.
func LoadListener(clientCA, cert, key PEM) (*tls.Config, error) {
	clients, err := LoadPool(clientCA, "the listener's client CA")
	if err != nil {
		return nil, err
	}
	pair, _, err := loadPair("the listener's", cert, key)
	// Without tickets, a client whose CA has been dropped cannot resume.
	return &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: clients, ClientAuth: tls.RequireAndVerifyClientCert, SessionTicketsDisabled: true}, err
}

// LoadPool returns the certificates of ca alone. what is for errors.
func LoadPool(ca PEM, what string) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	_, _, err := ca.addTo(pool, what)
	return pool, err
}
