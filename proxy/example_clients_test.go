package proxy_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"

	"github.com/go-ldap/ldap/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/kegress/kegress/proxy"
)

// A Dialer is an http.RoundTripper. Here config is a [proxy.Config] as in the package's overview.
func Example_oidcDiscovery() {
	issuer, stop := startProvider()
	defer stop()

	d, err := proxy.New(config)
	if err != nil {
		panic(err)
	}
	defer d.Close()
	resp, err := (&http.Client{Transport: d}).Get(issuer + "/.well-known/openid-configuration")
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	var discovery struct{ Issuer string }
	err = json.NewDecoder(resp.Body).Decode(&discovery)
	fmt.Println(discovery.Issuer == issuer, err)
	// Output: true <nil>
}

// The scheme keeps LDAP off the customer's proxy, whatever its port.
func Example_ldapBind() {
	url, stop := startDirectory()
	defer stop()

	d, err := proxy.New(config)
	if err != nil {
		panic(err)
	}
	defer d.Close()
	conn, err := d.DialURL(context.Background(), url)
	if err != nil {
		panic(err)
	}
	directory := ldap.NewConn(conn, false) // for ldaps://, ldap.NewConn(tls.Client(conn, tlsConfig), true)
	directory.Start()
	defer directory.Close()
	fmt.Println(directory.Bind("cn=alice,dc=corp,dc=example", "password"))
	// Output: <nil>
}

// With passthrough, gRPC leaves the name to the Dialer, which resolves it in the data plane.
func Example_grpcClient() {
	address, stop := startCatalog()
	defer stop()

	d, err := proxy.New(config)
	if err != nil {
		panic(err)
	}
	defer d.Close()
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return d.DialURL(ctx, "grpc://"+address)
		}))
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	health, err := grpc_health_v1.NewHealthClient(conn).Check(context.Background(), &grpc_health_v1.HealthCheckRequest{})
	fmt.Println(health.GetStatus(), err)
	// Output: SERVING <nil>
}
