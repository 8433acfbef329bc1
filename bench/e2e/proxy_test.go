//go:build e2e

package e2e

import (
	"bufio"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"

	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/internal/app/inject"
)

// The step's decisions about kube-apiserver's proxy. "make cluster" has its traffic.

const (
	withProxy = "kube-apiserver: true"

	apiServers = `{metadata: {name: kube-apiserver}, spec: {replicas: 2, selector: {matchLabels: {app: kube-apiserver}}, template: {
  metadata: {labels: {app: kube-apiserver}}, spec: {nodeName: played, priorityClassName: hypershift-control-plane,
    hostAliases: [{ip: 10.9.9.9, hostnames: [vault.acme.test]}], containers: [{name: kube-apiserver, image: hyperkube}]}}}}`
	ownAgents = `{metadata: {name: konnectivity-agent}, spec: {replicas: 2, selector: {matchLabels: {app: konnectivity-agent}}, template: {
  metadata: {labels: {app: konnectivity-agent}}, spec: {priorityClassName: hypershift-control-plane, tolerations: [{key: dedicated, operator: Exists}],
    affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [
      {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: konnectivity-agent}}}]}},
    containers: [{name: agent, image: agent, args: [--v, "3", --agent-identifiers, "ipv4=172.30.0.7&ipv4=&ipv4=fd02::8"]}]}}}}`
)

// addAPIServer gives a control plane what HyperShift does.
func (h hosted) addAPIServer() hosted {
	kubeconfig := fmt.Sprintf(`{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}], users: [{name: u, user: {token: hosted}}],
  clusters: [{name: c, cluster: {server: "https://api.acme.test:6443", certificate-authority-data: %s}}]}`, base64.StdEncoding.EncodeToString(h.m.ca.PEM))
	h.m.create(h.T, h.path()+"/secrets", fmt.Sprintf("{metadata: {name: localhost-kubeconfig}, stringData: {kubeconfig: %q}}", kubeconfig))
	h.m.create(h.T, h.path()+"/services", "{metadata: {name: konnectivity-server-local}, spec: {ports: [{port: 8090}]}}")
	h.m.create(h.T, h.apps("deployments"), ownAgents)
	h.m.create(h.T, h.apps("replicasets"), apiServers)
	h.shows(h.apps("replicasets/kube-apiserver"), `"readyReplicas":2`)
	return h
}

func (h hosted) apps(resource string) string {
	return "/apis/apps/v1/namespaces/" + h.name + "/" + resource
}

func read[T apps.Deployment | core.Service](h hosted, path string) (object T) {
	h.Helper()
	labtest.Check(h, json.Unmarshal(labtest.Must(h.m.ask(http.MethodGet, path, ""))(h), &object))
	return object
}

// dials requires the Services that each kube-apiserver has for the server's name, and how many pods were renewed since the last call.
func (h hosted) dials(renewed int, services ...string) {
	h.Helper()
	want := []core.HostAlias{{IP: "10.9.9.9", Hostnames: []string{"vault.acme.test"}}}
	for _, name := range services {
		address := read[core.Service](h, h.path()+"/services/"+name).Spec.ClusterIP
		want = append(want, core.HostAlias{IP: address, Hostnames: []string{"konnectivity-server-local"}})
	}
	for _, p := range h.podsOf(inject.APIServerApp) {
		if p.DeletionTimestamp == nil && fmt.Sprint(p.Spec.HostAliases) != fmt.Sprint(want) {
			h.Fatalf("%s has %v, not %v", p.Name, p.Spec.HostAliases, want)
		}
	}
	h.eventually(func() error { // the node's watch may be behind
		if renewed -= h.m.node.takeGone(h.name + "/" + inject.APIServerApp); renewed != 0 {
			return fmt.Errorf("%s: %d more pods of kube-apiserver were to be renewed", h.name, renewed)
		}
		return nil
	})
}

func (h hosted) dialsProxy(renewed int) {
	h.Helper()
	h.dials(renewed, "kegress", "konnectivity-server-local")
}

func (h hosted) proxyRuns(image string) {
	h.Helper()
	if got := read[apps.Deployment](h, h.apps("deployments/kegress")).Spec.Template.Spec.Containers[0].Image; got != image {
		h.Fatal("the proxy has", got)
	}
}

func (h hosted) hasNoProxy() error {
	for _, path := range []string{h.apps("deployments/kegress"), h.path() + "/services/kegress"} {
		if _, err := h.m.ask(http.MethodGet, path, ""); !strings.Contains(fmt.Sprint(err), "404") {
			return errors.Join(errors.New(path+" is left"), err)
		}
	}
	return nil
}

func (m *management) givesKubeAPIServerAProxy(t *testing.T) {
	h := m.running(t, "proxy", "").addAPIServer()
	h.set("{kube-apiserver: true, gateway: attached, memory-limit: 64Mi, flags: {fallback-direct: true, log-level: warn}}")
	out := h.rollsOut(0)
	h.dialsProxy(2)
	h.has(first, 3)
	var order []string
	for line := range strings.Lines(out) {
		if strings.Contains(line, "kube-apiserver-") {
			order = append(order, fmt.Sprint(strings.Contains(line, "reaches a node through kegress-")))
		}
	}
	if strings.Join(order, " ") != "false true false true" {
		t.Error("a pod was not seen to reach a node before the next was renewed:\n" + out)
	}
	proxy := read[apps.Deployment](h, h.apps("deployments/kegress")).Spec
	pod := proxy.Template.Spec
	args := strings.Join(pod.Containers[0].Args, " ")
	if !strings.HasSuffix(args, "1m --rule=172.30.0.7=direct --rule=fd02::8=direct --log-level=warn") || pod.Containers[0].Resources.Limits != nil {
		t.Error(pod.Containers[0])
	}
	apart := pod.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].LabelSelector
	if *proxy.Replicas != 2 || pod.Tolerations[0].Key != "dedicated" || apart.MatchLabels["app"] != "kegress" {
		t.Error("it is not placed like the agent:", pod)
	}
	m.exits(t, 0, "status proxy", "proxy yes 7 0 0")
	if _, err := m.ask(http.MethodDelete, h.path()+"/services/kegress", ""); !strings.Contains(fmt.Sprint(err), "would hang without it") {
		t.Error("deleting the Service:", err)
	}

	h.set("{kube-apiserver: true, image: 'kegress:v2'}")
	h.rollsOut(0, "reaches a node through kegress-")
	h.proxyRuns(second)
	h.dialsProxy(0)

	// With no ready proxy a new pod goes straight, and the way back needs none.
	for _, p := range h.podsOf(inject.ProxyApp) {
		m.node.crash(&p)
	}
	h.shows(h.apps("deployments/kegress"), `"unavailableReplicas":2`)
	m.exits(t, 1, "status proxy --problems", "kube-apiserver goes straight to Konnectivity")
	m.exits(t, 1, "rollout proxy --timeout=2s", "does not start")
	const sample = "{metadata: {name: a, labels: {app: kube-apiserver}}, spec: {containers: [{name: a, image: a}]}}"
	if got := labtest.Must(m.ask(http.MethodPost, h.path()+"/pods?dryRun=All", sample))(t); strings.Contains(string(got), "hostAliases") {
		t.Errorf("a new pod is %s", got)
	}
	m.exits(t, 0, "rollback proxy --timeout=30s")
	h.dials(2)
	labtest.Check(t, h.hasNoProxy())
}

func (m *management) putsBackABadProxy(t *testing.T) {
	together(t, map[string]func(*testing.T){
		"at first": func(t *testing.T) {
			h := m.running(t, "proxy-first", "").addAPIServer()
			h.set("{kube-apiserver: true, image: 'kegress:crashing'}")
			h.rollsOut(1, "kegress-", "does not start", "it was put back")
			h.has(first, 0)
			h.dials(0)
			h.set("{kube-apiserver: true, image: 'kegress:mute'}")
			h.rollsOut(1, "does not reach the node worker", "it was put back")
			h.dials(2) // one, there and back
			labtest.Check(t, h.hasNoProxy())
		},
		"in an upgrade": func(t *testing.T) {
			h := m.running(t, "proxy-upgrade", "").addAPIServer()
			h.set(withProxy)
			h.rollsOut(0)
			h.dialsProxy(2)
			h.set("{kube-apiserver: true, image: 'kegress:mute'}")
			h.rollsOut(1, "does not reach the node worker", "it was put back")
			h.proxyRuns(first)
			h.dialsProxy(0)
		},
	})
}

func (m *management) waitsForANode(t *testing.T) {
	h := m.host(t, "nodeless", enrolled, withProxy, 2).addAPIServer()
	h.dials(0)
	for fault, want := range map[string]string{noNodes: "has no ready node", nodesDown: "does not reach the node"} {
		m.node.setFault(h.name, fault)
		h.rollsOut(1, "kube-apiserver is not renewed until a node answers it", want)
		h.dials(0)
	}
	m.node.setFault(h.name, "")
	h.rollsOut(0)
	h.dialsProxy(2)
	h.has(first, 0)
}

func (m *management) mustSeeTheProxyCarry(t *testing.T) {
	h := m.running(t, "bypassed", "")
	h.set(withProxy)
	before := h.namespace()
	h.rollsOut(1, "konnectivity-agent, which is missing")
	if after := h.namespace(); after.ResourceVersion != before.ResourceVersion {
		t.Errorf("the namespace was changed from %v to %v", before.Annotations, after.Annotations)
	}
	h.addAPIServer()
	m.node.setFault(h.name, bypassed)
	m.exits(t, 1, "rollout bypassed --timeout=15s", "is not seen to do so through kegress")
	if renewed := m.node.takeGone(h.name + "/" + inject.APIServerApp); renewed != 1 {
		t.Errorf("%d pods were renewed", renewed)
	}
}

// keepsTheProxy needs all of the component's rights.
func (f *controlled) keepsTheProxy() {
	h := f.c.addAPIServer()
	h.set("{kube-apiserver: true, rollout: {soak: 0s}}")
	h.event("NodeReached")
	f.counts(0, "current=3")
	h.dialsProxy(2)

	// The webhook cannot keep the Service while it is down. This label stands for that.
	f.kubectl("patch", "mutatingwebhookconfiguration", "kegress-inject", "--type=json", "--patch",
		`[{"op": "add", "path": "/webhooks/0/objectSelector", "value": {"matchExpressions": [{"key": "unguarded", "operator": "DoesNotExist"}]}}]`)
	f.kubectl("label", "--namespace", h.name, "service/kegress", "unguarded=true")
	for _, path := range []string{h.path() + "/services/kegress", h.apps("deployments/kegress")} {
		h.eventually(func() error {
			_, err := f.ask(http.MethodDelete, path, "")
			return err
		})
		h.shows(path, `"uid"`)
	}
	h.dialsProxy(0)
	f.restsWhileNothingChanges()

	h.set("rollout: {soak: 0s}")
	h.eventually(h.hasNoProxy)
	h.dials(2)
	f.counts(0, "current=3")
	h.set("")
}

func addressOf(p *core.Pod) string {
	sum := crc32.ChecksumIEEE([]byte(p.UID))
	return net.IPv4(10, byte(sum>>16), byte(sum>>8), byte(sum)).String()
}

// where returns a namespace's pods of one app that are not being deleted.
func (n *playedNode) where(namespace, app string) (pods []*core.Pod) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.pods {
		if p.Namespace == namespace && p.Labels["app"] == app && p.DeletionTimestamp == nil {
			pods = append(pods, p)
		}
	}
	return pods
}

// playAPIServerOrProxy answers what a rollout asks of those two, on a forwarded port.
func (n *playedNode) playAPIServerOrProxy(p *core.Pod, port string, stream io.ReadWriter) {
	const node = "192.0.2.1"
	conn, forwarded := net.Pipe()
	defer conn.Close()
	go func() {
		_, _ = io.Copy(forwarded, stream)
		_ = forwarded.Close()
	}()
	go func() { _, _ = io.Copy(stream, forwarded) }()
	switch port {
	case "6443":
		pair, _ := tls.LoadX509KeyPair(n.m.path("server.crt"), n.m.path("server.key"))
		conn = tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{pair}})
	case "18091":
	default:
		return
	}
	for requests := bufio.NewReader(conn); ; {
		r, err := http.ReadRequest(requests)
		if err != nil {
			return
		}
		w := httptest.NewRecorder()
		w.Header().Set("Content-Type", "application/json")
		proxyIsMute := slices.ContainsFunc(n.where(p.Namespace, inject.ProxyApp), func(proxy *core.Pod) bool { return n.shows(proxy, mute) })
		switch {
		case r.URL.Path == "/connections":
			streams := []string{`{"client": "10.0.0.0:1", "target": "` + node + `:10250", "received": 1}`}
			for _, server := range n.where(p.Namespace, inject.APIServerApp) {
				if inject.ProxyAddress(server) != "" && !n.shows(p, bypassed) {
					streams = append(streams, strings.Replace(streams[0], "10.0.0.0", addressOf(server), 1))
				}
			}
			fmt.Fprintf(w, "[%s]", strings.Join(streams, ","))
		case r.Header.Get("Authorization") != "Bearer hosted":
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/api/v1/nodes" && n.shows(p, noNodes):
			fmt.Fprint(w, `{"apiVersion": "v1", "kind": "NodeList"}`)
		case r.URL.Path == "/api/v1/nodes":
			fmt.Fprint(w, `{"apiVersion": "v1", "kind": "NodeList", "items": [{"metadata": {"name": "worker"},
				"status": {"conditions": [{"type": "Ready", "status": "True"}], "addresses": [{"address": "`+node+`"}]}}]}`)
		case n.shows(p, nodesDown), proxyIsMute && inject.ProxyAddress(p) != "":
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		resp := w.Result()
		resp.ContentLength = int64(w.Body.Len())
		_ = resp.Write(conn)
	}
}
