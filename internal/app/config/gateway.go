package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/secrets"
)

// Gateway holds the flags of "kegress gateway". It reads no variable, and no file but its certificates.
type Gateway struct {
	Listen, AdminAddress    string
	ClientNames             list
	Pprof                   bool
	MaxSessions, MaxStreams int
	DrainTimeout            time.Duration
	Logging

	// shared holds the flags that mean the same as serve's.
	shared Options
}

// AddFlags binds g to f.
func (g *Gateway) AddFlags(f *pflag.FlagSet) {
	f.SortFlags = false
	f.StringVar(&g.Listen, "listen", "127.0.0.1:8097", "`address` at which agents reach the gateway: tls://host:port, or a loopback address and a port")
	g.shared.listenerTLSFlags(f)
	f.Var(&g.ClientNames, "listen-client-name", "`names`, of which a sidecar's certificate must have one as its common name or a DNS name; any if empty")
	g.shared.tlsFlags(f)
	f.IntVar(&g.MaxSessions, "max-sessions", 256, "most sessions with sidecars; a further sidecar uses another gateway or plain Konnectivity")
	f.IntVar(&g.MaxStreams, "max-streams", 16384, "most open streams; a further one uses another gateway or plain Konnectivity")
	f.StringVar(&g.AdminAddress, "admin-address", "", "`host:port` for /healthz, /readyz and /metrics; off if empty")
	f.BoolVar(&g.Pprof, "admin-pprof", false, "also serve /debug/pprof/ on --admin-address")
	f.DurationVar(&g.DrainTimeout, "drain-timeout", 20*time.Second, "how long open streams may go on after SIGTERM")
	g.addFlags(f)
}

// Check returns where to listen, or names what is wrong with the flags.
func (g *Gateway) Check() (l Listener, _ error) {
	var errs []error
	err := l.parse(g.Listen)
	if at, _ := target.Parse(l.Address); l.TLS && err != nil {
		errs = append(errs, errors.New("--listen: write tls://host:port, or tls://:port for all addresses"))
	} else if !l.TLS && !at.Addr.IsLoopback() {
		errs = append(errs, errors.New("--listen must be a loopback address and a port, such as 127.0.0.1:8097, or tls://host:port: the gateway connects anywhere for anyone who reaches it"))
	}
	if !l.TLS && len(g.ClientNames.items) > 0 {
		errs = append(errs, errors.New("--listen-client-name needs a tls:// listener"))
	}
	if g.ClientNames.set && len(g.ClientNames.items) == 0 || slices.Contains(g.ClientNames.items, "") {
		errs = append(errs, errors.New("--listen-client-name is empty; leave it out to take any certificate from the CA"))
	}
	if g.MaxSessions < 1 || g.MaxStreams < 1 {
		errs = append(errs, errors.New("--max-sessions and --max-streams must be more than zero"))
	}
	if g.DrainTimeout < 0 {
		errs = append(errs, errors.New("--drain-timeout must not be negative"))
	}
	_, profileErr := g.shared.tlsProfile()
	return l, errors.Join(append(errs, g.shared.checkListenerTLS(l.TLS), profileErr, checkAdmin(g.AdminAddress, g.Pprof))...)
}

// Files lists what [Gateway.TLS] reads.
func (g *Gateway) Files() []string { return g.shared.Files() }

// TLS reads the files of a tls:// listener.
func (g *Gateway) TLS() (*tls.Config, error) {
	profile, _ := g.shared.tlsProfile() // Check has seen it
	config, err := g.shared.ListenerTLS(profile)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	config.DynamicRecordSizingDisabled = true
	secrets.RequireClientNames(config, g.ClientNames.items)
	return config, nil
}

func checkAdmin(address string, pprof bool) error {
	if _, _, err := net.SplitHostPort(address); address != "" && err != nil {
		return errors.New("--admin-address must be host:port, or :port for all addresses")
	}
	if pprof && address == "" {
		return errors.New("--admin-pprof needs --admin-address")
	}
	return nil
}
