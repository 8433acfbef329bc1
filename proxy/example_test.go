package proxy_test

import (
	"fmt"
	"log"

	"github.com/kegress/kegress/proxy"
)

// A decision needs no network and reads no file.
func ExampleDialer_Decide() {
	d, err := proxy.New(proxy.Config{
		Konnectivity:  proxy.Konnectivity{UDS: "/etc/kubernetes/konnectivity-server.socket"},
		CustomerProxy: proxy.Upstream{HTTPS: "http://proxy.corp.example:3128", NoProxy: ".corp.example"},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, url := range []string{"https://login.example.com", "https://sso.corp.example", "ldaps://dc1.example.com"} {
		decision, err := d.Decide(url)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(url, decision.Route, decision.Reason)
	}
	// Output:
	// https://login.example.com tunnel-proxy default
	// https://sso.corp.example tunnel no-proxy
	// ldaps://dc1.example.com tunnel class
}
