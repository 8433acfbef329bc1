//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/pki"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/internal/app/inject"
	"github.com/kegress/kegress/internal/app/rollout"
)

// rolloutPatience is for anything that a controller does, on two busy cores.
const rolloutPatience = time.Minute

// management is a management cluster with a real etcd, kube-apiserver and kube-controller-manager, and deploy/inject.
// Only its node is played. "make cluster" has a real one.
type management struct {
	*world
	address, webhookAddress, metricsAddress string
	client                                  *http.Client
	node                                    *playedNode
}

func freeAddress(t *testing.T) string { return "127.0.0.1:" + labtest.Must(process.FreePort())(t) }

func startManagement(t *testing.T) *management {
	w := &world{T: t, dir: t.TempDir(), ca: pki.New("management", false), kegress: labtest.Must(filepath.Abs("../../bin/kegress"))(t)}
	m := &management{world: w, address: freeAddress(t), webhookAddress: freeAddress(t), metricsAddress: freeAddress(t)}
	labtest.Check(t, w.ca.Issue("127.0.0.1", "*.acme.test").Write(w.path("server")))
	w.write("ca.crt", string(w.ca.PEM))
	w.write("tokens", "admin,admin,1,system:masters\nguest,guest,2\n")
	m.kubeconfig("kubeconfig", "https://"+m.address, "{token: admin}")
	etcd, peer := "http://"+freeAddress(t), "http://"+freeAddress(t)
	w.start(t, "etcd", nil, "etcd --data-dir DIR/etcd --listen-client-urls "+etcd+" --advertise-client-urls "+etcd+" --listen-peer-urls "+peer)
	_, port, _ := net.SplitHostPort(m.address)
	w.start(t, "kube-apiserver", nil, `kube-apiserver --etcd-servers=`+etcd+` --bind-address=127.0.0.1 --secure-port=`+port+`
		--advertise-address=`+serverIP+` --service-cluster-ip-range=10.50.0.0/24 --kubelet-preferred-address-types=InternalIP
		--tls-cert-file=DIR/server.crt --tls-private-key-file=DIR/server.key --token-auth-file=DIR/tokens --authorization-mode=RBAC
		--service-account-key-file=DIR/server.crt --service-account-signing-key-file=DIR/server.key --service-account-issuer=https://e2e.test
		--disable-admission-plugins=ServiceAccount --feature-gates=SizeBasedListCostEstimate=false`)
	config := &rest.Config{BearerToken: "admin", TLSClientConfig: rest.TLSClientConfig{CAData: w.ca.PEM}}
	m.client = labtest.Must(rest.HTTPClientFor(config))(t)
	labtest.Eventually(t, rolloutPatience, func() error {
		_, err := m.ask(http.MethodGet, "/readyz", "")
		return err
	})
	w.start(t, "kube-controller-manager", nil, `kube-controller-manager --kubeconfig=DIR/kubeconfig --leader-elect=false --secure-port=0
		--controllers=deployment,replicaset,disruption,garbagecollector --kube-api-qps=500 --kube-api-burst=500 --flex-volume-plugin-dir=DIR/plugins`)
	m.node = startNode(m)
	sh(t, "cp", "-r", "../../deploy", w.dir)
	w.kubectl("create", "--filename=../cluster/testdata/crds.yaml")
	m.create(t, "/apis/scheduling.k8s.io/v1/priorityclasses", "{metadata: {name: hypershift-control-plane}, value: 100000000}")
	return m
}

func (m *management) kubeconfig(name, server, user string) string {
	return m.write(name, fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {server: %q, certificate-authority: DIR/ca.crt}}], users: [{name: u, user: %s}]}`, server, user))
}

// declare applies deploy/inject with a config file, as an operator does. The webhook is a process here, and so has a URL.
func (m *management) declare(config string, components ...string) {
	m.write("config.yaml", config)
	m.write("kustomization.yaml", fmt.Sprintf(`resources: [deploy/inject/openshift]
components: [%s]
images: [{name: registry.example/kegress, newName: kegress, newTag: v1}]
configMapGenerator: [{name: kegress-inject, namespace: kegress, behavior: replace, files: [config.yaml]}]
patches:
- target: {kind: MutatingWebhookConfiguration}
  patch: |
    - {op: replace, path: /webhooks/0/clientConfig, value: {url: "https://%s/inject", caBundle: %s}}
    - {op: replace, path: /webhooks/0/timeoutSeconds, value: 10}
`, strings.Join(components, ", "), m.webhookAddress, base64.StdEncoding.EncodeToString(m.ca.PEM)))
	m.kubectl("apply", "--validate=strict", "--kustomize", m.dir)
}

// startWebhook runs it as its own service account, so that it has only the rights that deploy/inject gives it.
func (m *management) startWebhook(name, server, flags string) *process.Process {
	token := strings.TrimSpace(m.kubectl("create", "token", "--namespace=kegress", "kegress-inject"))
	p := m.start(m.T, name, nil, m.kegress+`-inject serve --image=kegress:v1 --config=DIR/config.yaml --listen=`+m.webhookAddress+`
		--metrics-address=`+m.metricsAddress+` --listen-cert-path=DIR/server.crt --listen-key-path=DIR/server.key `+flags,
		"KUBECONFIG="+m.kubeconfig(name+".kubeconfig", server, "{token: "+token+"}"))
	labtest.Check(m, p.Await(logged(p, `"serving"`)))
	return p
}

// ask sends YAML, or for a PATCH a merge patch.
func (m *management) ask(method, path, body string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), rolloutPatience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, "https://"+m.address+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/yaml")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	resp, err := m.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, text)
	}
	return text, err
}

func (m *management) create(t *testing.T, path, object string) {
	t.Helper()
	labtest.Must(m.ask(http.MethodPost, path, object))(t)
}

// command runs one of the operator's in this process, and so under the race detector.
func (m *management) command(ctx context.Context, line string) (output string, code int) {
	args := strings.Fields(line)
	if !strings.Contains(line, "--kubeconfig") {
		args = append(args, "--kubeconfig", m.path("kubeconfig"))
	}
	var out bytes.Buffer
	code = inject.Main(ctx, args, nil, &out, &out, inject.Fleet{Commands: rollout.Commands()})
	return out.String(), code
}

// exits requires an exit code, and each of wants in the output, whatever its spacing.
func (m *management) exits(t *testing.T, code int, line string, wants ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*rolloutPatience)
	defer cancel()
	out, got := m.command(ctx, line)
	for _, want := range wants {
		if !strings.Contains(strings.Join(strings.Fields(out), " "), want) {
			t.Fatalf("%s does not say %q, but:\n%s", line, want, out)
		}
	}
	if got != code {
		t.Fatalf("%s exits %d:\n%s", line, got, out)
	}
	return out
}

// hosted is one control plane, with two OAuth pods and an ingress operator's. Its budget is that of OpenShift 4.16.
type hosted struct {
	*testing.T
	m    *management
	name string
}

const (
	hostedReplicaSet = `{metadata: {name: APP}, spec: {replicas: %d, selector: {matchLabels: {app: APP}}, template: {metadata: {labels: {app: APP}},
  spec: {nodeName: played, terminationGracePeriodSeconds: 0, priorityClassName: hypershift-control-plane, containers: [
    {name: app, image: app, env: [{name: HTTPS_PROXY, value: "http://127.0.0.1:8092"}, {name: NO_PROXY, value: kube-apiserver}]},
    {name: https, image: hypershift, command: [/usr/bin/control-plane-operator, konnectivity-https-proxy], args: [run, --serving-port=8092]},
    {name: socks5, image: hypershift, command: [/usr/bin/control-plane-operator, konnectivity-socks5-proxy],
      args: [run, --resolve-from-management-cluster-dns=true]}]}}}}`
	hostedBudget = `{metadata: {name: oauth-openshift}, spec: {%s: 1, selector: {matchLabels: {app: oauth-openshift}}}}`
)

// host makes one with further labels, as in "a: b", and so many OAuth pods.
func (m *management) host(t *testing.T, name, labels, settings string, replicas int) hosted {
	t.Helper()
	h := hosted{t, m, name}
	m.create(t, "/api/v1/namespaces", fmt.Sprintf(`{metadata: {name: %s, labels: {%s: "true", %s}, annotations: {kegress-settings: %q}}}`,
		name, rollout.ControlPlaneLabel, labels, settings))
	if strings.Contains(labels, "kegress-inject: enabled") {
		labtest.Eventually(t, rolloutPatience, h.injects)
	}
	for app, count := range map[string]int{inject.OAuthApp: replicas, "ingress-operator": 1} {
		m.create(t, "/apis/apps/v1/namespaces/"+name+"/replicasets", fmt.Sprintf(strings.ReplaceAll(hostedReplicaSet, "APP", app), count))
	}
	budget := map[bool]string{true: "minAvailable", false: "maxUnavailable"}[replicas == 1]
	m.create(t, h.budgets(), fmt.Sprintf(hostedBudget, budget))
	h.budgetHas(fmt.Sprintf(`"expectedPods":%d`, replicas))
	h.eventually(func() error { return h.hasPods(replicas + 1) })
	return h
}

func (h hosted) path() string { return "/api/v1/namespaces/" + h.name }
func (h hosted) budgets() string {
	return "/apis/policy/v1/namespaces/" + h.name + "/poddisruptionbudgets"
}

func (h hosted) eventually(check func() error) {
	h.Helper()
	labtest.Eventually(h, rolloutPatience, func() error {
		err := check()
		if err != nil {
			time.Sleep(200 * time.Millisecond)
		}
		return err
	})
}

// shows waits until the JSON at a path has each text.
func (h hosted) shows(path string, wants ...string) {
	h.Helper()
	h.eventually(func() error {
		body, err := h.m.ask(http.MethodGet, path, "")
		for _, want := range wants {
			if !strings.Contains(string(body), want) {
				return fmt.Errorf("%s lacks %s: %.3000s", path, want, body)
			}
		}
		return err
	})
}

func (h hosted) budgetHas(want string) { h.shows(h.budgets(), want) }

// injects fails until the API server has learnt that the namespace is enrolled.
func (h hosted) injects() error {
	const pod = `{metadata: {name: a}, spec: {containers: [{name: a, image: a, command: [/usr/bin/konnectivity-https-proxy]}]}}`
	body, err := h.m.ask(http.MethodPost, h.path()+"/pods?dryRun=All", pod)
	if err == nil && !strings.Contains(string(body), inject.Stamp) {
		err = fmt.Errorf("%s is not enrolled", h.name)
	}
	return err
}

// pods returns those with HyperShift's sidecars.
func (h hosted) pods() []core.Pod { return h.podsOf("oauth-openshift,ingress-operator") }

func (h hosted) podsOf(apps string) []core.Pod {
	var list core.PodList
	labtest.Check(h, json.Unmarshal(labtest.Must(h.m.ask(http.MethodGet, h.path()+"/pods?labelSelector=app+in+("+apps+")", ""))(h), &list))
	return list.Items
}

func (h hosted) hasPods(want int) error {
	started := 0
	for _, p := range h.pods() {
		if len(p.Status.ContainerStatuses) > 0 {
			started++
		}
	}
	if started != want {
		return fmt.Errorf("%s has %d pods, not %d", h.name, started, want)
	}
	return nil
}

// images fails unless the sidecars of each pod have that image.
func (h hosted) images(want string) error {
	pods := h.pods()
	for _, p := range pods {
		if got := p.Spec.Containers[1].Image; got != want {
			return fmt.Errorf("%s/%s has %s, not %s", h.name, p.Name, got, want)
		}
	}
	if len(pods) < 2 {
		return fmt.Errorf("%s has %d pods", h.name, len(pods))
	}
	return nil
}

// has requires the image of each pod, and how many have been renewed since the last call.
func (h hosted) has(image string, renewed int) {
	h.Helper()
	labtest.Check(h, h.images(image))
	if got := h.m.node.takeGone(h.name); got != renewed {
		h.Fatalf("%s: %d pods were renewed, not %d", h.name, got, renewed)
	}
}

func (h hosted) namespace() (n core.Namespace) {
	labtest.Check(h, json.Unmarshal(labtest.Must(h.m.ask(http.MethodGet, h.path(), ""))(h), &n))
	return n
}

func (h hosted) annotate(key, value string) {
	labtest.Must(h.m.ask(http.MethodPatch, h.path(), fmt.Sprintf(`{"metadata": {"annotations": {%q: %q}}}`, key, value)))(h)
}

func (h hosted) set(settings string) { h.annotate(inject.OwnSettings, settings) }

// rollsOut is the command rollout for this one, which must exit with a code.
func (h hosted) rollsOut(code int, wants ...string) string {
	h.Helper()
	return h.m.exits(h.T, code, "rollout --timeout=30s "+h.name, wants...)
}

// together runs tests at once. They mostly wait, so the limit of t.Parallel would only make them slow.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var wg sync.WaitGroup
	for name, test := range tests {
		wg.Go(func() { t.Run(name, test) })
	}
	wg.Wait()
}

// serveTLS serves on loopback with the cluster's certificate, until the test ends.
func (m *management) serveTLS(t *testing.T, handler http.Handler) (address string) {
	l := labtest.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	server := &http.Server{Handler: handler, ErrorLog: discardingLog, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	t.Cleanup(func() { _ = server.Close() })
	go func() { _ = server.ServeTLS(l, m.path("server.crt"), m.path("server.key")) }()
	return l.Addr().String()
}

func (m *management) executable(name, script string) string {
	labtest.Check(m, os.Chmod(m.write(name, "#!/bin/sh\n"+script), 0o700))
	return m.path(name)
}
