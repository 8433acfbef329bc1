package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/secrets"
	"github.com/kegress/kegress/proxy"
)

// Gateway holds the flags of "kegress gateway". It has no config file.
type Gateway struct {
	// These have the agent's names.
	ServerHost    string
	ServerPort    uint16
	CA, Cert, Key string
	// DaemonSet takes the place of ServerHost and ServerPort.
	DaemonSet  string
	StandByFor string

	Listen, AdminAddress    string
	ClientNames             list
	Pprof                   bool
	MaxSessions, MaxStreams int
	DrainTimeout            time.Duration
	Logging

	// shared holds the flags that mean the same as serve's.
	shared Options
	flags  *pflag.FlagSet
}

// AddFlags binds g to f.
func (g *Gateway) AddFlags(f *pflag.FlagSet) {
	f.SortFlags, g.flags = false, f
	f.StringVar(&g.ServerHost, "proxy-server-host", "", "`host` of the Konnectivity servers to attach to, as the agents have it; the gateway then listens nowhere, and obeys HTTPS_PROXY and NO_PROXY for that host")
	f.Uint16Var(&g.ServerPort, "proxy-server-port", 8091, "their `port` for agents")
	f.StringVar(&g.DaemonSet, "agent-daemonset", "", "`namespace/name` of the agents' DaemonSet, to take the host, the port and those variables from it and follow them; it is read with KUBECONFIG, or the pod's service account")
	f.StringVar(&g.StandByFor, "stand-by-for", "", "`namespace/name` of a Deployment of gateways; this one then takes sessions only while that has no replica available")
	f.StringVar(&g.CA, "ca-cert", "", "`file` with their CA")
	f.StringVar(&g.Cert, "agent-cert", "", "`file` with the agents' certificate")
	f.StringVar(&g.Key, "agent-key", "", "`file` with its key")
	f.StringVar(&g.Listen, "listen", "127.0.0.1:8097", "`address` at which agents reach a gateway that is not attached: tls://host:port, or a loopback address and a port")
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

// Attached reports whether the gateway connects to the servers, and listens nowhere.
func (g *Gateway) Attached() bool {
	return slices.ContainsFunc([]string{"proxy-server-host", "proxy-server-port", "agent-daemonset", "stand-by-for", "ca-cert", "agent-cert", "agent-key"}, g.flags.Changed)
}

func (g *Gateway) checkServers() error {
	_, err := target.New(g.ServerHost, g.ServerPort)
	switch {
	case slices.Contains([]string{g.ServerHost + g.DaemonSet, g.CA, g.Cert, g.Key}, ""):
		return errors.New("an attached gateway needs --proxy-server-host or --agent-daemonset, and --ca-cert, --agent-cert and --agent-key, as the agents have them")
	case g.flags.Changed("listen"):
		return errors.New("an attached gateway listens nowhere; leave out --listen, or the agent's flags")
	case g.flags.Changed("stand-by-for") && !isObjectName(g.StandByFor):
		return errors.New("--stand-by-for must be namespace/name, such as kube-system/kegress-gateway")
	case g.DaemonSet == "" && err != nil:
		return fmt.Errorf("--proxy-server-host and --proxy-server-port: %w", err)
	case g.DaemonSet == "":
	case g.ServerHost != "" || g.flags.Changed("proxy-server-port"):
		return errors.New("--agent-daemonset takes the place of --proxy-server-host and --proxy-server-port; leave those out")
	case !isObjectName(g.DaemonSet):
		return errors.New("--agent-daemonset must be namespace/name, such as kube-system/konnectivity-agent")
	}
	return nil
}

func isObjectName(text string) bool {
	namespace, name, _ := strings.Cut(text, "/")
	return namespace != "" && name != "" && !strings.Contains(name, "/")
}

// Profile is the TLS profile. [Gateway.Check] has seen it.
func (g *Gateway) Profile() secrets.Profile {
	profile, _ := g.shared.tlsProfile()
	return secrets.Profile(profile)
}

// Check returns where to listen, or names what is wrong with the flags.
func (g *Gateway) Check() (l Listener, _ error) {
	var errs []error
	err := l.parse(g.Listen)
	if g.Attached() {
		l, errs = Listener{}, append(errs, g.checkServers())
	} else if at, _ := target.Parse(l.Address); l.TLS && err != nil {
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
func (g *Gateway) Files() []string { return append(g.shared.Files(), g.CA, g.Cert, g.Key) }

// TLS reads the files of a tls:// listener, or those for the servers.
func (g *Gateway) TLS() (*tls.Config, error) {
	profile := g.Profile()
	if g.Attached() {
		id, err := secrets.LoadIdentity(secrets.Files{CA: secrets.PEM{File: g.CA}, Cert: secrets.PEM{File: g.Cert}, Key: secrets.PEM{File: g.Key}}, "--ca-cert", "the agents'")
		if err != nil {
			return nil, err
		}
		id.TLS.NextProtos, id.TLS.DynamicRecordSizingDisabled = []string{"h2"}, true
		return profile.Apply(id.TLS), nil
	}
	config, err := g.shared.ListenerTLS(proxy.TLSProfile(profile))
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
