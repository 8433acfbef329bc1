// Package plain is the reference that a sidecar is compared with: what one
// gets from goproxy and the standard library with no further thought. Every
// dial and every DNS query is a new tunnel connection with a full handshake.
package plain

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/elazarl/goproxy"
	"golang.org/x/net/http/httpproxy"
)

// Connect opens a stream through a Konnectivity server in http-connect mode, on
// a new connection. With a session cache in config it is the bare reference.
func Connect(ctx context.Context, server string, config *tls.Config, address string) (net.Conn, error) {
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", server)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(15 * time.Second))
	if err := Ask(conn, address); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, conn.SetDeadline(time.Time{})
}

// Ask sends a CONNECT on conn. It suits only protocols in which the client speaks first.
func Ask(conn net.Conn, address string) error {
	if _, err := fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", address); err != nil {
		return err
	}
	resp, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodHead})
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("CONNECT %s: %s", address, resp.Status)
	}
	return nil
}

// Serve runs the proxy until the process is killed.
func Serve(args []string) error {
	flags := flag.NewFlagSet("plain", flag.ContinueOnError)
	text := func(name string) *string { return flags.String(name, "", "") }
	port, host, serverPort, dns := text("serving-port"), text("konnectivity-hostname"), text("konnectivity-port"), text("dns-server")
	ca, cert, key := text("ca-cert-path"), text("tls-cert-path"), text("tls-key-path")
	plainURL, secureURL, noProxy := text("http-proxy"), text("https-proxy"), text("no-proxy")
	if err := flags.Parse(args); err != nil {
		return err
	}
	pair, err1 := tls.LoadX509KeyPair(*cert, *key)
	roots, err2 := os.ReadFile(*ca)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair}}
	config.RootCAs.AppendCertsFromPEM(roots)
	server := net.JoinHostPort(*host, *serverPort)

	resolver := &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return Connect(ctx, server, config, *dns)
	}}
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		name, port, _ := net.SplitHostPort(address)
		addrs, err := resolver.LookupHost(ctx, name)
		if err != nil {
			return nil, err
		}
		return Connect(ctx, server, config, net.JoinHostPort(addrs[0], port))
	}
	choose := (&httpproxy.Config{HTTPProxy: *plainURL, HTTPSProxy: *secureURL, NoProxy: *noProxy}).ProxyFunc()
	proxy := goproxy.NewProxyHttpServer()
	proxy.Tr = &http.Transport{DialContext: dial, Proxy: func(r *http.Request) (*url.URL, error) { return choose(r.URL) }}
	proxy.ConnectDialWithReq = func(r *http.Request, network, address string) (net.Conn, error) {
		if via, _ := choose(&url.URL{Scheme: "https", Host: address}); via != nil {
			return proxy.NewConnectDialToProxy(via.String())(network, address)
		}
		return dial(r.Context(), network, address)
	}
	return (&http.Server{Addr: "127.0.0.1:" + *port, Handler: proxy, ReadHeaderTimeout: time.Minute}).ListenAndServe()
}
