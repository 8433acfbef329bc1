// Package config gathers the sidecar's settings from flags, KEGRESS_*
// variables and a YAML file, in that order of precedence.
package config

import (
	"cmp"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/kegress/kegress/proxy"
)

// Preset is a command that runs the server.
type Preset string

// The presets.
const (
	Serve  Preset = "serve"
	SOCKS5 Preset = "konnectivity-socks5-proxy"
	HTTPS  Preset = "konnectivity-https-proxy"
)

// Presets lists them all.
var Presets = []Preset{Serve, SOCKS5, HTTPS}

// Options holds one value for each flag.
type Options struct {
	ConfigFile string

	BindAddress                           string
	ServingPorts, Listen, Forward         list
	AllowClients                          list
	ListenCert, ListenKey, ListenClientCA string

	TLSMinVersion   string
	TLSCipherSuites list

	Mode, Hostname, UDS                string
	KonnectivityPort                   uint16
	CAPath, CertPath, KeyPath          string
	Spares                             int
	IdleTimeout, GatewayWait           time.Duration
	Gateway, GatewayName               string
	GatewayCA, GatewayCert, GatewayKey string
	GatewayExclude                     list

	Customer proxy.Upstream

	Allow, DenyNetworks              list
	Rules                            rules
	CloudDirect                      bool
	CloudHosts, CloudExclude         list
	LDAPPorts, HTTPPorts, HTTPSPorts list
	Sniff, MatchResolved             bool
	FallbackDirect, ManagementDNS    bool
	FallbackClasses                  list
	DirectDeny, DirectAllow          list

	DNSServers, DNSSearch, DNSServices    list
	ClusterDomain, Kubeconfig, LocalDNS   string
	GuestDNS, DisableResolver, PreferIPv4 bool

	MaxConnections, MaxPendingDials, MaxHeaderBytes int
	DialTimeout, HandshakeTimeout, StallTimeout     time.Duration
	ShutdownDelay, DrainTimeout                     time.Duration

	Monitor         list
	MonitorInterval time.Duration
	MonitorCA       string

	AdminAddress, MetricsAddress string
	Pprof                        bool
	Logging

	// Management comes from HTTP_PROXY, HTTPS_PROXY and NO_PROXY.
	Management proxy.Upstream
	// Warnings are about the settings' sources.
	Warnings []string

	// dropIn is set for the two commands that stand in for HyperShift's.
	dropIn bool
	groups []Group
	flags  *pflag.FlagSet
}

// Group is the flags under one heading.
type Group struct {
	Title string
	Flags *pflag.FlagSet
}

// Groups returns the flags by heading.
func (o *Options) Groups() []Group { return o.groups }

// StallLimit is --stall-timeout as [proxy.Server] takes it.
func (o *Options) StallLimit() time.Duration { return cmp.Or(o.StallTimeout, -1) }

// Flags returns all flags. Parsing them sets o's fields.
func (o *Options) Flags() *pflag.FlagSet { return o.flags }

// AnySet reports whether any source has given a setting.
func (o *Options) AnySet() (set bool) {
	o.flags.VisitAll(func(f *pflag.Flag) { set = set || f.Changed })
	return set
}

const reloadsKey = "reloads"

// Reloads reports whether a change of f in the config file needs no restart.
func Reloads(f *pflag.Flag) bool { return f.Annotations[reloadsKey] != nil }

// reloads marks the named flags, or all if none is named. A test holds the marks to the tags of proxy.Config.
func reloads(flags *pflag.FlagSet, names ...string) {
	flags.VisitAll(func(f *pflag.Flag) {
		if len(names) == 0 || slices.Contains(names, f.Name) {
			f.Annotations = map[string][]string{reloadsKey: {}}
		}
	})
}

// New returns a preset's defaults, bound to flags.
func New(preset Preset) *Options {
	o := &Options{flags: newFlagSet(), dropIn: preset != Serve}
	defaults := proxy.Defaults()
	if o.dropIn {
		// HyperShift's own. Any further suffix would take an identity provider off the customer's proxy.
		defaults.Routing.CloudAPIHosts = []string{".amazonaws.com", ".c2s.ic.gov", ".hci.ic.gov", ".sc2s.sgov.gov", ".microsoftonline.com", ".azure.com", ".cloud.ibm.com"}
		defaults.Routing.CloudAPIExclude = nil
	}
	o.group("Listening", o.listeningFlags)
	o.group("Konnectivity", o.konnectivityFlags)
	o.group("The customer's proxy", o.customerFlags)
	o.group("Routing", func(f *pflag.FlagSet) { o.routingFlags(f, defaults.Routing) })
	o.group("Names", func(f *pflag.FlagSet) { o.nameFlags(f, defaults.DNS, preset != SOCKS5) })
	o.group("TLS", o.tlsFlags)
	o.group("Limits", func(f *pflag.FlagSet) { o.limitFlags(f, defaults) })
	o.group("Monitor", o.monitorFlags)
	o.group("Operation", o.operationFlags)
	return o
}

func newFlagSet() *pflag.FlagSet {
	f := pflag.NewFlagSet("kegress", pflag.ContinueOnError)
	f.SortFlags = false
	return f
}

func (o *Options) group(title string, define func(*pflag.FlagSet)) {
	f := newFlagSet()
	define(f)
	o.groups = append(o.groups, Group{title, f})
	o.flags.AddFlagSet(f)
}

func (o *Options) listeningFlags(f *pflag.FlagSet) {
	f.StringVar(&o.BindAddress, "bind-address", "127.0.0.1", "`address` to listen on; beyond loopback it needs --allow-clients")
	f.Var(o.ServingPorts.with("8090"), "serving-port", "`port` for SOCKS5, CONNECT and plain HTTP; repeat it to serve on several")
	f.Var(&o.Listen, "listen", "`address` to serve on in place of the default port: host:port, unix:///path or tls://host:port; repeatable")
	f.Var(&o.AllowClients, "allow-clients", "`networks` of the clients that are served, besides loopback; others can only connect, as a TCP probe does")
	o.listenerTLSFlags(f)
	f.Var(&o.Forward, "forward", "`ADDRESS=TARGET`: also serve one fixed URL or host:port, for clients that know no proxy; repeatable")
	reloads(f, "listen-cert-path", "listen-key-path", "listen-client-ca-path")
}

func (o *Options) listenerTLSFlags(f *pflag.FlagSet) {
	f.StringVar(&o.ListenCert, "listen-cert-path", "", "`file` with the certificate of the tls:// listeners")
	f.StringVar(&o.ListenKey, "listen-key-path", "", "`file` with its key")
	f.StringVar(&o.ListenClientCA, "listen-client-ca-path", "", "`file` with the CAs of their clients, who must show a certificate")
}

func (o *Options) tlsFlags(f *pflag.FlagSet) {
	f.StringVar(&o.TLSMinVersion, "tls-min-version", "", "lowest `version` for all TLS that kegress speaks, such as VersionTLS13; VersionTLS12 if empty")
	f.Var(&o.TLSCipherSuites, "tls-cipher-suites", "`suites` for TLS 1.2 and below, by their IANA names; Go's if empty")
}

func (o *Options) konnectivityFlags(f *pflag.FlagSet) {
	f.StringVar(&o.Mode, "konnectivity-mode", "http-connect", "the server's `mode`: http-connect or grpc, or none to do without a tunnel")
	f.StringVar(&o.Hostname, "konnectivity-hostname", "konnectivity-server-local", "the server's `host`, which its certificate must name")
	f.Uint16Var(&o.KonnectivityPort, "konnectivity-port", 8090, "the server's `port`")
	f.StringVar(&o.UDS, "konnectivity-uds", "", "`path` of the server's Unix socket, used instead of host, port and certificates")
	f.StringVar(&o.CAPath, "ca-cert-path", "/etc/konnectivity/proxy-ca/ca.crt", "`file` with the CA of the server")
	f.StringVar(&o.CertPath, "tls-cert-path", "/etc/konnectivity/proxy-client/tls.crt", "`file` with the client certificate")
	f.StringVar(&o.KeyPath, "tls-key-path", "/etc/konnectivity/proxy-client/tls.key", "`file` with the client key")
	f.IntVar(&o.Spares, "konnectivity-spares", 4, "most connections handshaken ahead of need in http-connect mode")
	f.DurationVar(&o.IdleTimeout, "idle-timeout", proxy.Defaults().Konnectivity.IdleTimeout, "how long an unused connection to the server is kept; a session with the gateway is kept for good unless this is given")
	f.StringVar(&o.Gateway, "gateway", "", "`where` \"kegress gateway\" is: attached to the servers, at tls://host:port, or at 127.0.0.1:8097 in the agents' pods; write attached or the address; off if empty")
	f.Var(&o.GatewayExclude, "gateway-exclude", "`patterns` of names and addresses that stay on plain Konnectivity streams")
	f.DurationVar(&o.GatewayWait, "gateway-wait", time.Second, "how long a new stream waits for a gateway that is silent, before it goes by an agent; raise it for a client that keeps its connections")
	f.StringVar(&o.GatewayCA, "gateway-ca-path", "", "`file` with the CA of a tls:// gateway; --ca-cert-path if empty")
	f.StringVar(&o.GatewayCert, "gateway-cert-path", "", "`file` with the client certificate for it; --tls-cert-path if empty")
	f.StringVar(&o.GatewayKey, "gateway-key-path", "", "`file` with its key; --tls-key-path if empty")
	f.StringVar(&o.GatewayName, "gateway-name", "", "`name` that the gateway's certificate must have as its common name or a DNS name; any if empty")
	reloads(f, "ca-cert-path", "tls-cert-path", "tls-key-path", "gateway-ca-path", "gateway-cert-path", "gateway-key-path")
}

func (o *Options) customerFlags(f *pflag.FlagSet) {
	f.StringVar(&o.Customer.HTTP, "http-proxy", "", "`URL` of the proxy for class http")
	f.StringVar(&o.Customer.HTTPS, "https-proxy", "", "`URL` of the proxy for class https")
	f.Var(&joined{to: &o.Customer.NoProxy}, "no-proxy", "`hosts`, domains and networks that bypass the proxy")
	f.BoolVar(&o.MatchResolved, "no-proxy-match-resolved", false, "match --no-proxy against a name's data-plane addresses too")
	f.StringVar(&o.Customer.CA.File, "proxy-ca-path", "", "`file` with CAs for an https:// proxy, besides the system's")
	f.StringVar(&o.Customer.CredentialsFile, "proxy-credentials-file", "", "`file` with user:password for the proxy, unescaped; overrides the URLs'")
	reloads(f)
}

func (o *Options) routingFlags(f *pflag.FlagSet, defaults proxy.Routing) {
	f.Var(&o.Allow, "allow", "`patterns` of the only targets that are not denied; all are allowed unless it is given")
	f.Var(&o.DenyNetworks, "deny-networks", "`networks` that no target may be in, by its own address or by its name's")
	f.Var(&o.Rules, "rule", "`PATTERN=ROUTE`, tried in order, before the routing table; ROUTE is tunnel, tunnel-proxy, mgmt-proxy, direct or deny")
	f.BoolVar(&o.CloudDirect, "connect-directly-to-cloud-apis", false, "reach cloud APIs from this network, by its HTTP_PROXY, HTTPS_PROXY and NO_PROXY")
	f.Var(o.CloudHosts.with(defaults.CloudAPIHosts...), "cloud-api-hosts", "`patterns` of cloud APIs")
	f.Var(o.CloudExclude.with(defaults.CloudAPIExclude...), "cloud-api-exclude", "`patterns` that are no cloud APIs after all")
	f.Var(o.LDAPPorts.with(texts(defaults.LDAPPorts)...), "ldap-ports", "`ports` of class ldap, which never uses the customer's proxy")
	f.Var(o.HTTPPorts.with(texts(defaults.HTTPPorts)...), "http-ports", "`ports` of class http for SOCKS5 clients")
	f.Var(o.HTTPSPorts.with(texts(defaults.HTTPSPorts)...), "https-ports", "`ports` of class https for SOCKS5 clients")
	f.BoolVar(&o.Sniff, "sniff", false, "classify other ports by the client's first bytes")
	f.BoolVar(&o.FallbackDirect, "fallback-direct", false, "leave from this network while the tunnel is down")
	f.BoolVar(&o.ManagementDNS, "resolve-from-management-cluster-dns", false, "--fallback-direct, and also dial directly a name that only local DNS resolves")
	f.Var(o.FallbackClasses.with(texts(defaults.FallbackClasses)...), "fallback-classes", "`classes` of stream that those two flags apply to")
	f.Var(o.DirectDeny.with(texts(defaults.DirectDeny)...), "direct-deny", "`networks` that a target dialled from this network must not be in")
	f.Var(&o.DirectAllow, "direct-allow", "private `networks` that a fallback, or a name that a cloud's customer can own, may reach from this network")
	reloads(f)
}

func (o *Options) nameFlags(f *pflag.FlagSet, defaults proxy.DNS, guestDNS bool) {
	f.Var(&o.DNSServers, "dns-server", "`address[:port]` of a data-plane DNS server, asked over TCP through the tunnel; repeatable")
	f.Var(&o.DNSSearch, "dns-search", "`domains` to search in data-plane DNS")
	f.StringVar(&o.Kubeconfig, "kubeconfig", "", "`file` for the data plane's API server, to resolve Services and find DNS; KUBECONFIG if unset")
	f.Var(o.DNSServices.with(defaults.DNSServices...), "dns-service", "`namespace/name` of the DNS Services to try if no --dns-server is given")
	f.StringVar(&o.ClusterDomain, "cluster-domain", "cluster.local", "`domain` in the full names of Services")
	f.BoolVar(&o.GuestDNS, "resolve-from-guest-cluster-dns", guestDNS, "resolve names in the data plane; if false, local DNS does and the address goes through the tunnel")
	f.BoolVar(&o.DisableResolver, "disable-resolver", false, "send names into the tunnel unresolved")
	f.BoolVar(&o.PreferIPv4, "prefer-ipv4", false, "use a name's IPv6 addresses only if it has no IPv4 one")
	f.StringVar(&o.LocalDNS, "local-dns-server", "", "`address[:port]` of the DNS server for this network, instead of resolv.conf's")
}

func (o *Options) limitFlags(f *pflag.FlagSet, defaults proxy.Config) {
	f.IntVar(&o.MaxConnections, "max-connections", 16384, "most open client connections")
	f.IntVar(&o.MaxPendingDials, "max-pending-dials", defaults.MaxPendingDials, "most dials under way")
	f.IntVar(&o.MaxHeaderBytes, "max-header-bytes", 64<<10, "most bytes in a request's head")
	f.DurationVar(&o.HandshakeTimeout, "handshake-timeout", 10*time.Second, "how long a client has to send its request")
	f.DurationVar(&o.DialTimeout, "dial-timeout", defaults.DialTimeout, "how long a dial may take, over all hops and addresses")
	f.DurationVar(&o.StallTimeout, "stall-timeout", 10*time.Second, "reset a client that takes no byte for this long while data waits for it in Konnectivity; 0s is never")
}

func (o *Options) monitorFlags(f *pflag.FlagSet) {
	f.Var(&o.Monitor, "monitor", "`URL` to probe again and again, as explain --probe does; repeatable")
	f.DurationVar(&o.MonitorInterval, "monitor-interval", time.Minute, "time between two probes of a URL, give or take a tenth")
	f.StringVar(&o.MonitorCA, "monitor-ca-path", "", "`file` with CAs of the monitored targets, besides the system's")
	reloads(f, "monitor-ca-path")
}

func (o *Options) operationFlags(f *pflag.FlagSet) {
	f.StringVar(&o.ConfigFile, "config", "", "YAML `file` with these flags' names as keys")
	f.StringVar(&o.AdminAddress, "admin-address", "", "`host:port` for /healthz, /readyz, /metrics, /config and /connections; off if empty")
	f.StringVar(&o.MetricsAddress, "metrics-address", "", "`host:port` for /healthz, /readyz and /metrics alone, fit for the pod network; off if empty")
	f.BoolVar(&o.Pprof, "admin-pprof", false, "also serve /debug/pprof/ on --admin-address")
	f.DurationVar(&o.ShutdownDelay, "shutdown-delay", 20*time.Second, "how long to keep accepting after SIGTERM, for an application that is stopping too")
	f.DurationVar(&o.DrainTimeout, "drain-timeout", 5*time.Second, "how long open connections may go on after that")
	o.addFlags(f)
}
