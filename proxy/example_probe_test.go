package proxy_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kegress/kegress/proxy"
)

// An operator turns a probe's hop and cause into a status condition.
func ExampleDialer_Probe() {
	condition := func(cluster *hostedCluster, url string) string {
		d, err := proxy.New(proxy.Config{
			Konnectivity: proxy.Konnectivity{
				Address: cluster.konnectivity,
				CA:      proxy.PEM{Bytes: cluster.ca},
				Cert:    proxy.PEM{Bytes: cluster.cert},
				Key:     proxy.PEM{Bytes: cluster.key},
			},
			CustomerProxy: proxy.Upstream{HTTPS: cluster.httpsProxy},
		})
		if err != nil {
			log.Fatal(err)
		}
		defer d.Close()
		result := d.Probe(context.Background(), url, proxy.ProbeOptions{RootCAs: cluster.roots})
		if failure := result.Failure; failure != nil {
			return fmt.Sprintf("Reachable=False hop=%s cause=%s", failure.Hop, string(failure.Cause))
		}
		var stages []proxy.Stage
		for _, step := range result.Steps {
			stages = append(stages, step.Stage)
		}
		return fmt.Sprint("Reachable=True ", stages)
	}

	cluster := startHostedCluster() // on loopback
	defer cluster.stop()
	fmt.Println(condition(cluster, "https://idp:9443"))

	empty, issuer := startClusterWithoutWorkers()
	defer empty.stop()
	fmt.Println(condition(empty, issuer+"/.well-known/openid-configuration"))

	// Output:
	// Reachable=True [mtls agent proxy target-tls http]
	// Reachable=False hop=konnectivity cause=no-agent
}
