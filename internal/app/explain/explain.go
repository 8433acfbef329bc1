// Package explain tells where a URL's streams go and why, and prints what a probe found.
package explain

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/dialer"
	"github.com/kegress/kegress/internal/core/probe"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/proxy"
)

// Report is one URL's explanation. It leaves out the URL itself, which may hold a password.
type Report struct {
	Target   string         `json:"target,omitempty"`
	Class    proxy.Class    `json:"class,omitempty"`
	Route    proxy.Route    `json:"route,omitempty"`
	Rule     proxy.Reason   `json:"rule,omitempty"`
	Match    string         `json:"match,omitempty"`
	Proxy    string         `json:"proxy,omitempty"`
	Resolver proxy.Resolver `json:"resolver,omitempty"`
	Service  bool           `json:"service,omitempty"`
	// Carrier is "gateway" or "konnectivity", on a route through the tunnel if a gateway is set.
	Carrier string   `json:"carrier,omitempty"`
	Notes   []string `json:"notes,omitempty"`
	Steps   []Step   `json:"steps,omitempty"`
	Ways    []Way    `json:"ways,omitempty"`
	// Resumptions counts those of the probe's session with a gateway.
	Resumptions int `json:"resumptions,omitempty"`
	// CertificateExpiry is of the first chain to expire, of those that a probe was presented.
	CertificateExpiry time.Time `json:"certificate_expiry,omitzero"`
	// Certificate is that chain's own, trusted or not.
	Certificate *Certificate `json:"certificate,omitempty"`
	// Status is the HTTP status that a probe got.
	Status int `json:"status,omitempty"`
	// Fallback is set if a probe left from this network in the tunnel's place.
	Fallback bool     `json:"fallback,omitempty"`
	Failure  *Failure `json:"failure,omitempty"`
}

// Certificate names a certificate.
type Certificate struct {
	Subject string `json:"subject"`
	Issuer  string `json:"issuer"`
}

// Step is one hop of a probe.
type Step struct {
	Stage   string  `json:"stage"`
	Subject string  `json:"subject"`
	Millis  float64 `json:"ms"`
	Error   string  `json:"error,omitempty"`
	// Gateway names the one that made this dial.
	Gateway string `json:"gateway,omitempty"`
}

// Way is a probe by one gateway, or by an agent.
type Way struct {
	Target string `json:"target"`
	// Gateway is empty for an agent.
	Gateway string  `json:"gateway,omitempty"`
	Millis  float64 `json:"ms"`
	Error   string  `json:"error,omitempty"`
}

// Failure is why a URL was not understood or a probe did not get through.
type Failure struct {
	Hop   proxy.Hop   `json:"hop"`
	Cause proxy.Cause `json:"cause"`
	Error string      `json:"error"`
	Check string      `json:"check"`
}

// Decide explains rawURL without I/O.
func Decide(d *proxy.Dialer, settings proxy.Config, rawURL string) Report {
	routing := settings.Routing
	decision, err := d.Decide(rawURL)
	if err != nil {
		refused := probe.Malformed(errors.Unwrap(err))
		e := refused.Failure
		return Report{Failure: &Failure{Hop: e.Hop, Cause: e.Cause, Error: e.Error(), Check: refused.Advice}}
	}
	r := Report{
		Target: net.JoinHostPort(decision.Host, strconv.Itoa(int(decision.Port))),
		Class:  decision.Class, Route: decision.Route, Rule: decision.Reason, Match: decision.Match,
		Proxy: decision.Proxy, Resolver: decision.Resolver, Service: decision.Service,
	}
	tunnelled := r.tunnelled()
	if decision.Gateway {
		r.Carrier = "gateway"
	} else if tunnelled && settings.Konnectivity.Gateway != "" {
		r.Carrier = "konnectivity"
	}
	// The sidecar's stream clients tell it no scheme, so they may fare otherwise.
	socks, _ := d.Decide(r.Target)
	connect, _ := d.DecideConnect(r.Target)
	advice := fmt.Sprintf("unless --%s-ports lists %d", decision.Class, decision.Port)
	if decision.Class == proxy.Other {
		advice = "since CONNECT means https on all but --ldap-ports"
	}
	if routing.Sniff {
		advice += ", or its first bytes say otherwise"
	}
	if socks.Route != decision.Route {
		r.Notes = append(r.Notes, fmt.Sprintf("a SOCKS5 client gets class %s and route %s, %s", socks.Class, socks.Route, advice))
	}
	if connect.Route != decision.Route && decision.Class != proxy.HTTP {
		r.Notes = append(r.Notes, fmt.Sprintf("a CONNECT gets class %s and route %s, %s", connect.Class, connect.Route, advice))
	}
	if len(routing.DenyNetworks) > 0 && decision.Resolver != proxy.ByNobody {
		note := "its addresses are checked against --deny-networks"
		if decision.Resolver == proxy.ByAgent {
			note = "it is refused, since --deny-networks needs its addresses and only the agent resolves names"
		}
		r.Notes = append(r.Notes, note)
	}
	if decision.Provisional && decision.Reason != proxy.ReasonDefault {
		r.Notes = append(r.Notes, "a cloud's customer can own the name, so it takes the tunnel unless its addresses here are public or in --direct-allow")
	} else if decision.Provisional {
		r.Notes = append(r.Notes, "it bypasses the proxy if --no-proxy matches one of the name's addresses")
	}
	if decision.Proxy == route.Unusable {
		r.Notes = append(r.Notes, "it fails, since the proxy's URL cannot be used")
	}
	if decision.Route == proxy.Direct && decision.Resolver != proxy.ByNobody && len(routing.DirectDeny) > 0 {
		r.Notes = append(r.Notes, "its addresses are checked against --direct-deny")
	}
	if tunnelled && slices.Contains(routing.FallbackClasses, decision.Class) {
		r.Notes = append(r.Notes, fallbackNotes((*dialer.Dialer)(d).Policy().Table, routing, decision)...)
	}
	return r
}

func fallbackNotes(table *route.Table, routing proxy.Routing, decision proxy.Decision) (notes []string) {
	dialled, _ := target.New(decision.Host, decision.Port)
	if decision.Proxy != "" {
		dialled, _ = target.Parse(decision.Proxy[strings.LastIndexAny(decision.Proxy, "@/")+1:])
	}
	if dialled.Host == "localhost" {
		dialled.Addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	switch refusal := table.CheckForTenant(dialled.Addr); {
	case !routing.FallbackDirect:
	case refusal != nil:
		return []string{"it has no fallback: " + errors.Unwrap(refusal).Error()}
	case dialled.Addr.IsValid():
		notes = append(notes, "while the tunnel is down it leaves from this network")
	default:
		notes = append(notes, "while the tunnel is down it leaves from this network, if the address is public or in --direct-allow")
	}
	if routing.FallbackLocalNames && decision.Resolver == proxy.ByDataPlane {
		notes = append(notes, "if only this network's DNS knows the name, it leaves from this network")
	}
	return notes
}

func (r Report) tunnelled() bool { return r.Route == proxy.Tunnel || r.Route == proxy.TunnelProxy }

func (r Report) because() string {
	switch r.Rule {
	case proxy.ReasonNotAllowed:
		return "--allow is set and does not list it"
	case proxy.ReasonDeniedNetwork:
		return "--deny-networks has " + r.Match
	case proxy.ReasonDirectDeny:
		return "it would leave from this network, and --direct-deny has " + r.Match
	case proxy.ReasonRule:
		return fmt.Sprintf("the --rule for %q", r.Match)
	case proxy.ReasonCloudAPI:
		return fmt.Sprintf("it is a cloud API (%q)", r.Match)
	case proxy.ReasonManagementNoProxy:
		return fmt.Sprintf("it is a cloud API, and this process's NO_PROXY has %q", r.Match)
	case proxy.ReasonClass:
		return fmt.Sprintf("class %s never uses the customer's proxy", r.Class)
	case proxy.ReasonProxyUnset:
		return fmt.Sprintf("--%s-proxy is not set", r.Class)
	case proxy.ReasonNoProxy:
		return fmt.Sprintf("the --no-proxy entry %q", r.Match)
	}
	return fmt.Sprintf("--%s-proxy is set and no --no-proxy entry matches", r.Class)
}

var resolvers = map[proxy.Resolver]string{
	proxy.ByNobody:    "nobody",
	proxy.ByDataPlane: "data-plane DNS, through the tunnel",
	proxy.ByAgent:     "the agent's node",
	proxy.ByLocalDNS:  "this network's DNS",
	proxy.ByProxy:     "the proxy",
}

var carriers = map[string]string{
	"gateway":      "the gateway, or plain Konnectivity while that does not answer or cannot reach it",
	"konnectivity": "plain Konnectivity, by --gateway-exclude",
}

// WriteText prints r for a person.
func (r Report) WriteText(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if r.Target == "" {
		fmt.Fprintln(w, "(not understood)")
	} else {
		fmt.Fprintf(w, "%s\n  class\t%s\n  route\t%s\n  because\t%s\n", r.Target, r.Class, r.Route, r.because())
		if r.Proxy != "" {
			fmt.Fprintf(w, "  proxy\t%s\n", r.Proxy)
		}
		resolver := resolvers[r.Resolver]
		if r.Service {
			resolver = "the data plane's Services, then " + resolver
		}
		fmt.Fprintf(w, "  resolved by\t%s\n", resolver)
		if r.Carrier != "" {
			fmt.Fprintf(w, "  carried by\t%s\n", carriers[r.Carrier])
		}
	}
	for _, step := range r.Steps {
		stage := step.Stage
		if step.Gateway != "" {
			stage = "gateway"
		}
		fmt.Fprintf(w, "  %s\t%-6s %8.1f ms  %s\n", stage, verdict(step.Error), step.Millis, strings.TrimSpace(step.Subject+" "+step.Gateway))
	}
	for _, way := range r.Ways {
		line := way.Target + " by " + cmp.Or(way.Gateway, "an agent")
		if way.Error != "" {
			line += ": " + way.Error
		}
		fmt.Fprintf(w, "  way\t%-6s %8.1f ms  %s\n", verdict(way.Error), way.Millis, line)
	}
	if r.Resumptions > 0 {
		fmt.Fprintf(w, "  resumptions\t%d: the session with the gateway moved to another Konnectivity stream\n", r.Resumptions)
	}
	if c := r.Certificate; c != nil {
		fmt.Fprintf(w, "  certificate\t%s, issued by %s, valid until %s\n", c.Subject, c.Issuer, r.CertificateExpiry.Format(time.RFC3339))
	}
	for _, note := range r.Notes {
		fmt.Fprintf(w, "  note\t%s\n", note)
	}
	if f := r.Failure; f != nil {
		fmt.Fprintf(w, "  failure\t%s\n  check\t%s\n", f.Error, f.Check)
	}
	return w.Flush()
}

func verdict(failure string) string {
	if failure != "" {
		return "FAILED"
	}
	return "ok"
}
