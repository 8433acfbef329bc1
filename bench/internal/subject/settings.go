package subject

import (
	"cmp"
	"net"
	"net/url"
	"strconv"

	"github.com/kegress/kegress/bench/internal/lab"
)

// ProxySetting is which customer's proxy the subject is told of.
type ProxySetting string

// The settings. The zero value is an open http:// proxy for both schemes.
const (
	ProxyUnset     ProxySetting = "unset"
	ProxyHTTPSOnly ProxySetting = "https-only"
	ProxyNoScheme  ProxySetting = "no-scheme"
	ProxyTLS       ProxySetting = "tls"
	ProxyAuth      ProxySetting = "auth"
	ProxyWrongAuth ProxySetting = "wrong-auth"
	ProxyNoAuth    ProxySetting = "no-auth"
	ProxyDead      ProxySetting = "dead"
	ProxyCloudName ProxySetting = "cloud-name"
	// ProxyShared is known and reachable in both networks.
	ProxyShared ProxySetting = "shared"
)

// WrongPassword is what ProxyWrongAuth sends.
const WrongPassword = "not-the-password"

// The default NO_PROXY lists.
const (
	NoProxy     = "." + lab.CorpZone + ",." + lab.ClusterZone + ",.svc,.cluster.local," + lab.ServiceNamespace
	MgmtNoProxy = ".private.amazonaws.com"
)

// Settings is how a subject is to be set up. Equal Settings can share a process.
type Settings struct {
	Proxy ProxySetting
	// NoProxy replaces the constant of that name.
	NoProxy                                      string
	CloudDirect, MgmtProxy, Fallback, PreferIPv4 bool
	// Flags are kegress's own, as a template. No other subject supports them.
	Flags string
}

// Needs lists the placeholders without which a subject cannot take s.
func (s Settings) Needs() (needs []string) {
	for _, need := range []struct {
		set  bool
		name string
	}{
		{s.Proxy != "" && s.Proxy != ProxyUnset, "{https_proxy}"}, {s.Proxy == ProxyTLS, "{proxy_ca}"}, {s.NoProxy != "", "{no_proxy}"},
		{s.CloudDirect, "{cloud_direct}"}, {s.MgmtProxy, "{mgmt_proxy}"}, {s.Fallback, "{fallback}"}, {s.PreferIPv4, "{prefer_ipv4}"},
	} {
		if need.set {
			needs = append(needs, need.name)
		}
	}
	return needs
}

func (s Settings) proxyURLs(l *lab.Lab) (plain, secure string) {
	u := url.URL{Scheme: "http", Host: lab.ProxyHost + ":" + lab.ProxyPort}
	withAuth := lab.ProxyHost + ":" + lab.ProxyAuthPort
	switch s.Proxy {
	case ProxyUnset:
		return "", ""
	case ProxyHTTPSOnly:
		return "", u.String()
	case ProxyNoScheme:
		return u.Host, u.Host
	case ProxyTLS:
		u.Scheme, u.Host = "https", lab.ProxyHost+":"+lab.ProxyTLSPort
	case ProxyAuth:
		u.Host, u.User = withAuth, url.UserPassword(lab.ProxyUser, lab.ProxyPassword)
	case ProxyWrongAuth:
		u.Host, u.User = withAuth, url.UserPassword(lab.ProxyUser, WrongPassword)
	case ProxyNoAuth:
		u.Host = withAuth
	case ProxyDead:
		u.Host = lab.RefusingAddress + ":" + lab.ProxyPort
	case ProxyCloudName:
		u.Host = "lab-proxy.amazonaws.com:" + lab.ProxyPort
	case ProxyShared:
		_, port, _ := net.SplitHostPort(l.Proxy.Direct.Address)
		u.Host = "proxy." + lab.SharedZone + ":" + port
	}
	return u.String(), u.String()
}

// Place is where a subject runs.
type Place struct {
	Lab *lab.Lab
	// Tunnel is nil if the place is made up.
	Tunnel *lab.Tunnel
	// Mode and Address, or else UDS, say how to reach the Konnectivity server.
	Mode, Address, UDS string
	// Konnectivity and EarlyOK are as in lab.Tunnel.
	Konnectivity lab.Binaries
	EarlyOK      bool
}

// At returns the place beside a tunnel.
func At(l *lab.Lab, t *lab.Tunnel) Place {
	return Place{Lab: l, Tunnel: t, Mode: t.Mode, Address: t.Address, UDS: t.UDS, Konnectivity: t.Konnectivity, EarlyOK: t.EarlyOK}
}

// Placeholder is a name that a template may use.
type Placeholder struct{ Name, Meaning string }

// Placeholders documents the keys of Values, and the two ports.
var Placeholders = []Placeholder{
	{"{port}", "the port to listen on at 127.0.0.1"},
	{"{admin}", "a free address, for an admin listener"},
	{"{konnectivity_host}", "the Konnectivity server's host"},
	{"{konnectivity_port}", "its port"},
	{"{uds}", "its Unix socket, or empty"},
	{"{mode}", "its mode, http-connect or grpc"},
	{"{ca}", "file with its CA"},
	{"{cert}", "file with the client certificate"},
	{"{key}", "file with the client key"},
	{"{dns}", "address:port of data-plane DNS, behind the tunnel"},
	{"{local_dns}", "address:port of the management network's DNS"},
	{"{kubeconfig}", "file for the API server that knows the Services"},
	{"{http_proxy}", "the customer's proxy for http, or empty"},
	{"{https_proxy}", "the customer's proxy for https, or empty"},
	{"{no_proxy}", "the customer's NO_PROXY"},
	{"{proxy_ca}", "file with the CA of an https:// proxy"},
	{"{mgmt_proxy}", "the management cluster's proxy, or empty"},
	{"{mgmt_no_proxy}", "the management cluster's NO_PROXY"},
	{"{cloud_direct}", "true or false: keep cloud APIs out of the tunnel"},
	{"{fallback}", "true or false: go directly while the tunnel is down"},
	{"{prefer_ipv4}", "true or false"},
	{"{dir}", "the lab's scratch directory"},
}

// Values returns what the placeholders stand for.
func (p Place) Values(s Settings) map[string]string {
	l := p.Lab
	host, port, _ := net.SplitHostPort(cmp.Or(p.Address, "127.0.0.1:1"))
	plain, secure := s.proxyURLs(l)
	var mgmt string
	if s.MgmtProxy {
		mgmt = "http://" + l.MgmtProxy.Address
	}
	return map[string]string{
		"{konnectivity_host}": host, "{konnectivity_port}": port, "{uds}": p.UDS, "{mode}": p.Mode,
		"{ca}": l.Path("ca.crt"), "{cert}": l.Path("client.crt"), "{key}": l.Path("client.key"),
		"{dns}": lab.DNSAddress + ":53", "{local_dns}": l.LocalDNS.Address, "{kubeconfig}": l.Path("kubeconfig"),
		"{http_proxy}": plain, "{https_proxy}": secure, "{no_proxy}": cmp.Or(s.NoProxy, NoProxy), "{proxy_ca}": l.Path("origin-ca.crt"),
		"{mgmt_proxy}": mgmt, "{mgmt_no_proxy}": MgmtNoProxy, "{dir}": l.Dir,
		"{cloud_direct}": strconv.FormatBool(s.CloudDirect), "{fallback}": strconv.FormatBool(s.Fallback), "{prefer_ipv4}": strconv.FormatBool(s.PreferIPv4),
	}
}
