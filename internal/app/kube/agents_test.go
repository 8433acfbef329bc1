package kube

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestTheAgentsWay(t *testing.T) {
	const args = `"args": ["--proxy-server-host=k.test"]`
	objects := map[string]string{
		"configmaps/proxy": `{"data": {"HTTPS_PROXY": "map:1", "PROXY": "prefixed:1", "host": "from.test"}}`,
		"secrets/proxy":    `{"data": {"url": "Ym9iOnNlY3JldEBwOjE="}}`,
	}
	for pod, want := range map[string]string{
		`"containers": [{` + args + `, "env": [{"name": "https_proxy", "value": "p:1"}, {"name": "NO_PROXY", "value": ".a"}]}]`:                           "k.test:8091 by p:1 but for .a",
		`"containers": [{` + args + `, "env": [{"name": "HTTPS_PROXY", "valueFrom": {"secretKeyRef": {"name": "proxy", "key": "url"}}}]}]`:                "by bob:secret@p:1",
		`"containers": [{` + args + `, "envFrom": [{"configMapRef": {"name": "proxy"}}]}]`:                                                                "by map:1",
		`"containers": [{` + args + `, "envFrom": [{"prefix": "HTTPS_", "configMapRef": {"name": "proxy"}}]}]`:                                            "by prefixed:1",
		`"containers": [{` + args + `, "envFrom": [{"configMapRef": {"name": "none", "optional": true}}]}]`:                                               "by  but",
		`"containers": [{` + args + `, "env": [{"name": "P", "value": "p"}, {"name": "HTTPS_PROXY", "value": "$(P)$$(P)$(Q):1"}]}]`:                       "by p$(P)$(Q):1",
		`"containers": [{"args": ["--proxy-server-host", "$(host)", "--proxy-server-port=443"], "envFrom": [{"configMapRef": {"name": "proxy"}}]}]`:       "from.test:443",
		`"hostAliases": [{"ip": "127.0.0.1", "hostnames": ["K.test"]}], "hostNetwork": true, "containers": [{` + args + `}]`:                              "its pod needs hostNetwork",
		`"dnsPolicy": "ClusterFirst", "containers": [{` + args + `}]`:                                                                                     "give its pod their dnsPolicy",
		`"dnsPolicy": "Default", "hostNetwork": true, "containers": [{` + args + `}]`:                                                                     "differences: []",
		`"containers": [{` + args + `, "env": [{"name": "HTTPS_PROXY", "valueFrom": {"secretKeyRef": {"name": "forbidden", "key": "url"}}}]}]`:            "HTTPS_PROXY comes from the Secret ns/forbidden, which the gateway's Role must let it get: the API server answered 403",
		`"containers": [{` + args + `, "envFrom": [{"secretRef": {"name": "forbidden"}}]}]`:                                                               "HTTPS_PROXY may come from the Secret ns/forbidden",
		`"containers": [{"args": ["--proxy-server-host=$(NODE)"], "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}]}]`: "NODE comes from their own pod",
	} {
		c := newCluster(t, func(w http.ResponseWriter, r *http.Request) {
			_, name, _ := strings.Cut(r.URL.Path, "/namespaces/ns/")
			switch {
			case name == "daemonsets/agents":
				fmt.Fprintf(w, `{"spec": {"template": {"spec": {%s}}}}`, pod)
			case strings.HasSuffix(name, "/forbidden"):
				w.WriteHeader(http.StatusForbidden)
			case objects[name] == "":
				w.WriteHeader(http.StatusNotFound)
			default:
				fmt.Fprint(w, objects[name])
			}
		})
		c.write(c.kubeconfig("token: " + token))
		a, err := c.client.Agents(t.Context(), "ns", "agents")
		got := fmt.Sprintf("%s:%d by %s but for %s; differences: %v; %v", a.Host, a.Port, a.Proxy, a.NoProxy, a.Differences, err)
		if !strings.Contains(got, want) {
			t.Errorf("%s:\n got %s\nwant %s", pod, got, want)
		}
	}
}
