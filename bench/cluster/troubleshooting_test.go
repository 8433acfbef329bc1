//go:build cluster

package cluster

import (
	"net/http"
	"strings"
	"testing"

	"github.com/kegress/kegress/bench/internal/labtest"
)

// The cluster has a proxy that refuses its provider, and a directory that is down. For the last command it has no agent.
func TestTroubleshooting(t *testing.T) {
	n := startAPI(t)
	n.startRegistry()
	n.startOutside()
	n.serve("8080", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }), "")
	n.startKubelet()
	n.startControlPlane()
	n.secret("kegress", "kegress-inject-tls", n.ca.Issue(webhookHost))
	n.sh(labtest.Blocks(t, repo+"/docs/adopting.md", "sh")[1])
	n.playServiceCA()
	n.set(`{flags: {https-proxy: "proxy.acme.example:8080"}, monitor: [], gateway: ""}`)
	labtest.Check(t, labtest.Transcript(strings.ReplaceAll(labtest.Blocks(t, repo+"/docs/adopting.md", "console")[0], "registry.example", "registry.test")).Check(n.sh(rollOut)))
	n.eventually("kubectl -n clusters-acme get pods -l app=oauth-openshift -o name | wc -l", "2") // once the old ones have gone
	if logIn() == nil {
		t.Fatal("a login has worked")
	}
	blocks := labtest.Blocks(t, repo+"/docs/troubleshooting.md", "console")
	for i, block := range blocks {
		if i == len(blocks)-1 {
			n.sh("kubectl -n kube-system delete daemonset konnectivity-agent --cascade=foreground")
		}
		example := labtest.Transcript(strings.ReplaceAll(block, "registry.example", "registry.test"))
		out, _ := n.try(example.Command())
		if err := example.Check(out); err != nil {
			t.Error(err)
		}
	}
}
