package proxy

import (
	"github.com/kegress/kegress/internal/core/dialer"
	"github.com/kegress/kegress/internal/core/names"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/internal/core/secrets"
)

// The settings are declared twice, since go doc shows no fields of an alias and
// the core cannot import this package. This file converts between the two.

// Defaults returns a Config with each default spelled out, to add to a list rather than replace it.
func Defaults() Config {
	c := dialer.Defaults()
	return Config{
		Konnectivity: Konnectivity{IdleTimeout: c.Konnectivity.IdleTimeout},
		Routing: Routing{
			CloudAPIHosts:   c.Routing.CloudAPIHosts,
			CloudAPIExclude: c.Routing.CloudAPIExclude,
			LDAPPorts:       c.Routing.LDAPPorts,
			HTTPPorts:       c.Routing.HTTPPorts,
			HTTPSPorts:      c.Routing.HTTPSPorts,
			FallbackClasses: c.Routing.FallbackClasses,
			DirectDeny:      c.Routing.DirectDeny,
		},
		DNS:             DNS(c.DNS),
		DialTimeout:     c.DialTimeout,
		MaxPendingDials: c.MaxPendingDials,
	}
}

func (c Config) core() dialer.Config {
	return dialer.Config{
		Konnectivity:    c.Konnectivity.core(),
		CustomerProxy:   c.CustomerProxy.core(),
		ManagementProxy: c.ManagementProxy.core(),
		Routing:         c.Routing.core(),
		DNS:             names.DNS(c.DNS),
		OriginTLS:       c.OriginTLS,
		TLS:             secrets.Profile(c.TLS),
		DialTimeout:     c.DialTimeout,
		MaxPendingDials: c.MaxPendingDials,
		ManualReload:    c.ManualReload,
		Logger:          c.Logger,
		Registerer:      c.Registerer,
	}
}

func (k Konnectivity) core() dialer.Konnectivity {
	return dialer.Konnectivity{
		Disabled:       k.Disabled,
		Mode:           k.Mode,
		Address:        k.Address,
		UDS:            k.UDS,
		CA:             secrets.PEM(k.CA),
		Cert:           secrets.PEM(k.Cert),
		Key:            secrets.PEM(k.Key),
		MaxSpares:      k.MaxSpares,
		IdleTimeout:    k.IdleTimeout,
		Gateway:        k.Gateway,
		GatewayCA:      secrets.PEM(k.GatewayCA),
		GatewayCert:    secrets.PEM(k.GatewayCert),
		GatewayKey:     secrets.PEM(k.GatewayKey),
		GatewayName:    k.GatewayName,
		GatewayExclude: k.GatewayExclude,
	}
}

func (u Upstream) core() route.Upstream {
	return route.Upstream{
		HTTP:            u.HTTP,
		HTTPS:           u.HTTPS,
		NoProxy:         u.NoProxy,
		CA:              secrets.PEM(u.CA),
		CredentialsFile: u.CredentialsFile,
		Lenient:         u.Lenient,
	}
}

func (r Routing) core() route.Routing {
	var rules []route.Rule
	for _, rule := range r.Rules {
		rules = append(rules, route.Rule(rule))
	}
	return route.Routing{
		Allow:                r.Allow,
		DenyNetworks:         r.DenyNetworks,
		Rules:                rules,
		CloudAPIsDirect:      r.CloudAPIsDirect,
		LDAPCloudAPIs:        r.LDAPCloudAPIs,
		CloudAPIHosts:        r.CloudAPIHosts,
		CloudAPIExclude:      r.CloudAPIExclude,
		LDAPPorts:            r.LDAPPorts,
		HTTPPorts:            r.HTTPPorts,
		HTTPSPorts:           r.HTTPSPorts,
		Sniff:                r.Sniff,
		NoProxyMatchResolved: r.NoProxyMatchResolved,
		FallbackDirect:       r.FallbackDirect,
		FallbackLocalNames:   r.FallbackLocalNames,
		FallbackClasses:      r.FallbackClasses,
		DirectDeny:           r.DirectDeny,
		DirectAllow:          r.DirectAllow,
	}
}
