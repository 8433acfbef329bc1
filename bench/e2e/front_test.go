//go:build e2e

package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	admission "k8s.io/api/admission/v1"
	core "k8s.io/api/core/v1"
)

// startFront serves the API under a path, as some gateways do. It passes on each request for which pass returns true.
func (m *management) startFront(t *testing.T, pass func(http.ResponseWriter, *http.Request) bool) (server string) {
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: m.ca.Pool}, MaxIdleConnsPerHost: 32}
	t.Cleanup(transport.CloseIdleConnections)
	api := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: m.address})
	api.Transport = transport
	api.ErrorLog = discardingLog
	api.FlushInterval = -1
	return "https://" + m.serveTLS(t, http.StripPrefix("/k8s/one", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if pass(w, r) {
			api.ServeHTTP(w, r)
		}
	}))) + "/k8s/one"
}

var podName = regexp.MustCompile(`/pods/[^/]+`)

// The front fails the first request of each kind, and passes no SPDY. The kubeconfig gets its token from a program.
func (m *management) outlastsAFaultyFront(t *testing.T) {
	h := m.host(t, "front", "", m.monitored(first), 2)
	var failed sync.Map
	server := m.startFront(t, func(w http.ResponseWriter, r *http.Request) bool {
		if strings.HasPrefix(r.Header.Get("Upgrade"), "SPDY") {
			http.Error(w, "only WebSockets pass", http.StatusBadRequest)
			return false
		}
		_, again := failed.LoadOrStore(r.Method+" "+podName.ReplaceAllString(r.URL.Path, "/pods/POD"), time.Now())
		if !again {
			http.Error(w, "etcdserver: leader changed", http.StatusInternalServerError)
		}
		return again
	})
	const version = "client.authentication.k8s.io/v1"
	program := m.executable("token.sh", `echo '{"apiVersion": "`+version+`", "kind": "ExecCredential", "status": {"token": "admin"}}'`)
	kubeconfig := m.kubeconfig("front", server, "{exec: {apiVersion: "+version+", command: "+program+", interactiveMode: Never}}")
	if out := m.exits(t, 0, "rollout front --kubeconfig "+kubeconfig, "done: 1 of 1"); strings.Contains(out, "login fails") {
		t.Error(out)
	}
	h.has(first, 3)
	for _, kind := range []string{"PATCH ", "GET /pods", "POST /pods", "POST /pods/POD/eviction", "GET /pods/POD/exec", "GET /pods/POD/portforward"} {
		if _, ok := failed.Load(strings.Replace(kind, " ", " "+h.path(), 1)); !ok {
			t.Errorf("no %s has failed", kind)
		}
	}

	// Another passes SPDY alone.
	kubeconfig = m.kubeconfig("old-front", m.startFront(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("Upgrade") == "websocket" {
			http.Error(w, "only SPDY passes", http.StatusBadRequest)
		}
		return r.Header.Get("Upgrade") != "websocket"
	}), "{token: admin}")
	h.set(m.monitored(second))
	m.exits(t, 0, "rollout front --kubeconfig "+kubeconfig)
	h.has(second, 3)
}

// It runs after kegress's, puts a mirror before each image, and adds an init container.
func (m *management) livesWithAnotherWebhook(t *testing.T) {
	address := m.serveTLS(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admission.AdmissionReview
		var pod core.Pod
		if json.NewDecoder(r.Body).Decode(&review) != nil || json.Unmarshal(review.Request.Object.Raw, &pod) != nil {
			return
		}
		patch := `[{"op": "add", "path": "/spec/initContainers", "value": [{"name": "mesh", "image": "mesh"}]}`
		for i, c := range pod.Spec.Containers {
			patch += fmt.Sprintf(`, {"op": "add", "path": "/spec/containers/%d/image", "value": "mirror.test/%s"}`, i, c.Image)
		}
		review.Response = &admission.AdmissionResponse{
			UID: review.Request.UID, Allowed: true, Patch: []byte(patch + "]"), PatchType: new(admission.PatchTypeJSONPatch),
		}
		_ = json.NewEncoder(w).Encode(review)
	}))
	m.create(t, "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", fmt.Sprintf(`{metadata: {name: mirror}, webhooks: [{
  name: mirror.acme.test, admissionReviewVersions: [v1], sideEffects: None, namespaceSelector: {matchLabels: {case: mirror}},
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}],
  clientConfig: {url: "https://%s", caBundle: %s}}]}`, address, base64.StdEncoding.EncodeToString(m.ca.PEM)))
	h := m.host(t, "mirror", "case: mirror", "", 2)
	h.rollsOut(0)
	h.has("mirror.test/"+first, 3)
	m.exits(t, 0, "status mirror", "mirror yes 3 0 0")
}
