package route

import (
	"net/netip"
	"slices"

	"github.com/kegress/kegress/internal/core/secrets"
)

// Upstream describes one of the two proxies.
type Upstream struct {
	// HTTP and HTTPS are the proxy's URL for each class, as [tunnel.ParseProxyURL] reads them.
	HTTP, HTTPS string
	// NoProxy lists the hosts that bypass it, as package noproxy reads them.
	NoProxy string
	// CA is trusted for an https:// proxy, besides the system's roots.
	CA secrets.PEM
	// CredentialsFile holds "user:password", unescaped. It overrides the URLs' credentials.
	CredentialsFile string
	// Lenient is for URLs that nothing has validated. A path in one is ignored.
	// One that cannot be used fails the streams that need it, instead of the whole Dialer.
	// Either is a warning.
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
	// Sniff has a Server classify other ports by the client's first bytes.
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
	// DirectAllow lists the private addresses that a fallback may dial, or a name
	// that a cloud's customer can own may have in this network. DirectDeny outranks it.
	DirectAllow []netip.Prefix
}

// Rule sends the targets that match Pattern, a NO_PROXY list, by Route.
type Rule struct {
	Pattern string
	Route   Route
}

// Defaults returns a Routing with each default spelled out.
func Defaults() Routing {
	return Routing{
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
		// Registries, and customers' own load balancers, machines and web sites.
		CloudAPIExclude: append(inEachPartition(".dkr.ecr.*", ".dkr.ecr-fips.*", ".elb", ".elb.*", ".compute"), ".compute-1.amazonaws.com",
			".cloudapp.azure.com", ".cloudapp.usgovcloudapi.net", ".cloudapp.chinacloudapi.cn",
			".web.core.windows.net", ".web.core.usgovcloudapi.net", ".web.core.chinacloudapi.cn", ".s3-web.*.cloud-object-storage.appdomain.cloud",
		),
		DirectDeny: networks(
			"127.0.0.0/8", "::1/128", "169.254.0.0/16", "fe80::/10", "0.0.0.0/8", "::/128",
			// The metadata of AWS, Azure and GCP that is not link-local.
			"fd00:ec2::254/128", "168.63.129.16/32", "fd20:ce::254/128",
		),
	}
}

// inEachPartition puts each prefix before each of the domains that AWS's SDK lists as a partition's.
func inEachPartition(prefixes ...string) (patterns []string) {
	for _, domain := range []string{"amazonaws.com", "amazonaws.com.cn", "amazonaws.eu", "c2s.ic.gov", "sc2s.sgov.gov", "cloud.adc-e.uk", "csp.hci.ic.gov"} {
		for _, prefix := range prefixes {
			patterns = append(patterns, prefix+"."+domain)
		}
	}
	return patterns
}

func (r *Routing) fillDefaults() {
	d := Defaults()
	fill(&r.CloudAPIHosts, d.CloudAPIHosts)
	fill(&r.CloudAPIExclude, d.CloudAPIExclude)
	fill(&r.LDAPPorts, d.LDAPPorts)
	fill(&r.HTTPPorts, d.HTTPPorts)
	fill(&r.HTTPSPorts, d.HTTPSPorts)
	fill(&r.FallbackClasses, d.FallbackClasses)
	fill(&r.DirectDeny, d.DirectDeny)
}

// fill copies a list too, since its owner may go on to change it.
func fill[T any](list *[]T, otherwise []T) {
	if *list = slices.Clone(*list); *list == nil {
		*list = otherwise
	}
}
