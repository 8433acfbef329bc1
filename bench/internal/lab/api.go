package lab

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
)

// ServiceNamespace is the namespace for a test's Services. DNS knows no name
// that ends in it, so only the API server can resolve name.namespace.
const ServiceNamespace = "apps"

const apiToken = "lab-token"

// ServiceSpec is a Kubernetes Service's spec.
type ServiceSpec struct {
	Type         string `json:"type,omitempty"`
	ClusterIP    string `json:"clusterIP,omitempty"`
	ExternalName string `json:"externalName,omitempty"`
}

// API stands in for the hosted API server: it serves Services, and the
// discovery that controller-runtime asks for first. "make e2e" uses the real one.
type API struct {
	*Server
	journal *Journal

	mu       sync.Mutex
	services map[string]ServiceSpec
}

// Set creates a Service, or with a zero spec deletes it.
func (a *API) Set(namespace, name string, spec ServiceSpec) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.services[name+"."+namespace] = spec
}

var discovery = map[string]string{
	"/api":    `{"kind":"APIVersions","versions":["v1"]}`,
	"/apis":   `{"kind":"APIGroupList","apiVersion":"v1","groups":[]}`,
	"/api/v1": `{"kind":"APIResourceList","groupVersion":"v1","resources":[{"name":"services","singularName":"service","namespaced":true,"kind":"Service","verbs":["get"]}]}`,
}

func (l *Lab) startAPI() (err error) {
	l.API = &API{journal: l.Journal, services: map[string]ServiceSpec{"dns-default.openshift-dns": {ClusterIP: DNSAddress}}}
	if l.API.Server, err = l.listen("", l.withTLS(eachRequest(l.API.handle))); err != nil {
		return err
	}
	return os.WriteFile(l.Path("kubeconfig"), fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: lab
clusters: [{name: lab, cluster: {server: "https://%s", certificate-authority: origin-ca.crt}}]
users: [{name: lab, user: {token: %s}}]
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
`, l.API.Address, apiToken), 0o600)
}

func (a *API) handle(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	fail := func(code int, reason string) {
		w.WriteHeader(code)
		fmt.Fprintf(w, `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":%q,"code":%d}`, reason, code)
	}
	if r.Header.Get("Authorization") != "Bearer "+apiToken {
		fail(http.StatusUnauthorized, "Unauthorized")
		return
	}
	if document, ok := discovery[r.URL.Path]; ok {
		fmt.Fprint(w, document)
		return
	}
	namespace, name, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/api/v1/namespaces/"), "/services/")
	a.journal.add(Event{Kind: APIRequest, Subject: name + "." + namespace})
	a.mu.Lock()
	spec := a.services[name+"."+namespace]
	a.mu.Unlock()
	if spec == (ServiceSpec{}) {
		fail(http.StatusNotFound, "NotFound")
		return
	}
	_ = json.NewEncoder(w).Encode(struct {
		Kind       string            `json:"kind"`
		APIVersion string            `json:"apiVersion"`
		Metadata   map[string]string `json:"metadata"`
		Spec       ServiceSpec       `json:"spec"`
	}{"Service", "v1", map[string]string{"name": name, "namespace": namespace}, spec})
}
