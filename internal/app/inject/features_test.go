package inject

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"log/slog"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/net/http/httpproxy"
	admission "k8s.io/api/admission/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

func webhookFor(t *testing.T, file string, annotations map[string]string, registry prometheus.Registerer) *webhook {
	settings, err := ParseSettings(image, []byte(file))
	if err != nil {
		t.Fatal(err)
	}
	return newWebhook(func() *Settings { return settings }, func(context.Context, string) (map[string]string, error) {
		if annotations["unreadable"] != "" {
			return nil, errors.New("forbidden")
		}
		return annotations, nil
	}, slog.New(slog.DiscardHandler), registry)
}

// admit returns the pod as it would be stored, and whether the webhook was puzzled.
func admit(t *testing.T, pod, file string, annotations map[string]string) (string, bool) {
	t.Helper()
	object := []byte(asJSON(t, pod))
	response := webhookFor(t, file, annotations, prometheus.NewRegistry()).review(t.Context(), &admission.AdmissionRequest{
		Operation: admission.Create, Kind: meta.GroupVersionKind{Version: "v1", Kind: "Pod"}, Namespace: "one", Object: runtime.RawExtension{Raw: object},
	})
	if response.Patch != nil {
		var patch []operation
		err := json.Unmarshal(response.Patch, &patch)
		if err == nil {
			object, err = apply(patch, object)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return asJSON(t, string(object)), response.Warnings != nil
}

func TestANamespaceHasItsOwnSettings(t *testing.T) {
	const file = "gateway: attached\nflags: {dial-timeout: 20s, sniff: true}\nnamespaces: {one: {image: from-the-file}}"
	server := httptest.NewTLSServer(nil)
	server.Close()
	ca := strconv.Quote(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	for name, c := range map[string]struct {
		annotations map[string]string
		want        []string // none for a pod that is left alone
	}{
		"none":          {nil, []string{`"image":"from-the-file"`, `"value":"attached"`, `"","--dial-timeout=20s","--sniff=true"]`, Stamp}},
		"a bad flag":    {map[string]string{OwnSettings: "{image: own, memory-limit: 64Mi, flags: {sniff: no-such}}"}, nil},
		"a limit":       {map[string]string{OwnSettings: "{image: own, memory-limit: 64Mi}"}, []string{`"image":"own"`, `"limits":{"memory":"64Mi"}`}},
		"a list":        {map[string]string{OwnSettings: "flags: {rule: [a.test=deny, b.test=deny]}"}, []string{`"--dial-timeout=20s","--rule=a.test=deny","--rule=b.test=deny"`}},
		"a CA":          {map[string]string{OwnSettings: "monitor: [https://idp.test]\nmonitor-ca: " + ca}, []string{"BEGIN CERTIFICATE", "downwardAPI", "KEGRESS_MONITOR_CA_PATH", "mountPath"}},
		"a rollout's":   {map[string]string{OwnSettings: "image: own", RolledOut: `{"image": "pinned"}`}, []string{`"image":"pinned"`}},
		"a typing slip": {map[string]string{OwnSettings: "imag: own"}, nil},
		"no access":     {map[string]string{"unreadable": "yes"}, nil},
	} {
		got, puzzled := admit(t, oauthPod, file, c.annotations)
		if puzzled != (c.want == nil) || puzzled != strings.Contains(got, "SIDECAR") || slices.ContainsFunc(c.want, func(want string) bool { return !strings.Contains(got, want) }) {
			t.Errorf("%s: %s", name, got)
		}
		if again, _ := admit(t, got, file, c.annotations); again != got {
			t.Errorf("%s: a second pass gave %s", name, again)
		}
	}
}

// HyperShift copies a tenant's labels to pods.
func TestAPodCannotChooseItsSettings(t *testing.T) {
	own := "{" + OwnSettings + ": 'image: own', " + RolledOut + ": 'image: own'}"
	if got, _ := admit(t, strings.Replace(oauthPod, "labels: {app: oauth-openshift}", "labels: "+own+", annotations: "+own, 1), "", nil); strings.Count(got, image) != 2 {
		t.Error(got)
	}
}

func TestWhatARolloutStoresMeansTheSame(t *testing.T) {
	settings, _ := ParseSettings(image, []byte("{metrics: false, monitor: ['https://a.test/?a=$(B)&c'], flags: {sniff: true, no-proxy: [a.test, b.test]}}"))
	want, _ := settings.Wanted("one", nil)
	if got, err := settings.InForce("one", map[string]string{RolledOut: want.Text()}); err != nil || got.Digest() != want.Digest() {
		t.Errorf("%s became %s: %v", want.Text(), got.Text(), err)
	}
}

func TestACloudControllerGetsASidecarWhereThatIsAsked(t *testing.T) {
	const controller = `spec:
  initContainers: [{name: cloud-token-minter, command: [/usr/bin/control-plane-operator, token-minter]}]
  containers:
  - name: cloud-controller-manager
    command: [/bin/aws-cloud-controller-manager]
    env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: HTTPS_PROXY, value: "http://management.test:3128"}, {name: no_proxy, value: .private.test}]
`
	if got, _ := admit(t, controller, "", nil); got != asJSON(t, controller) {
		t.Error("unasked:", got)
	}
	got, _ := admit(t, controller, "{cloud-controllers: [aws], metrics: true}", nil)
	p, _ := parsePod([]byte(got))
	env := map[string]string{}
	for _, v := range p.Spec.Containers[0].Env {
		env[v.Name] = v.Value
	}
	if s := p.Spec.InitContainers[0]; s.Image != image || s.Env[0].Value != "http://management.test:3128" || len(s.Ports) != 1 || !strings.Contains(got, "fieldRef") || len(env) != 4 {
		t.Fatal(got)
	}
	proxyFor := (&httpproxy.Config{HTTPProxy: env["HTTP_PROXY"], HTTPSProxy: env["HTTPS_PROXY"], NoProxy: env["NO_PROXY"]}).ProxyFunc()
	for host, want := range map[string]bool{
		"ec2.eu-west-1.amazonaws.com": true, "kube-apiserver:6443": false, "a.private.test": false,
		"169.254.169.254": false, "169.254.170.23": false, "[fd00:ec2::254]": false, "[fd00:ec2::23]": false,
	} {
		if proxy, _ := proxyFor(&url.URL{Scheme: "http", Host: host}); (proxy != nil) != want {
			t.Errorf("%s would go by %v", host, proxy)
		}
	}
	if again, _ := admit(t, got, "{cloud-controllers: [aws], metrics: true}", nil); again != got {
		t.Error("a second pass gave", again)
	}
}
