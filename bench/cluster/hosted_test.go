//go:build cluster

package cluster

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/labtest"
)

// hosted is a control plane with a real kube-apiserver, whose tenant has webhooks and an aggregated API.
type hosted struct {
	*node
	// server is kube-apiserver's Service, or one of its pods.
	server string
	client *http.Client
}

// The test itself serves these, each at a Service and a port of its own, so that it sees who calls.
var backends = []struct {
	name, address, port string
}{
	{"webhook", "172.31.0.70", "9440"},
	{"other-webhook", "172.31.0.71", "9441"},
	{"guarded-webhook", "172.31.0.72", "9442"},
	{"openshift-apiserver", "172.31.0.80", "9443"},
}

const (
	backendService = `---
{apiVersion: v1, kind: Service, metadata: {name: %[1]s}, spec: {clusterIP: %[2]s, ports: [{port: 443}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: %[1]s, labels: {kubernetes.io/service-name: %[1]s}},
  addressType: IPv4, endpoints: [{addresses: [` + nodeIP + `], conditions: {ready: true}}], ports: [{name: "", port: %[3]s}]}
`
	admissionWebhook = `---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: %[1]s}, webhooks: [{
  name: %[1]s.acme.example, admissionReviewVersions: [v1], sideEffects: None, timeoutSeconds: 10, objectSelector: {matchLabels: {ask: %[1]s}},
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}],
  clientConfig: {service: {namespace: default, name: %[1]s}, caBundle: %[2]s}}]}
`
	aggregatedAPI = `---
{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.acme.example}, spec: {group: acme.example, version: v1,
  groupPriorityMinimum: 1, versionPriority: 1, insecureSkipTLSVerify: true, service: {namespace: default, name: openshift-apiserver}}}
`
)

// startHosted goes as far as the webhook's install, and returns the rest of adopting.md.
func startHosted(t *testing.T) (*hosted, *page) {
	n := startAPI(t)
	r := n.startRegistry()
	installed := func(name string) []byte { return labtest.Must(os.ReadFile(labtest.Must(exec.LookPath(name))(t)))(t) }
	r.push([]string{"kube-apiserver:v1"}, program{installed("kube-apiserver"), []string{"kube-apiserver"}})
	r.push([]string{"busybox:v1"}, program{installed("busybox"), strings.Fields("busybox sh cat head nc seq sleep tar test wc yes")})
	n.startOutside()
	n.startKubelet()
	n.startControlPlane()
	h := &hosted{node: n, server: "172.31.0.43"}
	h.client = &http.Client{Timeout: time.Minute, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: n.ca.Pool, ServerName: "localhost"}, DisableKeepAlives: true,
	}}
	h.serveBackends()
	n.secret("clusters-acme", "kas-server-crt", n.ca.Issue("localhost", h.server))
	n.sh(`sed 's/` + nodeIP + `/localhost/' kubeconfig >local
		kubectl -n clusters-acme create secret generic localhost-kubeconfig --from-file kubeconfig=local
		kubectl -n clusters-acme create secret generic tokens --from-file tokens
		kubectl -n clusters-acme delete deployment konnectivity-server
		kubectl apply -f $REPO/bench/cluster/testdata/kube-apiserver.yaml -f backends.yaml`)
	h.settle()

	p := &page{n, labtest.Blocks(t, repo+"/docs/adopting.md", "sh")[1:]}
	n.secret("kegress", "kegress-inject-tls", n.ca.Issue(webhookHost))
	p.next()
	n.playServiceCA()
	return h, p
}

func (h *hosted) serveBackends() {
	labtest.Check(h, h.ca.Issue("*.default.svc").Write(h.path("backend")))
	manifests := aggregatedAPI
	for _, b := range backends {
		manifests += fmt.Sprintf(backendService, b.name, b.address, b.port)
		if strings.HasSuffix(b.name, "webhook") {
			manifests += fmt.Sprintf(admissionWebhook, b.name, base64.StdEncoding.EncodeToString(h.ca.PEM))
		}
		h.serve(b.port, http.HandlerFunc(nameTheCaller), "backend")
	}
	h.write("backends.yaml", manifests)
}

// nameTheCaller admits an object after the time that its name gives, and has an API with no resources.
func nameTheCaller(w http.ResponseWriter, r *http.Request) {
	caller, _, _ := net.SplitHostPort(r.RemoteAddr)
	w.Header().Set("Content-Type", "application/json")
	if r.Method == http.MethodGet {
		w.Header().Set("Warning", `299 - "`+caller+`"`)
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": "acme.example/v1", "resources": []}`)
		return
	}
	var review struct{ Request struct{ UID, Name string } }
	_ = json.NewDecoder(r.Body).Decode(&review) // the API server refuses a wrong UID
	takes, _ := time.ParseDuration(review.Request.Name)
	time.Sleep(takes)
	fmt.Fprintf(w, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {"uid": %q, "allowed": true, "warnings": [%q]}}`,
		review.Request.UID, caller)
}

// ask returns the address from which the backend was called.
func (h *hosted) ask(method, path, body string) (caller string, _ error) {
	request, err := http.NewRequest(method, "https://"+h.server+":6443"+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Authorization", "Bearer admin")
	request.Header.Set("Content-Type", "application/json")
	resp, err := h.client.Do(request)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	caller = strings.Trim(strings.TrimPrefix(resp.Header.Get("Warning"), "299 - "), `"`)
	if err == nil && (resp.StatusCode/100 != 2 || caller == "") {
		err = fmt.Errorf("%s: %.400s", resp.Status, text)
	}
	return caller, err
}

func (h *hosted) admit(webhook string, takes time.Duration) (caller string, _ error) {
	object := fmt.Sprintf(`{"metadata": {"name": "%dms", "labels": {"ask": %q}}}`, takes.Milliseconds(), webhook)
	return h.ask(http.MethodPost, "/api/v1/namespaces/default/configmaps?dryRun=All", object)
}

func (h *hosted) askAggregated() (caller string, _ error) {
	return h.ask(http.MethodGet, "/apis/acme.example/v1", "")
}

// settle waits until both Konnectivity servers have had time for all agents to find them.
func (h *hosted) settle() {
	h.Helper()
	h.eventually("kubectl -n clusters-acme get deployment kube-apiserver -o jsonpath='{.status.readyReplicas} ready'", "2 ready")
	time.Sleep(5 * time.Second)
	labtest.Eventually(h, patience, func() error {
		_, err := h.admit("webhook", 0)
		return err
	})
}

// addresses returns those of the pods with a label.
func (h *hosted) addresses(label string) []string {
	return strings.Fields(h.sh("kubectl get pods -A -l " + label + " -o jsonpath='{..podIP}'"))
}

// The ways to a backend, by the label of the pod that calls it.
const (
	byAgent   = "app=second-agent" // or the first, which has the same address
	byGateway = "kegress=gateway"
	directly  = "app=kegress"
)

// goes waits until a call takes a way. kube-apiserver may first use up a connection from before.
func (h *hosted) goes(way string, call func() (string, error)) {
	h.Helper()
	labtest.Eventually(h, patience, func() error {
		caller, err := call()
		if err == nil && !slices.Contains(h.addresses(way), caller) {
			err = fmt.Errorf("%s has called, and no pod of %s", caller, way)
		}
		return err
	})
}

func (h *hosted) webhookGoes(way, webhook string) {
	h.Helper()
	h.goes(way, func() (string, error) { return h.admit(webhook, 0) })
}

// tally is what became of some calls, or streams.
type tally struct {
	mu      sync.Mutex
	made    int
	failed  []string
	slowest time.Duration
	// byAgent has when each admission call began that went by one.
	byAgent []string
}

func (c *tally) note(began time.Time, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.made++
	c.slowest = max(c.slowest, time.Since(began))
	if err != nil {
		c.failed = append(c.failed, fmt.Sprintf("%s: %v", time.Now().Format(time.TimeOnly), err))
	}
}

func (c *tally) String() string { return fmt.Sprintf("%d of %d", len(c.failed), c.made) }

// keepAdmitting begins ten calls a second, which each take so long, until stop is called.
func (h *hosted) keepAdmitting(takes time.Duration) (stop func() *tally) {
	calls := new(tally)
	stopped := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(100 * time.Millisecond):
			}
			wg.Go(func() {
				began := time.Now()
				caller, err := h.admit("webhook", takes)
				calls.note(began, err)
				if caller == nodeIP {
					calls.mu.Lock()
					defer calls.mu.Unlock()
					calls.byAgent = append(calls.byAgent, began.Format(time.TimeOnly))
				}
			})
		}
	})
	stop = sync.OnceValue(func() *tally {
		close(stopped)
		wg.Wait()
		return calls
	})
	h.Cleanup(func() { stop() })
	return stop
}

// containers returns the IDs of those with a name, in the pods that the flags select.
func (h *hosted) containers(flags, name string) []string {
	ids := h.sh(`kubectl get pods ` + flags + ` -o jsonpath='{..containerStatuses[?(@.name=="` + name + `")].containerID}'`)
	return strings.Fields(strings.ReplaceAll(ids, "containerd://", ""))
}

func (h *hosted) signal(signal string, containers ...string) {
	for _, id := range containers {
		h.sh("ctr -n k8s.io tasks kill --signal " + signal + " " + id)
	}
}
