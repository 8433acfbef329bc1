package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kegress/kegress/proxy"
)

// Kubernetes' spelling.
var tlsVersions = map[string]uint16{
	"": 0, "VersionTLS10": tls.VersionTLS10, "VersionTLS11": tls.VersionTLS11, "VersionTLS12": tls.VersionTLS12, "VersionTLS13": tls.VersionTLS13,
}

func (o *Options) tlsProfile() (profile proxy.TLSProfile, err error) {
	var known bool
	if profile.MinVersion, known = tlsVersions[o.TLSMinVersion]; !known {
		return profile, fmt.Errorf("--tls-min-version must be VersionTLS10, VersionTLS11, VersionTLS12 or VersionTLS13, not %q", o.TLSMinVersion)
	}
	if len(o.TLSCipherSuites.items) > 0 {
		profile.CipherSuites, err = parseEach("--tls-cipher-suites", o.TLSCipherSuites, parseCipherSuite)
	}
	return profile, err
}

func parseCipherSuite(name string) (uint16, error) {
	if strings.HasSuffix(name, "_CHACHA20_POLY1305") {
		name += "_SHA256" // Kubernetes takes both
	}
	for _, suite := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
		if suite.Name == name {
			return suite.ID, nil
		}
	}
	return 0, errors.New("write the IANA name of a suite that Go has, such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256")
}
