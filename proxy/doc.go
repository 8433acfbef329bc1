// Package proxy routes a hosted control plane's outbound connections: through
// Konnectivity, through the customer's proxy behind it, or from the management
// cluster.
//
//	d, err := proxy.New(proxy.Config{
//		Konnectivity: proxy.Konnectivity{
//			Address: "konnectivity-server-local:8090",
//			CA:      proxy.PEM{Bytes: ca}, Cert: proxy.PEM{Bytes: cert}, Key: proxy.PEM{Bytes: key},
//		},
//		CustomerProxy: proxy.Upstream{HTTPS: "http://proxy.corp.example:3128", NoProxy: ".corp.example"},
//		DNS:           proxy.DNS{Servers: []string{"172.30.0.10"}},
//	})
//	...
//	client := &http.Client{Transport: d}
//	conn, err := d.DialURL(ctx, "ldaps://dc1.corp.example")
//
// A [Dialer] makes a [Decision] for each target, without I/O, and follows it.
// A failure is an [Error] that names the hop and the cause, and [Dialer.Probe]
// tests a whole path. A [Server] offers a Dialer to other processes as a SOCKS5
// and HTTP proxy; it is the sidecar. The package reads no environment variable.
package proxy
