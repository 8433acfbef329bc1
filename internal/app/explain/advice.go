package explain

import (
	"errors"
	"slices"
	"strings"

	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/proxy"
	"github.com/kegress/kegress/tunnel"
)

// failureOf reports e. An empty check is looked up.
func failureOf(e *fault.Error, check string) *Failure {
	if check == "" {
		check = whatToCheck(e)
	}
	return &Failure{Hop: e.Hop, Cause: e.Cause, Error: printable(e.Error()), Check: printable(check)}
}

// checks is tried in order. An empty hop or cause matches any.
var checks = []struct {
	hop   proxy.Hop
	cause proxy.Cause
	text  string
}{
	{"", proxy.BadRequest, "write a URL such as https://idp.example, or host:port"},
	{proxy.HopCustomerProxy, proxy.BadConfig, "the URL in --http-proxy or --https-proxy"},
	{"", proxy.BadConfig, `run "kegress check" with the same flags`},
	{"", proxy.Denied, "--allow, --deny-networks, --rule, --direct-deny and --direct-allow"},
	{"", proxy.Loop, "HTTP_PROXY and HTTPS_PROXY in the sidecar's own environment: they must not point at the sidecar"},
	{"", proxy.Overloaded, "the memory and descriptor limits, and the number of open connections at that hop"},
	{"", proxy.NoAgent, "that the cluster has a ready worker, and that its konnectivity-agent pods can reach the server"},
	{"", proxy.ProxyAuth, "the user and password in the proxy's URL or in --proxy-credentials-file"},
	{"", proxy.ProxyForbidden, "the proxy's access rules for this host and port; or list the host in NO_PROXY"},
	{proxy.HopKonnectivity, proxy.TLSFailure, "--ca-cert-path, --tls-cert-path and their expiry, and that the server's certificate names --konnectivity-hostname"},
	{proxy.HopKonnectivity, "", "that the Konnectivity server runs, and --konnectivity-hostname, --konnectivity-port and --konnectivity-mode"},
	{proxy.HopAgent, "", "the link between agent and server, and whether another client that stopped reading has frozen the agent"},
	{proxy.HopGateway, "", "the gateway's log and its restarts, and that an agent can reach it; without --gateway, streams use plain Konnectivity"},
	{proxy.HopDNS, proxy.NoSuchHost, "the name's spelling, --dns-search, and the forwarders of the data plane's DNS"},
	{proxy.HopDNS, "", "that the data plane's DNS pods run and answer on TCP, and --dns-server or --dns-service"},
	{proxy.HopLocalDNS, "", "whether the name exists in this network; if only the data plane knows it, --resolve-from-guest-cluster-dns"},
	{proxy.HopKubernetes, "", "that the hosted API server runs, and that --kubeconfig may get Services"},
	{proxy.HopTarget, proxy.BadReply, "the URL's scheme and port: what answers there speaks another protocol"},
	{proxy.HopTarget, proxy.TLSFailure, "whether the target wants a client certificate, and its TLS versions against --tls-min-version and --tls-cipher-suites"},
	{proxy.HopTarget, proxy.Broken, "the target's own log, whether it wants a client certificate, and the firewalls before it"},
	{proxy.HopTarget, proxy.NoSuchHost, "that the proxy or the agent's node can resolve the name; if only cluster DNS can, --no-proxy and --dns-server"},
	{proxy.HopTarget, "", "that the last hop can resolve the target, that the target listens on that port, and the firewalls between them"},
	{"", proxy.Broken, "the proxy's filter and its log, and have it allow this host; or list the host in NO_PROXY. If the filter allows it, the target itself hung up"},
	{"", proxy.TLSFailure, "--proxy-ca-path, and that the proxy really speaks https://"},
	{"", "", "the proxy's URL, that it runs, and its own log"},
}

func whatToCheck(e *fault.Error) (text string) {
	if refusal, ok := errors.AsType[*tunnel.StatusError](e); ok && refusal.Schemes != "" && !slices.Contains(strings.Split(strings.ToLower(refusal.Schemes), ", "), "basic") {
		return "kegress speaks only Basic, so no password will do: have the proxy offer Basic or admit the nodes without a login; or list the host in NO_PROXY"
	}
	for _, c := range checks {
		if text = c.text; (c.hop == "" || c.hop == e.Hop) && (c.cause == "" || c.cause == e.Cause) {
			break
		}
	}
	return text
}
