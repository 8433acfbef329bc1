package route

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/noproxy"
)

// Config is what decisions rest on.
type Config struct {
	Routing
	Customer, Management Upstream
	NoTunnel             bool
	// GatewayExclude is nil if there is no gateway.
	GatewayExclude *noproxy.List
}

// Table makes decisions. It never changes.
type Table struct {
	// Warnings lists what is amiss in the Config, but no reason to stop.
	Warnings []string

	config                          Config
	denied, directDeny, directAllow Networks
	allow                           *noproxy.List // nil allows all
	customer, management            proxyPair
	rules                           []parsedRule
	cloud                           cloudList
	classes                         map[uint16]Class
}

type parsedRule struct {
	patterns *noproxy.List
	route    Route
}

// NewTable checks config.
func NewTable(config Config) (*Table, error) {
	config.fillDefaults()
	t := &Table{config: config, classes: classesByPort(config)}
	var err error
	if t.customer, err = parseProxies(config.Customer, fault.CustomerProxy); err != nil {
		return nil, err
	}
	if t.management, err = parseProxies(config.Management, fault.ManagementProxy); err != nil {
		return nil, err
	}
	t.Warnings = slices.Concat(t.customer.warnings, t.management.warnings)
	if t.cloud, err = newCloudList(config.CloudAPIHosts, config.CloudAPIExclude); err != nil {
		return nil, err
	}
	for _, class := range config.FallbackClasses {
		if !slices.Contains([]Class{HTTP, HTTPS, LDAP, Other}, class) {
			return nil, fmt.Errorf("the fallback's class %q is not one of http, https, ldap and other", class)
		}
	}
	if config.Allow != nil {
		if strings.Trim(strings.Join(config.Allow, ""), ",;| \t\r\n\"'") == "" {
			return nil, errors.New(`the allowed targets (--allow) are given, but empty; leave them out or write "*" to allow all, or write the rule "*=deny" to allow none`)
		}
		if t.allow, err = ParsePatterns(config.Allow...); err != nil {
			return nil, fmt.Errorf("the allowed targets: %w", err)
		}
		t.Warnings = append(t.Warnings, misleading("the allowed targets", strings.Join(config.Allow, ","))...)
	}
	var errs [3]error
	t.denied, errs[0] = NewNetworks("--deny-networks", config.DenyNetworks)
	t.directDeny, errs[1] = NewNetworks("--direct-deny", config.DirectDeny)
	t.directAllow, errs[2] = NewNetworks("--direct-allow", config.DirectAllow)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	for i, rule := range config.Rules {
		parsed, err := t.parseRule(rule)
		if err != nil {
			return nil, fmt.Errorf("rule %d: %w", i+1, err)
		}
		t.rules, t.Warnings = append(t.rules, parsed), append(t.Warnings, misleading(fmt.Sprint("rule ", i+1), rule.Pattern)...)
	}
	return t, nil
}

// ParsePatterns reads a list in NO_PROXY's syntax, and fails for an entry that can never match.
func ParsePatterns(patterns ...string) (*noproxy.List, error) {
	list, warnings := noproxy.ParsePatterns(strings.Join(patterns, ","))
	if len(warnings) > 0 {
		return nil, errors.New(warnings[0].String())
	}
	return list, nil
}

// parseRule is stricter than NO_PROXY: a deny rule that never matches is no small matter.
func (t *Table) parseRule(rule Rule) (parsedRule, error) {
	patterns, err := ParsePatterns(rule.Pattern)
	switch {
	case rule.Pattern == "":
		return parsedRule{}, errors.New("it has no pattern")
	case err != nil:
		return parsedRule{}, err
	case !slices.Contains([]Route{Tunnel, TunnelProxy, ManagementProxy, Direct, Deny}, rule.Route):
		return parsedRule{}, fmt.Errorf("the route %q is not one of tunnel, tunnel-proxy, mgmt-proxy, direct and deny", rule.Route)
	case rule.Route == TunnelProxy && t.customer.either(HTTPS) == nil:
		return parsedRule{}, errors.New("its route is tunnel-proxy, but no customer proxy is set")
	case rule.Route == ManagementProxy && t.management.either(HTTPS) == nil:
		return parsedRule{}, errors.New("its route is mgmt-proxy, but neither HTTPS_PROXY nor HTTP_PROXY is set; set one, or write the route direct")
	}
	return parsedRule{patterns, rule.Route}, nil
}

// Decide takes the class from the port if it is empty.
func (t *Table) Decide(to target.Target, class Class) Decision {
	if class == "" {
		class = t.Classify(to.Port, false)
	}
	return t.decide(to, class, t.config.CloudAPIsDirect)
}

// NoCloudAPI decides again for an [Way.Ownable] name that has turned out to be private.
func (t *Table) NoCloudAPI(d Decision) Decision { return t.decide(d.Target, d.Class, false) }

func (t *Table) decide(to target.Target, class Class, cloud bool) Decision {
	d := Decision{Target: to, Class: class}
	d.Way, d.Reason, d.Match = t.choose(to, class, cloud)
	d.Confined = !slices.Contains(t.config.FallbackClasses, class)
	d.Provisional = t.config.NoProxyMatchResolved && d.Reason == ReasonDefault && !to.Addr.IsValid()
	if t.config.NoTunnel {
		d.Way = d.WithoutTunnel()
		d.Ownable = false // the operator has sent every target to this network
	}
	if d.Route == Direct {
		if network, ok := t.directDeny.MatchTarget(to); ok {
			d.Way, d.Reason, d.Match = Way{Route: Deny}, ReasonDirectDeny, network.String()
		}
	}
	d.Gateway = t.usesGateway(d)
	return d
}

// usesGateway judges by whom the agent would dial.
func (t *Table) usesGateway(d Decision) bool {
	dialled := d.Target
	if d.Proxy != nil {
		dialled = d.Proxy.Target
	}
	_, excluded := t.config.GatewayExclude.Match(dialled.Host, dialled.Port)
	return t.config.GatewayExclude != nil && d.UsesTunnel() && !excluded
}

// choose is the routing table: the first match wins.
func (t *Table) choose(to target.Target, class Class, cloud bool) (Way, Reason, string) {
	if _, ok := t.allow.Match(to.Host, to.Port); t.allow != nil && !ok {
		return Way{Route: Deny}, ReasonNotAllowed, ""
	}
	if network, ok := t.denied.Match(to.Addr); ok {
		return Way{Route: Deny}, ReasonDeniedNetwork, network.String()
	}
	for _, rule := range t.rules {
		if entry, ok := rule.patterns.Match(to.Host, to.Port); ok {
			return t.ruleWay(rule.route, class), ReasonRule, entry
		}
	}
	if cloud && (class != LDAP || t.config.LDAPCloudAPIs) && !t.customer.isHost(to.Host) {
		if entry, ok := t.cloud.match(to); ok {
			proxy, own := t.management.exact(class), ownable(to.Host)
			if proxy == nil {
				return Way{Route: Direct, Ownable: own}, ReasonCloudAPI, entry
			}
			if bypass, ok := t.management.noProxy.Match(to.Host, to.Port); ok {
				return Way{Route: Direct, Ownable: own}, ReasonManagementNoProxy, bypass
			}
			return Way{Route: ManagementProxy, Proxy: proxy, Ownable: own}, ReasonCloudAPI, entry
		}
	}
	if class == LDAP || class == Other {
		return Way{Route: Tunnel}, ReasonClass, ""
	}
	proxy := t.customer.exact(class)
	if proxy == nil {
		return Way{Route: Tunnel}, ReasonProxyUnset, ""
	}
	if entry, ok := t.customer.noProxy.Match(to.Host, to.Port); ok {
		return Way{Route: Tunnel}, ReasonNoProxy, entry
	}
	return Way{Route: TunnelProxy, Proxy: proxy}, ReasonDefault, ""
}

func (t *Table) ruleWay(route Route, class Class) Way {
	switch route {
	case TunnelProxy:
		return Way{Route: route, Proxy: t.customer.either(class)}
	case ManagementProxy:
		return Way{Route: route, Proxy: t.management.either(class)}
	}
	return Way{Route: route}
}

// MatchResolved finishes a provisional decision with the name's addresses.
func (t *Table) MatchResolved(d Decision, addrs []netip.Addr) Decision {
	d.Provisional = false
	for _, addr := range addrs {
		if entry, ok := t.customer.noProxy.MatchAddr(addr, d.Target.Port); ok {
			way := Way{Route: Direct, NoProxyOnly: true, Fallback: d.Fallback, Confined: d.Confined}
			if d.UsesTunnel() {
				way.Route = Tunnel
			}
			d.Way, d.Reason, d.Match = way, ReasonNoProxy, entry
			d.Gateway = t.usesGateway(d)
			break
		}
	}
	return d
}
