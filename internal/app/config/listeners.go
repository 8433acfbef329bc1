package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/internal/core/secrets"
	"github.com/kegress/kegress/proxy"
)

// Listener is one place to serve.
type Listener struct {
	// Flag is where it came from.
	Flag string
	// Network is "tcp" or "unix".
	Network, Address string
	TLS              bool
	// Probed is set for a loopback port that also takes connections at the pod's other addresses, only to close them.
	Probed bool
	// Forward, if set, is the one target of its clients, who know no proxy.
	Forward string
}

// String spells l as --listen takes it.
func (l Listener) String() string {
	switch {
	case l.TLS:
		return "tls://" + l.Address
	case l.Network == "unix":
		return "unix://" + l.Address
	}
	return l.Address
}

// Listeners returns the proxy's, of which there is at least one, and then those of --forward.
func (o *Options) Listeners() (all []Listener, err error) {
	if len(o.Listen.items) == 0 || o.ServingPorts.set {
		if all, err = o.servingPorts(); err != nil {
			return nil, err
		}
	}
	for i, text := range slices.Concat(o.Listen.items, o.Forward.items) {
		l := Listener{Flag: "--listen"}
		if i < len(o.Listen.items) {
			err = l.parse(text)
		} else {
			l.Flag, i = "--forward", i-len(o.Listen.items)
			err = l.parseForward(text)
		}
		if err != nil {
			// Not quoted: a target may hold a password.
			return nil, fmt.Errorf("%s, item %d: %w", l.Flag, i+1, err)
		}
		all = append(all, l)
	}
	if len(all) == len(o.Forward.items) {
		return nil, errors.New("--serving-port names no port")
	}
	if _, err := o.Clients(); err != nil {
		return nil, err
	}
	for _, l := range all {
		if at, _ := target.Parse(l.Address); l.Network == "tcp" && !l.TLS && !at.Addr.IsLoopback() && at.Host != "localhost" && !o.AllowClients.set {
			return nil, fmt.Errorf("%s: %s is beyond loopback, and would serve anyone; list the clients' networks in --allow-clients, or listen at tls://", l.Flag, l.Address)
		}
	}
	return all, o.checkListenerTLS(slices.ContainsFunc(all, func(l Listener) bool { return l.TLS }))
}

// Clients returns the networks of --allow-clients.
func (o *Options) Clients() (route.Networks, error) {
	if o.AllowClients.set && len(o.AllowClients.items) == 0 {
		return nil, errors.New("--allow-clients is empty; list the clients' networks, or leave it out")
	}
	return parseEach("--allow-clients", o.AllowClients, parseNetwork)
}

func (o *Options) servingPorts() ([]Listener, error) {
	if _, _, err := target.ParseHost(o.BindAddress); o.BindAddress != "" && err != nil {
		return nil, fmt.Errorf("--bind-address takes no port: %w", err)
	}
	return parseEach("--serving-port", o.ServingPorts, func(port string) (Listener, error) {
		_, err := target.ParsePort(port)
		return Listener{
			Flag: "--bind-address and --serving-port", Network: "tcp", Address: net.JoinHostPort(strings.Trim(o.BindAddress, "[]"), port),
			Probed: o.dropIn && !o.flags.Changed("bind-address"),
		}, err
	})
}

func (l *Listener) parse(text string) error {
	if path, ok := strings.CutPrefix(text, "unix://"); ok {
		if l.Network, l.Address = "unix", path; !strings.HasPrefix(path, "/") {
			return errors.New("write unix:///path, with an absolute path")
		}
		return nil
	}
	l.Network = "tcp"
	l.Address, l.TLS = strings.CutPrefix(text, "tls://")
	host, port, err := net.SplitHostPort(l.Address)
	if err == nil {
		_, err = target.ParsePort(port)
	}
	if err == nil && host != "" {
		_, _, err = target.ParseHost(host)
	}
	if err != nil {
		return errors.New("write host:port, unix:///path or tls://host:port")
	}
	return nil
}

func (l *Listener) parseForward(text string) error {
	address, to, ok := strings.Cut(text, "=")
	if l.Forward = to; !ok {
		return errors.New("write ADDRESS=TARGET, as in 127.0.0.1:1389=ldap://dc1.corp.example")
	}
	// They would be ignored, and /config would show them.
	if strings.ContainsAny(to, "@?#") {
		return errors.New("its target takes no credentials and no query; the client sends those itself")
	}
	if _, _, err := route.ParseURL(to); err != nil {
		return fmt.Errorf("its target: %w", err)
	}
	return l.parse(address)
}

func (o *Options) checkListenerTLS(needed bool) error {
	switch paths := []string{o.ListenCert, o.ListenKey, o.ListenClientCA}; {
	case needed && slices.Contains(paths, ""):
		return errors.New("a tls:// listener needs --listen-cert-path, --listen-key-path and --listen-client-ca-path")
	case !needed && strings.Join(paths, "") != "":
		return errors.New("--listen-cert-path, --listen-key-path and --listen-client-ca-path need a tls:// listener; without one, no client is asked for a certificate")
	}
	return nil
}

// ListenerTLS reads the files of the tls:// listeners. It returns nil if there is none.
func (o *Options) ListenerTLS(profile proxy.TLSProfile) (*tls.Config, error) {
	if o.ListenCert == "" {
		return nil, nil
	}
	config, err := secrets.LoadListener(secrets.PEM{File: o.ListenClientCA}, secrets.PEM{File: o.ListenCert}, secrets.PEM{File: o.ListenKey})
	return profile.Apply(config), err
}
