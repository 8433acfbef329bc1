package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kegress/kegress/internal/app/kube"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/secrets"
	"github.com/kegress/kegress/proxy"
	"github.com/kegress/kegress/tunnel"
)

// Proxy checks the options and turns them into the library's Config. It does no I/O.
func (o *Options) Proxy() (proxy.Config, error) {
	config := proxy.Config{CustomerProxy: o.Customer, DialTimeout: o.DialTimeout, MaxPendingDials: o.MaxPendingDials}
	var errs [5]error
	config.TLS, errs[4] = o.tlsProfile()
	config.Konnectivity, errs[0] = o.konnectivity()
	config.Routing, errs[1] = o.routing()
	config.DNS, errs[2] = o.dns(config.TLS)
	errs[3] = o.checkRanges()
	// A pod-wide variable that no route uses must not stop the sidecar.
	if o.CloudDirect || slices.ContainsFunc(o.Rules, func(r proxy.Rule) bool { return r.Route == proxy.ManagementProxy }) {
		config.ManagementProxy = o.Management
	}
	// HyperShift's sidecars start with any URL, and a tenant chooses the customer's.
	config.CustomerProxy.Lenient, config.ManagementProxy.Lenient = o.dropIn, o.dropIn
	return config, errors.Join(errs[:]...)
}

func (o *Options) konnectivity() (proxy.Konnectivity, error) {
	k := proxy.Konnectivity{
		Disabled: o.Mode == "none", Mode: tunnel.Mode(o.Mode), UDS: o.UDS,
		CA: proxy.PEM{File: o.CAPath}, Cert: proxy.PEM{File: o.CertPath}, Key: proxy.PEM{File: o.KeyPath},
		MaxSpares: cmp.Or(o.Spares, -1), IdleTimeout: o.IdleTimeout, Gateway: o.Gateway, GatewayExclude: o.GatewayExclude.items,
		GatewayCA: proxy.PEM{File: o.GatewayCA}, GatewayCert: proxy.PEM{File: o.GatewayCert}, GatewayKey: proxy.PEM{File: o.GatewayKey}, GatewayName: o.GatewayName,
	}
	if !k.Disabled && k.Mode != tunnel.HTTPConnect && k.Mode != tunnel.GRPC {
		return k, fmt.Errorf("--konnectivity-mode must be http-connect, grpc or none, not %q", o.Mode)
	}
	if k.Disabled || k.UDS != "" {
		return k, nil
	}
	server, err := target.New(o.Hostname, o.KonnectivityPort)
	if err != nil {
		return k, fmt.Errorf("--konnectivity-hostname and --konnectivity-port: %w", err)
	}
	k.Address = server.String()
	host := strings.Replace(server.Host, "localhost", "127.0.0.1", 1)
	if own, _ := o.Listeners(); slices.ContainsFunc(own, func(l Listener) bool { return l.Address == net.JoinHostPort(host, strconv.Itoa(int(server.Port))) }) {
		return k, fmt.Errorf("the Konnectivity server's address %s is kegress's own; change --serving-port", k.Address)
	}
	return k, nil
}

func (o *Options) routing() (proxy.Routing, error) {
	r := proxy.Routing{
		Rules: o.Rules, CloudAPIsDirect: o.CloudDirect, LDAPCloudAPIs: o.dropIn, CloudAPIHosts: o.CloudHosts.values(), CloudAPIExclude: o.CloudExclude.values(),
		Sniff: o.Sniff, NoProxyMatchResolved: o.MatchResolved,
		FallbackDirect: o.FallbackDirect || o.ManagementDNS, FallbackLocalNames: o.ManagementDNS,
	}
	if o.Allow.set {
		r.Allow = o.Allow.values()
	}
	var errs [7]error
	r.DirectAllow, errs[6] = parseEach("--direct-allow", o.DirectAllow, parseNetwork)
	r.FallbackClasses, errs[5] = parseEach("--fallback-classes", o.FallbackClasses, func(s string) (proxy.Class, error) { return proxy.Class(s), nil })
	r.DenyNetworks, errs[4] = parseEach("--deny-networks", o.DenyNetworks, parseNetwork)
	r.LDAPPorts, errs[0] = parseEach("--ldap-ports", o.LDAPPorts, target.ParsePort)
	r.HTTPPorts, errs[1] = parseEach("--http-ports", o.HTTPPorts, target.ParsePort)
	r.HTTPSPorts, errs[2] = parseEach("--https-ports", o.HTTPSPorts, target.ParsePort)
	r.DirectDeny, errs[3] = parseEach("--direct-deny", o.DirectDeny, parseNetwork)
	return r, errors.Join(errs[:]...)
}

func parseEach[T any](flag string, l list, parse func(string) (T, error)) ([]T, error) {
	out := make([]T, len(l.items))
	for i, item := range l.items {
		var err error
		if out[i], err = parse(item); err != nil {
			return nil, fmt.Errorf("%s: %q: %w", flag, item, err)
		}
	}
	return out, nil
}

func parseNetwork(s string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(s); err == nil {
		return addr.Unmap().Prefix(addr.Unmap().BitLen())
	}
	network, err := netip.ParsePrefix(s)
	if err != nil || network.Addr().Is4In6() {
		return network, errors.New("write a CIDR such as 169.254.0.0/16")
	}
	return network, nil
}

func (o *Options) dns(profile proxy.TLSProfile) (proxy.DNS, error) {
	d := proxy.DNS{
		Servers: o.DNSServers.values(), Search: o.DNSSearch.values(), DNSServices: o.DNSServices.values(),
		ClusterDomain: o.ClusterDomain, PreferIPv4: o.PreferIPv4,
	}
	switch {
	case o.DisableResolver:
		d.Resolver = proxy.ByAgent
	case !o.GuestDNS:
		d.Resolver = proxy.ByLocalDNS
	}
	if o.Kubeconfig != "" {
		d.Services = (&kube.Client{Kubeconfig: o.Kubeconfig, Profile: secrets.Profile(profile)}).Service
	}
	if o.LocalDNS == "" {
		return d, nil
	}
	server, err := target.ParseDefault(o.LocalDNS, 53)
	if err != nil || !server.Addr.IsValid() {
		return d, errors.New("--local-dns-server must be an IP address, with or without a port")
	}
	d.Local = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.String())
	}}
	return d, nil
}

func (o *Options) checkRanges() error {
	_, listenErr := o.Listeners()
	_, logErr := o.Logger(io.Discard)
	_, monitorErr := o.MonitorTargets()
	errs := []error{listenErr, logErr, monitorErr}
	if _, _, err := net.SplitHostPort(o.MetricsAddress); o.MetricsAddress != "" && err != nil {
		errs = append(errs, errors.New("--metrics-address must be host:port, or :port for all addresses"))
	}
	mayBeZero := []string{"konnectivity-spares", "shutdown-delay", "drain-timeout", "stall-timeout"}
	o.flags.VisitAll(func(f *pflag.Flag) {
		if kind, value := f.Value.Type(), f.Value.String(); kind == "int" || kind == "duration" {
			if strings.HasPrefix(value, "-") {
				errs = append(errs, fmt.Errorf("--%s must not be negative", f.Name))
			} else if (value == "0" || value == "0s") && !slices.Contains(mayBeZero, f.Name) {
				errs = append(errs, fmt.Errorf("--%s must be more than zero", f.Name))
			}
		}
	})
	if o.IdleTimeout >= time.Minute {
		errs = append(errs, errors.New("--idle-timeout must be under 1m, when the Konnectivity server drops an unused connection"))
	}
	if o.GatewayWait < time.Second {
		errs = append(errs, errors.New("--gateway-wait must be at least 1s"))
	}
	if o.Gateway == "" && len(o.GatewayExclude.items) > 0 {
		errs = append(errs, errors.New("--gateway-exclude needs --gateway"))
	}
	return errors.Join(append(errs, checkAdmin(o.AdminAddress, o.Pprof))...)
}

// userinfo takes all from a URL's "://" on, since a password may hold separators.
var userinfo = regexp.MustCompile(`(://)[^\s/]*:\S*@|[^\s,;/]*@`)

// Redacted returns each setting as text, without credentials.
func (o *Options) Redacted() map[string]string {
	out := map[string]string{"HTTP_PROXY": o.Management.HTTP, "HTTPS_PROXY": o.Management.HTTPS, "NO_PROXY": o.Management.NoProxy}
	o.flags.VisitAll(func(f *pflag.Flag) { out[f.Name] = f.Value.String() })
	for name, value := range out {
		switch name {
		case "http-proxy", "https-proxy", "HTTP_PROXY", "HTTPS_PROXY":
			if u, err := tunnel.ParseProxyURL(value); err == nil {
				out[name] = u.String()
			} else if value != "" {
				out[name] = "(malformed)"
			}
		case "monitor":
			urls := o.monitorURLs()
			for i := range urls {
				urls[i] = withoutSecrets(urls[i])
			}
			out[name] = strings.Join(urls, ",")
		case "no-proxy", "NO_PROXY", "rule", "allow", "forward", "gateway-exclude":
			out[name] = userinfo.ReplaceAllString(value, "${1}xxxxx@")
		}
	}
	return out
}

// Adopt lays the settings that a reload applies over inForce. It returns what is
// in force afterwards, and the flags whose change needs a restart.
func (o *Options) Adopt(inForce map[string]string) (now map[string]string, waiting []string) {
	now = o.Redacted()
	o.flags.VisitAll(func(f *pflag.Flag) {
		if !Reloads(f) && now[f.Name] != inForce[f.Name] {
			now[f.Name], waiting = inForce[f.Name], append(waiting, f.Name)
		}
	})
	return now, waiting
}

// Given returns the flags that any source has set, credentials and all. Those that do not reload are start's.
func (o *Options) Given(start *Options) map[string]string {
	given := map[string]string{}
	o.flags.VisitAll(func(f *pflag.Flag) {
		if !Reloads(f) {
			f = start.flags.Lookup(f.Name)
		}
		if f.Changed {
			given[f.Name] = f.Value.String()
		}
	})
	return given
}

// Files lists the certificates and credentials whose change calls for a reload.
func (o *Options) Files() []string {
	return []string{
		o.CAPath, o.CertPath, o.KeyPath, o.Customer.CA.File, o.Customer.CredentialsFile, o.ListenCert, o.ListenKey, o.ListenClientCA, o.MonitorCA,
		o.GatewayCA, o.GatewayCert, o.GatewayKey,
	}
}
