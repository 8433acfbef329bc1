package inject

import (
	"maps"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	admission "k8s.io/api/admission/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const apiServerPod = `metadata: {labels: {app: kube-apiserver}}
spec:
  containers: [{name: konnectivity-server, image: a}, {name: kube-apiserver, image: b}]
  hostAliases: [{ip: 10.9.9.9, hostnames: [vault.test]}]
`

const (
	proxyPath        = "apis/apps/v1/namespaces/one/deployments/kegress"
	proxyServicePath = namespacePath + "/services/kegress"
)

func withProxy(changes cluster) cluster {
	c := annotated(nil)
	c[proxyPath] = `{"status": {"availableReplicas": 1}}`
	c[proxyServicePath] = `{"spec": {"clusterIP": "172.30.0.9"}}`
	c[namespacePath+"/services/konnectivity-server-local"] = `{"spec": {"clusterIP": "172.30.0.2"}}`
	maps.Copy(c, changes)
	return c
}

func TestKubeAPIServerGetsTwoAliases(t *testing.T) {
	const on = "kube-apiserver: true"
	got, _ := admitIn(t, apiServerPod, on, withProxy(nil))
	const want = `"containers":[{"image":"a","name":"konnectivity-server"},` +
		`{"env":[{"name":"RESOLV_MULTI","value":"on"}],"image":"b","name":"kube-apiserver"}],` +
		`"hostAliases":[{"hostnames":["vault.test"],"ip":"10.9.9.9"},` +
		`{"hostnames":["konnectivity-server-local"],"ip":"172.30.0.9"},{"hostnames":["konnectivity-server-local"],"ip":"172.30.0.2"}]`
	if !strings.Contains(got, want) {
		t.Fatal(got)
	}
	restored, _ := admitIn(t, got, on+"\nimage: newer", withProxy(cluster{proxyServicePath: `{"spec": {"clusterIP": "172.30.0.8"}}`}))
	if restored != strings.Replace(got, "172.30.0.9", "172.30.0.8", 1) {
		t.Error("with a new image and a new Service, it is", restored)
	}
}

func TestKubeAPIServerIsLeftAloneInDoubt(t *testing.T) {
	for want, c := range map[string]struct {
		pod, settings string
		changes       cluster
	}{
		"":                   {apiServerPod, "{}", nil},
		"is not ready":       {apiServerPod, "kube-apiserver: true", cluster{proxyPath: "{}"}},
		"forbidden":          {apiServerPod, "kube-apiserver: true", cluster{proxyServicePath: "!forbidden"}},
		"no lasting address": {apiServerPod, "kube-apiserver: true", cluster{proxyServicePath: `{"spec": {"clusterIP": "None"}}`}},
		"alias of its own":   {strings.Replace(apiServerPod, "vault.test", serverName, 1), "kube-apiserver: true", nil},
	} {
		got, warnings := admitIn(t, c.pod, c.settings, withProxy(c.changes))
		if got != asJSON(t, c.pod) || !strings.Contains(warnings, want) || (warnings == "") != (want == "") {
			t.Errorf("%s: %s, with %q", want, got, warnings)
		}
	}
}

func TestOnlyAPinnedProxysServiceIsKept(t *testing.T) {
	const pinned = `"annotations": {"kegress-rolled-out": "{image: a, kube-apiserver: true}"}`
	for _, c := range []struct {
		service, namespace string
		allowed            bool
	}{
		{"kegress", `{"metadata": {` + pinned + `}}`, false},
		{"other", `{"metadata": {` + pinned + `}}`, true},
		{"kegress", `{"metadata": {"deletionTimestamp": "2001-01-01T00:00:00Z", ` + pinned + `}}`, true},
		{"kegress", `{"metadata": {"annotations": {"kegress-rolled-out": "image: a"}}}`, true},
		{"kegress", "!forbidden", true},
	} {
		request := &admission.AdmissionRequest{
			Operation: admission.Delete, Kind: meta.GroupVersionKind{Version: "v1", Kind: "Service"}, Namespace: "one", Name: c.service,
		}
		if got := webhookFor(t, "{}", cluster{namespacePath: c.namespace}, prometheus.NewRegistry()).review(t.Context(), request); got.Allowed != c.allowed {
			t.Error(c)
		}
	}
}
