// Package tunnel carries streams through a Konnectivity server or an HTTP
// CONNECT proxy.
//
//	k, err := tunnel.NewKonnectivity(tunnel.Config{Address: "konnectivity-server-local:8090", TLS: mtls})
//	...
//	conn, err := k.DialContext(ctx, "tcp", "10.0.4.7:636")
//
// Both dialers satisfy ContextDialer of golang.org/x/net/proxy and take one as
// Forward, so they nest: an [HTTPProxy] over a [Konnectivity] reaches a proxy
// in the data plane. Neither carries a half-close, so their connections have
// no CloseWrite. The caller closes every connection it is given.
package tunnel
