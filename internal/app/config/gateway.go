package config

import (
	"errors"
	"net"
	"time"

	"github.com/spf13/pflag"

	"github.com/kegress/kegress/internal/base/target"
)

// Gateway holds the flags of "kegress gateway". It reads no variable and no file.
type Gateway struct {
	Listen, AdminAddress    string
	Pprof                   bool
	MaxSessions, MaxStreams int
	DrainTimeout            time.Duration
	Logging
}

// AddFlags binds g to f.
func (g *Gateway) AddFlags(f *pflag.FlagSet) {
	f.SortFlags = false
	f.StringVar(&g.Listen, "listen", "127.0.0.1:8097", "loopback `address:port` at which the agent reaches the gateway")
	f.IntVar(&g.MaxSessions, "max-sessions", 256, "most sessions with sidecars; a further sidecar uses plain Konnectivity")
	f.IntVar(&g.MaxStreams, "max-streams", 16384, "most open streams; a further one uses plain Konnectivity")
	f.StringVar(&g.AdminAddress, "admin-address", "", "`host:port` for /healthz, /readyz and /metrics; off if empty")
	f.BoolVar(&g.Pprof, "admin-pprof", false, "also serve /debug/pprof/ on --admin-address")
	f.DurationVar(&g.DrainTimeout, "drain-timeout", 20*time.Second, "how long open streams may go on after SIGTERM")
	g.addFlags(f)
}

// Check names what is wrong with the flags.
func (g *Gateway) Check() error {
	var errs []error
	if at, err := target.Parse(g.Listen); err != nil || !at.Addr.IsLoopback() {
		errs = append(errs, errors.New("--listen must be a loopback address and a port, such as 127.0.0.1:8097: the gateway connects anywhere for anyone who reaches it"))
	}
	if g.MaxSessions < 1 || g.MaxStreams < 1 {
		errs = append(errs, errors.New("--max-sessions and --max-streams must be more than zero"))
	}
	if g.DrainTimeout < 0 {
		errs = append(errs, errors.New("--drain-timeout must not be negative"))
	}
	return errors.Join(append(errs, checkAdmin(g.AdminAddress, g.Pprof))...)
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
