package route

import (
	"net/netip"
	"slices"

	"github.com/kegress/kegress/internal/core/secrets"
)

// Upstream mirrors proxy.Upstream, which describes the fields.
type Upstream struct {
	HTTP, HTTPS     string
	NoProxy         string
	CA              secrets.PEM
	CredentialsFile string
	Lenient         bool
}

// Routing mirrors proxy.Routing, which describes the fields.
type Routing struct {
	Allow                            []string
	DenyNetworks                     []netip.Prefix
	Rules                            []Rule
	CloudAPIsDirect                  bool
	LDAPCloudAPIs                    bool
	CloudAPIHosts, CloudAPIExclude   []string
	LDAPPorts, HTTPPorts, HTTPSPorts []uint16
	Sniff                            bool
	NoProxyMatchResolved             bool
	FallbackDirect                   bool
	FallbackLocalNames               bool
	FallbackClasses                  []Class
	DirectDeny                       []netip.Prefix
	DirectAllow                      []netip.Prefix
}

// Rule mirrors proxy.Rule, which describes the fields.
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
