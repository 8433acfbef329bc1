package secrets

import "crypto/tls"

// Profile restricts TLS. It mirrors proxy.TLSProfile.
type Profile struct {
	MinVersion   uint16
	CipherSuites []uint16
}

// Apply returns a copy of config, which may be nil, under p. What config sets itself stays, unless it is a lower version.
func (p Profile) Apply(config *tls.Config) *tls.Config {
	if config = config.Clone(); config == nil {
		config = new(tls.Config)
	}
	config.MinVersion = max(config.MinVersion, p.MinVersion)
	if config.CipherSuites == nil {
		config.CipherSuites = p.CipherSuites
	}
	return config
}
