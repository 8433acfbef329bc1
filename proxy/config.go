package proxy

import (
	"crypto/tls"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/internal/core/secrets"
	"github.com/kegress/kegress/resolver"
	"github.com/kegress/kegress/tunnel"
)

// Config describes a [Dialer]. Only Konnectivity is required. For each list
// that [Defaults] fills, nil means that default and an empty list means none.
// [Dialer.Reload] applies the fields that are tagged "reload".
type Config struct {
	// Konnectivity is the way into the data plane.
	Konnectivity Konnectivity
	// CustomerProxy is the data plane's proxy, reached through the tunnel.
	CustomerProxy Upstream `reload:"true"`
	// ManagementProxy is the management cluster's proxy, reached directly.
	ManagementProxy Upstream `reload:"true"`
	// Routing chooses each target's route.
	Routing Routing `reload:"true"`
	// DNS says who resolves names.
	DNS DNS

	// OriginTLS is for TLS with targets, in [Dialer.RoundTrip] and [Dialer.Probe]. Nil trusts the system's roots.
	OriginTLS *tls.Config `reload:"true"`
	// TLS restricts all TLS that the Dialer itself speaks: with Konnectivity, proxies and origins.
	TLS TLSProfile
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

// Konnectivity describes the tunnel, and the gateway behind it.
type Konnectivity struct {
	// Disabled does without a tunnel: streams meant for it leave from this
	// network, through the customer's proxy if that is their route.
	Disabled bool
	// Mode is the server's protocol. Empty is [tunnel.HTTPConnect].
	Mode tunnel.Mode
	// Address is the server's "host:port". It needs CA, Cert and Key.
	Address string
	// UDS is the path of the server's Unix socket, used instead of Address.
	UDS string
	// CA signs the server's certificate. Cert and Key are the client's.
	CA, Cert, Key PEM `reload:"true"`
	// MaxSpares bounds the connections that are made ahead of need in
	// HTTPConnect mode. Zero is 4; a negative number is none.
	MaxSpares int
	// IdleTimeout is how long an unused connection is kept. Zero is 30 s.
	IdleTimeout time.Duration

	// Gateway is "attached" for any "kegress gateway" that is attached to the
	// servers. Or it is where agents reach one: "tls://host:port", or
	// "127.0.0.1:8097" for one in their own pod. With TLS, a name is resolved in
	// the data plane and stands for all its addresses. Empty is none.
	//
	// Streams through a gateway have flow control and a half-close, and outlive
	// servers and agents. While none answers, new streams use plain Konnectivity.
	Gateway string
	// GatewayCA, GatewayCert and GatewayKey are for TLS with the gateway. Unset, they are CA, Cert and Key.
	GatewayCA, GatewayCert, GatewayKey PEM `reload:"true"`
	// GatewayName, if set, must be the common name or a DNS name of the gateway's certificate.
	GatewayName string
	// GatewayExclude lists NO_PROXY patterns of what is always dialled by plain
	// Konnectivity. They match the name and the address of a target, or of its proxy.
	GatewayExclude []string
}

// Upstream describes the customer's proxy, or the management cluster's.
type Upstream struct {
	// HTTP and HTTPS are the proxy's URL for each class, as [tunnel.ParseProxyURL] reads them.
	HTTP, HTTPS string
	// NoProxy lists the hosts that bypass the proxy, as package noproxy reads them.
	NoProxy string
	// CA is trusted for an https:// proxy, besides the system's roots.
	CA PEM
	// CredentialsFile holds "user:password", unescaped. It overrides the URLs' credentials.
	CredentialsFile string
	// Lenient is for URLs that nothing has validated. A path in one is ignored.
	// One that cannot be used fails the streams that need it, instead of the
	// whole Dialer. Either is a warning.
	Lenient bool
}

// Routing holds the choices that a [Decision] rests on.
type Routing struct {
	// Allow, unless it is nil, lists the only targets that are not denied, as NO_PROXY
	// patterns. They keep their usual routes. An empty list is an error.
	Allow []string
	// DenyNetworks lists the addresses that no target may have, on any route.
	// A name must then be resolved first. Only one that does not exist is left to a proxy.
	DenyNetworks []netip.Prefix
	// Rules come before everything but Allow and DenyNetworks. The first match wins.
	Rules []Rule
	// CloudAPIsDirect keeps cloud APIs out of the tunnel.
	CloudAPIsDirect bool
	// LDAPCloudAPIs counts LDAP to a cloud API's name too, as HyperShift does.
	LDAPCloudAPIs bool
	// CloudAPIHosts lists the names of cloud APIs, and CloudAPIExclude the exceptions.
	// Both are NO_PROXY patterns, in which an inner "*" stands for one label.
	CloudAPIHosts, CloudAPIExclude []string
	// LDAPPorts, HTTPPorts and HTTPSPorts tell the class of a target without a URL scheme.
	LDAPPorts, HTTPPorts, HTTPSPorts []uint16
	// Sniff has a [Server] classify other ports by the client's first bytes.
	Sniff bool
	// NoProxyMatchResolved matches the customer's NO_PROXY against a name's addresses too.
	NoProxyMatchResolved bool
	// FallbackDirect lets streams leave from this network while the tunnel is down.
	FallbackDirect bool
	// FallbackLocalNames dials a name from this network if data-plane DNS
	// cannot resolve it and local DNS can.
	FallbackLocalNames bool
	// FallbackClasses lists the classes that FallbackDirect and FallbackLocalNames apply to.
	FallbackClasses []Class
	// DirectDeny lists the addresses that a target dialled from this network must not have.
	DirectDeny []netip.Prefix
	// DirectAllow lists the private addresses that a fallback may dial, or a name
	// that a cloud's customer can own may have in this network. DirectDeny outranks it.
	DirectAllow []netip.Prefix
}

// Rule sends some targets by a route of their own.
type Rule struct {
	// Pattern is a NO_PROXY list of the targets.
	Pattern string
	// Route is any but [DirectProxy].
	Route Route
}

// DNS says how names bound for the tunnel are resolved.
type DNS struct {
	// Resolver is [ByDataPlane] if empty. It may also be [ByLocalDNS], or
	// [ByAgent], which skips Services too.
	Resolver Resolver
	// Servers lists data-plane DNS servers as "address" or "address:port". With
	// none, they are found through Services; failing that, the agent resolves.
	Servers []string
	// Services reads the data plane's Services. Nil leaves their names to DNS.
	Services resolver.ServiceLookup
	// DNSServices lists "namespace/name" of the Services to try for DNS.
	DNSServices []string
	// ClusterDomain is "cluster.local" if empty.
	ClusterDomain string
	// Search lists domains to append: first for a name without dots, otherwise after the name itself.
	Search []string
	// PreferIPv4 uses IPv6 addresses only if a name has no IPv4 one.
	PreferIPv4 bool
	// Local resolves names in this network. Nil is net.DefaultResolver.
	Local *net.Resolver
}

// PEM is certificates or a key, in a file or in memory.
type PEM struct {
	// File is read at the first dial, and again when a dial finds that it has changed.
	File string
	// Bytes is the PEM itself, in place of a File.
	Bytes []byte
}

// IsSet reports whether p is given either way.
func (p PEM) IsSet() bool { return secrets.PEM(p).IsSet() }

// TLSProfile restricts TLS. The zero value leaves Go's defaults.
type TLSProfile struct {
	// MinVersion is the lowest version, such as [tls.VersionTLS13].
	MinVersion uint16
	// CipherSuites lists those allowed up to TLS 1.2, as in a [tls.Config].
	CipherSuites []uint16
}

// Apply returns a copy of config, which may be nil, under p. What config sets
// itself stays, unless it is a lower version.
func (p TLSProfile) Apply(config *tls.Config) *tls.Config { return secrets.Profile(p).Apply(config) }
