// Package lab is a hosted cluster's two networks on loopback, with the real
// Konnectivity servers and agents between them. It needs no privilege.
//
// Nothing listens at the data plane's addresses, 127.77.0.0/16. The agent and
// the lab's proxies translate them, by port, to listeners on 127.0.0.1, so the
// data plane has its usual ports and cannot be reached in any other way. Each
// service has one listener for each way that leads to it, and so knows who called.
package lab

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/kegress/kegress/bench/internal/pki"
)

// Way is how a stream came to a server. The names are kegress's routes.
type Way string

// The ways.
const (
	ViaTunnel      Way = "tunnel"
	ViaTunnelProxy Way = "tunnel-proxy"
	ViaMgmtProxy   Way = "mgmt-proxy"
	ViaDirect      Way = "direct"
	ViaDirectProxy Way = "direct-proxy"
)

// Service is a kind of origin server.
type Service string

// The services.
const (
	HTTP    Service = "http"
	HTTPS   Service = "https"
	LDAP    Service = "ldap"
	LDAPS   Service = "ldaps"
	Raw     Service = "raw"     // obeys a line of text; see serveRaw
	Greeter Service = "greeter" // sends Greeting, then is Raw
)

// The data plane's ports, at any of its addresses.
var servicePorts = map[Service][]string{
	HTTP:    {"80", "8080", "8081"},
	HTTPS:   {"443", "8443", "9443"},
	LDAP:    {"389", "3268", "1389"},
	LDAPS:   {"636", "3269", "1636"},
	Raw:     {"7", "6443"},
	Greeter: {"22"},
}

// Options describes a lab.
type Options struct {
	// RSA gives Konnectivity RSA-2048 certificates, as HyperShift does.
	RSA bool
	// Quiet keeps no journal, for load.
	Quiet bool
	// Port53 serves the management network's DNS on port 53, which takes privileges.
	Port53 bool
}

// Lab is a running lab. Tunnels are started separately.
type Lab struct {
	// Dir holds the lab's files and logs. Close removes it.
	Dir     string
	Journal *Journal
	// TunnelCA signs Konnectivity's certificates, OriginCA all others.
	TunnelCA, OriginCA *pki.CA
	Client             pki.Pair

	DNS, LocalDNS    *DNS
	Proxy, MgmtProxy *Proxy
	API              *API
	Port53           bool

	origins          map[Way]map[Service]string
	originServers    map[Service][]*Server
	byPort           map[string]Service
	gateways         map[string]string // where each listens, by the address that agents are asked for
	refused          string            // a port that is bound but not listening
	mute, forbidding *Server
	certs            sync.Map

	mu      sync.Mutex
	closers []func()
}

// Start starts the servers of both networks.
func Start(o Options) (l *Lab, err error) {
	l = &Lab{
		Journal: &Journal{off: o.Quiet}, TunnelCA: pki.New("lab tunnel CA", o.RSA), OriginCA: pki.New("lab origin CA", false),
		Port53: o.Port53, origins: map[Way]map[Service]string{}, originServers: map[Service][]*Server{}, byPort: map[string]Service{},
	}
	if l.Dir, err = os.MkdirTemp("", "lab"); err != nil {
		return nil, err
	}
	l.OnClose(func() { _ = os.RemoveAll(l.Dir) })
	for _, step := range []func() error{l.writeCertificates, l.reserveRefusingPort, l.startFirewalls, l.startOrigins, l.startDNS, l.placeGateways, l.startProxies, l.startAPI} {
		if err := step(); err != nil {
			l.Close()
			return nil, fmt.Errorf("starting the lab: %w", err)
		}
	}
	return l, nil
}

// Path returns the path of a file in Dir, such as ca.crt, client.crt,
// client.key, origin-ca.crt or kubeconfig.
func (l *Lab) Path(name string) string { return filepath.Join(l.Dir, name) }

// OnClose has Close call f, ahead of those that were given before.
func (l *Lab) OnClose(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closers = append(l.closers, f)
}

// Close stops everything, tunnels included.
func (l *Lab) Close() {
	l.mu.Lock()
	closers := l.closers
	l.closers = nil
	l.mu.Unlock()
	for i := len(closers) - 1; i >= 0; i-- {
		closers[i]()
	}
}

func (l *Lab) writeCertificates() error {
	l.Client = l.TunnelCA.Issue("client")
	return errors.Join(
		os.WriteFile(l.Path("ca.crt"), l.TunnelCA.PEM, 0o600),
		os.WriteFile(l.Path("origin-ca.crt"), l.OriginCA.PEM, 0o600),
		l.Client.Write(l.Path("client")),
		l.TunnelCA.Issue("localhost", "127.0.0.1").Write(l.Path("server")),
	)
}

// TunnelTLS returns a client's configuration for the Konnectivity server.
func (l *Lab) TunnelTLS() *tls.Config {
	return &tls.Config{RootCAs: l.TunnelCA.Pool, Certificates: []tls.Certificate{l.Client.TLS}, ServerName: "127.0.0.1"}
}

// originTLS answers for whatever name is asked for.
func (l *Lab) originTLS() *tls.Config {
	return &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		cert, ok := l.certs.Load(hello.ServerName)
		if !ok {
			hosts := []string{"127.0.0.1"}
			if hello.ServerName != "" {
				hosts = append(hosts, hello.ServerName)
			}
			cert, _ = l.certs.LoadOrStore(hello.ServerName, new(l.OriginCA.Issue(hosts...).TLS))
		}
		found, _ := cert.(*tls.Certificate)
		return found, nil
	}}
}

func (l *Lab) startOrigins() error {
	for _, way := range []Way{ViaTunnel, ViaTunnelProxy, ViaMgmtProxy, ViaDirect, ViaDirectProxy} {
		l.origins[way] = map[Service]string{}
		for service := range servicePorts {
			s, err := l.listen("127.0.0.1:0", l.origin(service, way))
			if err != nil {
				return err
			}
			l.origins[way][service], l.originServers[service] = s.Address, append(l.originServers[service], s)
		}
	}
	for service, ports := range servicePorts {
		for _, port := range append([]string{l.DirectPort(service)}, ports...) {
			l.byPort[port] = service
		}
	}
	return nil
}

// Connections counts all that the origins have had by a way.
func (l *Lab) Connections(way Way) (n int) {
	for service, address := range l.origins[way] {
		at := slices.IndexFunc(l.originServers[service], func(s *Server) bool { return s.Address == address })
		_, total := l.originServers[service][at].Count()
		n += total
	}
	return n
}

// DirectPort returns a service's port in the management network, at
// 127.0.0.1. It leads to that service by every other way too.
func (l *Lab) DirectPort(service Service) string {
	_, port, _ := net.SplitHostPort(l.origins[ViaDirect][service])
	return port
}
