// Package gateway is the sidecar's side of the gateway: a few sessions through
// Konnectivity, and a carrier that uses them while they work.
package gateway

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/names"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/record"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/internal/core/secrets"
)

// Settings is the gateway's part of a Dialer's.
type Settings struct {
	Address, Name string
	Exclude       []string
	// What Own leaves unset is Tunnel's.
	Own, Tunnel secrets.Files
}

// Client is a [Carrier] with all that it needs.
type Client struct {
	Carrier
	names  *names.Names // finds the gateways, by plain Konnectivity
	digest [sha256.Size]byte
}

// New returns nil if there is no gateway. plain is nil if there is no tunnel.
func New(s Settings, plain path.Carrier, dns names.DNS, idle time.Duration, to *record.Recorder) (c *Client, err error) {
	if _, err := s.files(); err != nil || s.Address == "" {
		return nil, err
	}
	if plain == nil {
		return nil, errors.New("the gateway is reached through Konnectivity, which is disabled")
	}
	way := &Way{Plain: plain, Budget: new(mux.Budget)}
	c = &Client{Carrier: Carrier{
		Pool:  &Pool{Way: way, IdleTimeout: idle, Observer: reporter{s.Address, to}},
		Plain: plain, Reached: to.Metrics.ReachedAgent, Missed: to.Metrics.GatewayMisses.WithLabelValues().Inc,
	}}
	if way.Address, err = ParseAddress(s.Address); err != nil {
		return nil, fmt.Errorf("the gateway's address: %w", err)
	}
	if c.Exclude, err = route.ParsePatterns(s.Exclude...); err != nil {
		return nil, fmt.Errorf("the gateway's exclusions: %w", err)
	}
	dns.Resolver = route.ByDataPlane
	c.names, err = names.New(dns, path.AsDialer(plain, fault.DNS), nil)
	way.Resolve = c.names.Remote
	to.Metrics.StartGatewayAtZero()
	return c, err
}

// files returns none unless the gateways have TLS.
func (s Settings) files() (f secrets.Files, _ error) {
	if f = s.Own; !strings.HasPrefix(s.Address, "tls://") {
		if f.CA.IsSet() || f.Cert.IsSet() || f.Key.IsSet() || s.Name != "" {
			return f, errors.New("the gateway's CA, certificate, key and name need a gateway at tls://host:port; without TLS, nothing is checked")
		}
		return f, nil
	}
	if f.Cert.IsSet() != f.Key.IsSet() {
		return f, errors.New("the certificate for the gateway and its key go together")
	} else if !f.Cert.IsSet() {
		f.Cert, f.Key = s.Tunnel.Cert, s.Tunnel.Key
	}
	if !f.CA.IsSet() {
		f.CA = s.Tunnel.CA
	}
	if !f.IsSet() {
		return f, errors.New("a gateway with TLS needs a CA, a certificate and a key: its own, or the tunnel's")
	}
	return f, nil
}

// Identity reads the files. It returns nil unless the gateways have TLS.
func (s Settings) Identity() (*secrets.Identity, error) {
	files, err := s.files()
	if err != nil || !files.IsSet() {
		return nil, err
	}
	return secrets.LoadGateway(files, s.Name)
}

// Use has new streams go by a new session if id has changed, or the tunnel's has.
func (c *Client) Use(id *secrets.Identity, profile secrets.Profile, renewed bool) {
	if id != nil && id.Digest != c.digest {
		c.digest, renewed = id.Digest, true
		c.Pool.Way.TLS.Store(profile.Apply(id.TLS))
	}
	if renewed {
		c.Pool.Renew()
	}
}

// Close starts no more sessions.
func (c *Client) Close() {
	c.Pool.Close()
	c.names.Close()
}
