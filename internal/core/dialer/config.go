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

// Config describes a [Dialer]. Only Konnectivity is required. For each list
// with a default, nil means that default and an empty list means none.
// [Dialer.Reload] applies the fields that are tagged "reload".
type Config struct {
	Konnectivity Konnectivity
	// CustomerProxy is the data plane's proxy, reached through the tunnel.
	CustomerProxy route.Upstream `reload:"true"`
	// ManagementProxy is the management cluster's proxy, reached directly.
	ManagementProxy route.Upstream `reload:"true"`
	Routing         route.Routing  `reload:"true"`
	DNS             names.DNS

	// OriginTLS is what [Dialer.RoundTrip] uses for https:// URLs. Nil trusts the system's roots.
	OriginTLS *tls.Config `reload:"true"`
	// TLS restricts all TLS that the Dialer itself speaks: with Konnectivity, proxies and origins.
	TLS secrets.Profile
	// DialTimeout bounds a dial over all its hops and addresses. Zero is 15 s.
	DialTimeout time.Duration
	// MaxPendingDials bounds the dials under way. Zero is 8192.
	MaxPendingDials int
	// ManualReload leaves it to the caller to watch the files and call
	// [Dialer.Reload]. Otherwise a dial reads them again when they have changed.
	ManualReload bool
	// Logger gets one record for each connection or request. Nil logs nothing.
	Logger *slog.Logger
	// Registerer gets the kegress_ metrics. Dialers may share one. Nil registers nothing.
	Registerer prometheus.Registerer
}

// Konnectivity describes the tunnel.
type Konnectivity struct {
	// Disabled does without a tunnel: streams meant for it leave from this
	// network, through the customer's proxy if that is their route.
	Disabled bool
	// Mode is [tunnel.HTTPConnect] if empty.
	Mode tunnel.Mode
	// Address is the server's "host:port". It needs CA, Cert and Key.
	Address string
	// UDS is the path of the server's Unix socket, used instead of Address.
	UDS           string
	CA, Cert, Key secrets.PEM `reload:"true"`
	// MaxSpares and IdleTimeout are as in [tunnel.Config].
	MaxSpares   int
	IdleTimeout time.Duration

	// Gateway is "attached" for any "kegress gateway" that is attached to the servers. Or it is where agents reach one:
	// "tls://host:port", or "127.0.0.1:8097" for one in their own pod. With TLS, a name is resolved in the
	// data plane and stands for all its addresses. Streams through the tunnel then
	// have flow control and a half-close, and outlive servers and agents. While no
	// gateway answers, new streams use plain Konnectivity. Empty is none.
	Gateway string
	// GatewayCA, GatewayCert and GatewayKey are for TLS with it. Unset, they are CA, Cert and Key.
	GatewayCA, GatewayCert, GatewayKey secrets.PEM `reload:"true"`
	// GatewayName, if set, must be its certificate's common name or one of its DNS names.
	GatewayName string
	// GatewayExclude lists NO_PROXY patterns of what is always dialled by plain
	// Konnectivity. They match the name and the address of a target, or of its proxy.
	GatewayExclude []string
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
