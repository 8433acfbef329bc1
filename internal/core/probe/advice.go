package probe

import (
	"errors"
	"slices"
	"strings"

	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/tunnel"
)

// checks is tried in order. An empty hop or cause matches any.
var checks = []struct {
	hop   fault.Hop
	cause fault.Cause
	text  string
}{
	{"", fault.BadRequest, "write a URL such as https://idp.example, or host:port"},
	{fault.CustomerProxy, fault.BadConfig, "the URL in --http-proxy or --https-proxy"},
	{"", fault.BadConfig, `run "kegress check" with the same flags`},
	{"", fault.Denied, "--allow, --deny-networks, --rule, --direct-deny and --direct-allow"},
	{"", fault.Loop, "HTTP_PROXY and HTTPS_PROXY in the sidecar's own environment: they must not point at the sidecar"},
	{"", fault.Overloaded, "the memory and descriptor limits, and the number of open connections at that hop"},
	{"", fault.NoAgent, "that the cluster has a ready worker, and that its konnectivity-agent pods can reach the server"},
	{"", fault.ProxyAuth, "the user and password in the proxy's URL or in --proxy-credentials-file"},
	{"", fault.ProxyForbidden, "the proxy's access rules for this host and port; or list the host in NO_PROXY"},
	{fault.Konnectivity, fault.TLSFailure, "--ca-cert-path, --tls-cert-path and their expiry, and that the server's certificate names --konnectivity-hostname"},
	{fault.Konnectivity, "", "that the Konnectivity server runs, and --konnectivity-hostname, --konnectivity-port and --konnectivity-mode"},
	{fault.Agent, "", "the link between agent and server, and whether another client that stopped reading has frozen the agent"},
	{fault.Gateway, "", "the gateway's log and its restarts, and that an agent can reach it; without --gateway, streams use plain Konnectivity"},
	{fault.DNS, fault.NoSuchHost, "the name's spelling, --dns-search, and the forwarders of the data plane's DNS"},
	{fault.DNS, "", "that the data plane's DNS pods run and answer on TCP, and --dns-server or --dns-service"},
	{fault.LocalDNS, "", "whether the name exists in this network; if only the data plane knows it, --resolve-from-guest-cluster-dns"},
	{fault.Kubernetes, "", "that the hosted API server runs, and that --kubeconfig may get Services"},
	{fault.Target, fault.BadReply, "the URL's scheme and port: what answers there speaks another protocol"},
	{fault.Target, fault.TLSFailure, "whether the target wants a client certificate, and its TLS versions against --tls-min-version and --tls-cipher-suites"},
	{fault.Target, fault.Broken, "the target's own log, whether it wants a client certificate, and the firewalls before it"},
	{fault.Target, fault.NoSuchHost, "that the proxy or the agent's node can resolve the name; if only cluster DNS can, --no-proxy and --dns-server"},
	{fault.Target, "", "that the last hop can resolve the target, that the target listens on that port, and the firewalls between them"},
	{"", fault.Broken, "the proxy's filter and its log, and have it allow this host; or list the host in NO_PROXY. If the filter allows it, the target itself hung up"},
	{"", fault.TLSFailure, "--proxy-ca-path, and that the proxy really speaks https://"},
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
