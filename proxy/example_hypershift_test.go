package proxy_test

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/kegress/kegress/proxy"
	"github.com/kegress/kegress/resolver"
)

// HyperShift's control plane operator checks an OIDC provider in process, with a
// new dialer for each check. Give the client the Dialer itself, which sees the
// URL's scheme. DialContext sees only a port, and 9443 does not say HTTPS.
//
// The operator also checks before a cluster has workers, and then reaches the
// provider from the management cluster. The two fallbacks keep that.
func Example_hyperShift() {
	check := func(cluster *hostedCluster, issuer string, transport func(*proxy.Dialer) http.RoundTripper) string {
		config := proxy.Config{
			Konnectivity: proxy.Konnectivity{
				Address: cluster.konnectivity,
				CA:      proxy.PEM{Bytes: cluster.ca},
				Cert:    proxy.PEM{Bytes: cluster.cert},
				Key:     proxy.PEM{Bytes: cluster.key},
			},
			CustomerProxy: proxy.Upstream{HTTPS: cluster.httpsProxy, NoProxy: ".svc"},
			Routing:       proxy.Routing{FallbackDirect: true, FallbackLocalNames: true},
			DNS:           proxy.DNS{Services: cluster.getService}, // the operator's own Kubernetes client
			OriginTLS:     &tls.Config{RootCAs: cluster.roots},
		}
		keepOnLoopback(&config) // only for this example
		d, err := proxy.New(config)
		if err != nil {
			return err.Error()
		}
		defer d.Close()
		client := &http.Client{Transport: transport(d), Timeout: 10 * time.Second}
		defer client.CloseIdleConnections()
		resp, err := client.Get(issuer + "/.well-known/openid-configuration")
		if err != nil {
			return err.Error()
		}
		defer resp.Body.Close()
		return resp.Status + ", " + resp.Header.Get("Reached")
	}

	cluster := startHostedCluster()
	defer cluster.stop()
	dialer := func(d *proxy.Dialer) http.RoundTripper { return d }
	fmt.Println("Dialer:     ", check(cluster, "https://idp:9443", dialer))
	fmt.Println("a Service:  ", check(cluster, "https://keycloak.sso.svc:9443", dialer))

	onlyDialContext := func(d *proxy.Dialer) http.RoundTripper {
		return &http.Transport{DialContext: d.DialContext, TLSClientConfig: &tls.Config{RootCAs: cluster.roots}}
	}
	fmt.Println("DialContext:", check(cluster, "https://idp:9443", onlyDialContext))

	empty, publicIssuer := startClusterWithoutWorkers()
	defer empty.stop()
	fmt.Println("no workers: ", check(empty, publicIssuer, dialer))

	// Output:
	// Dialer:      200 OK, through the customer's proxy
	// a Service:   200 OK, at its cluster IP
	// DialContext: 200 OK, without the customer's proxy
	// no workers:  200 OK, from the management cluster
}

// hostedCluster stands in for a Konnectivity server and the network behind it, on loopback.
type hostedCluster struct {
	konnectivity  string
	httpsProxy    string
	ca, cert, key []byte
	roots         *x509.CertPool
	servers       []*httptest.Server
}

func newHostedCluster() *hostedCluster {
	c := &hostedCluster{roots: x509.NewCertPool()}
	c.cert, c.key = selfSigned("idp", "keycloak.sso.svc", "login.public.example")
	c.ca = c.cert
	c.roots.AppendCertsFromPEM(c.ca)
	return c
}

func startHostedCluster() *hostedCluster {
	c := newHostedCluster()
	c.httpsProxy = "http://proxy.corp.example:3128"
	customerProxy := c.serve(nil, connectTo(map[string]string{"idp:9443": c.serveProvider("through the customer's proxy")}))
	c.serveKonnectivity(connectTo(map[string]string{
		"proxy.corp.example:3128": customerProxy,
		"idp:9443":                c.serveProvider("without the customer's proxy"),
		"172.30.0.7:9443":         c.serveProvider("at its cluster IP"),
	}))
	return c
}

func startClusterWithoutWorkers() (c *hostedCluster, publicIssuer string) {
	c = newHostedCluster()
	c.serveKonnectivity(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "currently no tunnels available: No agent available", http.StatusServiceUnavailable)
	})
	_, port, _ := net.SplitHostPort(c.serveProvider("from the management cluster"))
	return c, "https://login.public.example:" + port
}

// serveProvider gives the provider a listener for one way that leads to it, so that it knows who called.
func (c *hostedCluster) serveProvider(way string) string {
	return c.serve(c.serverTLS(), func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Reached", way) })
}

func (c *hostedCluster) serveKonnectivity(handler http.HandlerFunc) {
	config := c.serverTLS()
	config.ClientCAs = c.roots
	config.ClientAuth = tls.RequireAndVerifyClientCert
	c.konnectivity = c.serve(config, handler)
}

func (c *hostedCluster) serverTLS() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(c.cert, c.key))}}
}

// keepOnLoopback has 127.0.0.1 stand for the internet: local DNS gives it for every name, and a fallback may dial it.
func keepOnLoopback(config *proxy.Config) {
	config.Routing.DirectDeny = []netip.Prefix{}
	config.Routing.DirectAllow = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}
	config.DNS.Local = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go answerWithLoopback(server)
		return client, nil
	}}
}

// answerWithLoopback answers one DNS query over a stream.
func answerWithLoopback(conn net.Conn) {
	defer conn.Close()
	const lengthBytes = 2
	query := make([]byte, 1024)
	n, err := conn.Read(query)
	var message dnsmessage.Message
	if err != nil || message.Unpack(query[lengthBytes:n]) != nil {
		return
	}
	message.Response = true
	message.Authoritative = true
	if question := message.Questions[0]; question.Type == dnsmessage.TypeA {
		message.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
			Body:   &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}},
		}}
	}
	reply := must(message.Pack())
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
}

func (*hostedCluster) getService(_ context.Context, namespace, name string) (resolver.Service, error) {
	if namespace == "sso" && name == "keycloak" {
		return resolver.Service{ClusterIPs: []netip.Addr{netip.MustParseAddr("172.30.0.7")}}, nil
	}
	return resolver.Service{}, resolver.ErrNoService
}

// serve returns the address of a new server. A nil config is plain HTTP.
func (c *hostedCluster) serve(config *tls.Config, handler http.HandlerFunc) string {
	s := httptest.NewUnstartedServer(handler)
	if config != nil {
		s.Listener = tls.NewListener(s.Listener, config)
	}
	s.Start()
	c.servers = append(c.servers, s)
	return s.Listener.Addr().String()
}

func (c *hostedCluster) stop() {
	for _, s := range c.servers {
		s.Close()
	}
}

// connectTo is a CONNECT proxy that reaches only the listed targets, each at a loopback address.
func connectTo(listeners map[string]string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		address, ok := listeners[r.Host]
		if !ok {
			http.Error(w, "no such host", http.StatusBadGateway)
			return
		}
		target := must(net.DialTimeout("tcp", address, 10*time.Second))
		defer target.Close()
		client, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer client.Close()
		_ = client.SetDeadline(time.Now().Add(10 * time.Second))
		_, _ = io.WriteString(client, "HTTP/1.1 200 Connection Established\r\n\r\n")
		go sendAndClose(target, buffered.Reader)
		_, _ = io.Copy(client, target)
	}
}

func sendAndClose(to net.Conn, from *bufio.Reader) {
	_, _ = io.Copy(to, from)
	_ = to.Close()
}

// selfSigned makes one certificate for every role: CA, client, and server for the names and loopback.
func selfSigned(names ...string) (cert, key []byte) {
	private := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{DNSNames: names, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, private.Public(), private))
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
