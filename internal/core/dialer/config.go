package dialer

import (
	"crypto/tls"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/internal/core/names"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/internal/core/secrets"
	"github.com/kegress/kegress/tunnel"
)

// Config mirrors proxy.Config, which describes the fields.
type Config struct {
	Konnectivity    Konnectivity
	CustomerProxy   route.Upstream `reload:"true"`
	ManagementProxy route.Upstream `reload:"true"`
	Routing         route.Routing  `reload:"true"`
	DNS             names.DNS

	OriginTLS       *tls.Config `reload:"true"`
	TLS             secrets.Profile
	DialTimeout     time.Duration
	MaxPendingDials int
	ManualReload    bool
	Logger          *slog.Logger
	Registerer      prometheus.Registerer
}

// Konnectivity mirrors proxy.Konnectivity, which describes the fields.
type Konnectivity struct {
	Disabled      bool
	Mode          tunnel.Mode
	Address       string
	UDS           string
	CA, Cert, Key secrets.PEM `reload:"true"`
	MaxSpares     int
	IdleTimeout   time.Duration

	Gateway                            string
	GatewayCA, GatewayCert, GatewayKey secrets.PEM `reload:"true"`
	GatewayName                        string
	GatewayExclude                     []string
}

const dialTimeout = 15 * time.Second

// Defaults returns a Config with each default spelled out, to add to a list
// rather than replace it.
func Defaults() Config {
	return Config{
		Konnectivity:    Konnectivity{IdleTimeout: 30 * time.Second},
		DialTimeout:     dialTimeout,
		MaxPendingDials: 8192,
		DNS:             names.DNS{DNSServices: names.DefaultServices()},
		Routing:         route.Defaults(),
	}
}
