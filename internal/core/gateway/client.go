// Package gateway is the sidecar's side of the gateway: a few sessions through
// Konnectivity, and a carrier that uses them while they work.
//
//	request.go     one dial's ways: a gateway, the agents, another gateway
//	detour.go      what is learned when a gateway cannot reach what another way can
//	unanswered.go  the same, for one that connects and is not answered
//	stream.go      one attempt, and its stream
//	pool.go        the sessions that take new streams
//	search.go      the attempts at a session while there is none
//	patience.go    how long a stream waits for those, if its client keeps its connections
//	finder.go      one attempt: attached.go and doors.go, or listener.go
package gateway

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/memory"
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

// Tunnel is what a Client reaches its gateways by.
type Tunnel struct {
	Runner *dial.Runner
	// Plain is nil if there is no tunnel.
	Plain path.Each
	// Call makes one dial to something that speaks first.
	Call        path.DialFunc
	DNS         names.DNS
	IdleTimeout time.Duration
	// Buffers lends the sessions their windows.
	Buffers *memory.Pool
}

// New returns nil if there is no gateway.
func New(s Settings, t Tunnel, to *record.Recorder) (*Client, error) {
	if _, err := s.files(); err != nil || s.Address == "" {
		return nil, err
	}
	if t.Plain == nil {
		return nil, errors.New("the gateway is reached through Konnectivity, which is disabled")
	}
	address, err := ParseAddress(s.Address)
	if err != nil {
		return nil, fmt.Errorf("the gateway's address: %w", err)
	}
	exclude, err := route.ParsePatterns(s.Exclude...)
	if err != nil {
		return nil, fmt.Errorf("the gateway's exclusions: %w", err)
	}
	t.DNS.Resolver = route.ByDataPlane
	resolvers, err := names.New(t.DNS, path.AsDialer(t.Runner, t.Plain, fault.DNS), nil)
	if err != nil {
		return nil, err
	}
	name, _ := os.Hostname() // a gateway can do without
	finder := &finder{
		address: address, name: name, budget: mux.NewBudget(t.Buffers),
		doors: doors{call: t.Call}, resolve: resolvers.Remote, plain: path.AsDialer(t.Runner, t.Plain, fault.Gateway),
	}
	to.Metrics.StartGatewayAtZero()
	observer := &reporter{address: s.Address, Recorder: to, detours: rate.Sometimes{Interval: time.Minute}}
	carrier := Carrier{Pool: newPool(finder, t.IdleTimeout, observer), Plain: t.Plain, Runner: t.Runner, Exclude: exclude, Observer: observer}
	return &Client{Carrier: carrier, names: resolvers}, nil
}

// Attached reports whether the gateways need no agent.
func (c *Client) Attached() bool { return c.Pool.finder.address.Attached }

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
		c.Pool.finder.tls.Store(profile.Apply(id.TLS))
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
