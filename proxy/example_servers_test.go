package proxy_test

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/kegress/kegress/proxy"
)

// The examples run on loopback without a tunnel. The same three clients go
// through the real Konnectivity server in bench/internal/integration.
var config = proxy.Config{Konnectivity: proxy.Konnectivity{Disabled: true}, Routing: proxy.Routing{DirectDeny: []netip.Prefix{}}}

func listen() net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	return l
}

func startProvider() (issuer string, stop func()) {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"issuer": %q}`, "http://"+r.Host)
	}))
	return s.URL, s.Close
}

func startDirectory() (url string, stop func()) {
	const bindSucceeded = "\x30\x0c\x02\x01\x01\x61\x07\x0a\x01\x00\x04\x00\x04\x00"
	l := listen()
	go func() {
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			_, _ = conn.Read(make([]byte, 512))
			_, _ = io.WriteString(conn, bindSucceeded)
			_, _ = io.Copy(io.Discard, conn)
		}
	}()
	return "ldap://" + l.Addr().String(), func() { _ = l.Close() }
}

func startCatalog() (address string, stop func()) {
	l, s := listen(), grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(s, health.NewServer())
	go func() { _ = s.Serve(l) }()
	return l.Addr().String(), s.Stop
}
