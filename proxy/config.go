package proxy

import (
	"crypto/tls"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/resolver"
	"github.com/kegress/kegress/tunnel"
)

// Config describes a [Dialer]. Only Konnectivity is required. For each list
// with a default, nil means that default and an empty list means none.
// [Dialer.Reload] applies the fields that are tagged "reload".
type Config struct {
	Konnectivity Konnectivity
	// CustomerProxy is the data plane's proxy, reached through the tunnel.
	CustomerProxy Upstream `reload:"true"`
	// ManagementProxy is the management cluster's proxy, reached directly.
	ManagementProxy Upstream `reload:"true"`
	Routing         Routing  `reload:"true"`
	DNS             DNS

	// OriginTLS is what [Dialer.RoundTrip] uses for https:// URLs. Nil trusts the system's roots.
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
	CA, Cert, Key PEM `reload:"true"`
	// MaxSpares and IdleTimeout are as in [tunnel.Config].
	MaxSpares   int
	IdleTimeout time.Duration

	// Gateway is where agents reach "kegress gateway": "tls://host:port", or
	// "127.0.0.1:8097" for one in their own pod. With TLS, a name is resolved in the
	// data plane and stands for all its addresses. Streams through the tunnel then
	// have flow control and a half-close, and outlive servers and agents. While no
	// gateway answers, new streams use plain Konnectivity. Empty is none.
	Gateway string
	// GatewayCA, GatewayCert and GatewayKey are for TLS with it. Unset, they are CA, Cert and Key.
	GatewayCA, GatewayCert, GatewayKey PEM `reload:"true"`
	// GatewayName, if set, must be its certificate's common name or one of its DNS names.
	GatewayName string
	// GatewayExclude lists NO_PROXY patterns of what is always dialled by plain
	// Konnectivity. They match the name and the address of a target, or of its proxy.
	GatewayExclude []string
}

// TLSProfile holds fields of [tls.Config]. The zero value is Go's defaults.
type TLSProfile struct {
	MinVersion   uint16
	CipherSuites []uint16
}

// PEM is certificates or a key, given either way. A file is read at the first
// dial, and again when a dial finds that it has changed.
type PEM struct {
	File  string
	Bytes []byte
}

// Upstream describes one of the two proxies.
type Upstream struct {
	// HTTP and HTTPS are the proxy's URL for each class, as [tunnel.ParseProxyURL] reads them.
	HTTP, HTTPS string
	// NoProxy lists the hosts that bypass it, as package noproxy reads them.
	NoProxy string
	// CA is trusted for an https:// proxy, besides the system's roots.
	CA PEM
	// CredentialsFile holds "user:password", unescaped. It overrides the URLs' credentials.
	CredentialsFile string
	// Lenient is for URLs that nothing has validated. A path in one is ignored.
	// One that cannot be used fails the streams that need it, instead of [New].
	// Either is a warning.
	Lenient bool
}

// Routing holds the choices that a [Decision] rests on.
type Routing struct {
	// Allow, unless it is empty, lists the only targets that are not denied, as
	// NO_PROXY patterns. They keep their usual routes.
	Allow []string
	// DenyNetworks lists the addresses that no target may have, on any route.
	// It cannot cover a name that a proxy or the agent resolves.
	DenyNetworks []netip.Prefix
	// Rules come before everything but those two. The first match wins.
	Rules []Rule
	// CloudAPIsDirect keeps cloud APIs out of the tunnel.
	CloudAPIsDirect bool
	// LDAPCloudAPIs counts LDAP to a cloud API's name too, as HyperShift does.
	LDAPCloudAPIs bool
	// CloudAPIHosts and CloudAPIExclude are NO_PROXY patterns, in which an
	// inner "*" stands for one label.
	CloudAPIHosts, CloudAPIExclude []string
	// The ports that tell the class of a target without a URL scheme.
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
	// FallbackClasses lists those that the two apply to.
	FallbackClasses []Class
	// DirectDeny lists the addresses that a target dialled from this network must not have.
	DirectDeny []netip.Prefix
}

// Rule sends the targets that match Pattern, a NO_PROXY list, by Route.
type Rule struct {
	Pattern string
	Route   Route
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
	// Search and PreferIPv4 are as in [resolver.DNS].
	Search     []string
	PreferIPv4 bool
	// Local resolves names in this network. Nil is net.DefaultResolver.
	Local *net.Resolver
}

// Defaults returns a Config with each default spelled out, to add to a list
// rather than replace it.
func Defaults() Config {
	return Config{
		Konnectivity:    Konnectivity{IdleTimeout: 30 * time.Second},
		DialTimeout:     15 * time.Second,
		MaxPendingDials: 8192,
		DNS:             DNS{DNSServices: []string{"openshift-dns/dns-default", "kube-system/kube-dns"}},
		Routing: Routing{
			FallbackClasses: []Class{HTTP, HTTPS, LDAP, Other},
			LDAPPorts:       []uint16{389, 636, 3268, 3269},
			HTTPPorts:       []uint16{80, 8080},
			HTTPSPorts:      []uint16{443, 6443, 8443},
			CloudAPIHosts: []string{
				".amazonaws.com", ".amazonaws.com.cn", ".amazonaws.eu", ".api.aws", ".api.amazonwebservices.com.cn", ".api.amazonwebservices.eu",
				".c2s.ic.gov", ".hci.ic.gov", ".sc2s.sgov.gov", ".cloud.adc-e.uk", ".api.aws.ic.gov", ".api.aws.scloud", ".api.cloud-aws.adc-e.uk",
				".azure.com", ".microsoftonline.com", ".core.windows.net", ".vault.azure.net", ".managedhsm.azure.net",
				".microsoftonline.us", ".usgovcloudapi.net", ".chinacloudapi.cn", ".microsoftonline.cn", ".vault.azure.cn",
				".googleapis.com", ".cloud.ibm.com", ".cloud-object-storage.appdomain.cloud",
			},
			// Customers' own load balancers, machines and web sites.
			CloudAPIExclude: []string{
				".elb.amazonaws.com", ".elb.*.amazonaws.com", ".compute.amazonaws.com", ".compute-1.amazonaws.com",
				".elb.amazonaws.com.cn", ".elb.*.amazonaws.com.cn", ".compute.amazonaws.com.cn",
				".elb.amazonaws.eu", ".elb.*.amazonaws.eu", ".compute.amazonaws.eu",
				".cloudapp.azure.com", ".cloudapp.usgovcloudapi.net", ".cloudapp.chinacloudapi.cn",
				".web.core.windows.net", ".s3-web.*.cloud-object-storage.appdomain.cloud",
			},
			DirectDeny: []netip.Prefix{
				netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128"),
				netip.MustParsePrefix("169.254.0.0/16"), netip.MustParsePrefix("fe80::/10"),
				netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("::/128"),
				// The metadata of AWS, Azure and GCP that is not link-local.
				netip.MustParsePrefix("fd00:ec2::254/128"), netip.MustParsePrefix("168.63.129.16/32"), netip.MustParsePrefix("fd20:ce::254/128"),
			},
		},
	}
}
