package inject

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"log/slog"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	admission "k8s.io/api/admission/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kegress/kegress/internal/app/kube"
)

// cluster has the JSON of each object by its path, or an error's text after a "!".
type cluster map[string]string

func (c cluster) read(_ context.Context, parts ...string) ([]byte, error) {
	text, ok := c[path.Join(parts...)]
	if !ok {
		return nil, kube.ErrNotFound
	} else if why, failed := strings.CutPrefix(text, "!"); failed {
		return nil, errors.New(why)
	}
	return []byte(text), nil
}

const namespacePath = "api/v1/namespaces/one"

func annotated(annotations map[string]string) cluster {
	text, _ := json.Marshal(meta.PartialObjectMetadata{ObjectMeta: meta.ObjectMeta{Annotations: annotations}})
	if annotations["unreadable"] != "" {
		text = []byte("!forbidden")
	}
	return cluster{namespacePath: string(text)}
}

func webhookFor(t *testing.T, file string, objects cluster, registry prometheus.Registerer) *webhook {
	settings := parse(t, file)
	return newWebhook(func() *Settings { return settings }, objects.read, slog.New(slog.DiscardHandler), registry)
}

func parse(t *testing.T, file string) *Settings {
	t.Helper()
	settings, err := ParseSettings(image, []byte(file))
	if err != nil {
		t.Fatal(err)
	}
	return settings
}

// admit returns the pod as it would be stored, and whether the webhook was puzzled.
func admit(t *testing.T, pod, file string, annotations map[string]string) (string, bool) {
	t.Helper()
	stored, warnings := admitIn(t, pod, file, annotated(annotations))
	return stored, warnings != ""
}

func admitIn(t *testing.T, pod, file string, objects cluster) (stored, warnings string) {
	t.Helper()
	object := []byte(asJSON(t, pod))
	response := webhookFor(t, file, objects, prometheus.NewRegistry()).review(t.Context(), &admission.AdmissionRequest{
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
	return asJSON(t, string(object)), strings.Join(response.Warnings, "\n")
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
		"none":             {nil, []string{`"image":"from-the-file"`, `"value":"attached"`, `"","--dial-timeout=20s","--sniff=true"]`, Stamp}},
		"a bad flag":       {map[string]string{OwnSettings: "{image: own, memory-limit: 64Mi, flags: {sniff: no-such}}"}, nil},
		"a limit":          {map[string]string{OwnSettings: "{image: own, memory-limit: 64Mi}"}, []string{`"image":"own"`, `"limits":{"memory":"64Mi"}`}},
		"a list":           {map[string]string{OwnSettings: "flags: {rule: [a.test=deny, b.test=deny]}"}, []string{`"--dial-timeout=20s","--rule=a.test=deny","--rule=b.test=deny"`}},
		"a CA":             {map[string]string{OwnSettings: "monitor: [https://idp.test]\nmonitor-ca: " + ca}, []string{"BEGIN CERTIFICATE", "downwardAPI", "KEGRESS_MONITOR_CA_PATH", "mountPath"}},
		"a rollout's":      {map[string]string{OwnSettings: "image: own", RolledOut: `{"image": "pinned"}`}, []string{`"image":"pinned"`}},
		"a typing slip":    {map[string]string{OwnSettings: "imag: own"}, nil},
		"an empty pin":     {map[string]string{RolledOut: ""}, nil},
		"another's Secret": {map[string]string{RolledOut: `{"secret": "kegress/kegress-inject-tls"}`}, nil},
		"no access":        {map[string]string{"unreadable": "yes"}, nil},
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
	for file, secret := range map[string]bool{
		"{metrics: false, monitor: ['https://a.test/$(B)&c'], flags: {sniff: true, no-proxy: [a.test, b.test]}, rollout: {soak: 1m}}": false,
		"flags: {https-proxy: 'alice:hidden@proxy.test:3128'}":                                                                        true,
		"monitor: ['https://a.test/?token=hidden']":                                                                                   true,
	} {
		want, _ := parse(t, file).Wanted("one", nil)
		pin, name := want.Pin("kegress")
		stored, _ := json.Marshal(map[string]map[string][]byte{"data": {SecretKey: []byte(want.Text())}})
		got, err := Pinned(t.Context(), cluster{"api/v1/namespaces/kegress/secrets/" + name: string(stored)}.read, pin)
		if err != nil || got.Digest() != want.Digest() || (name != "") != secret || strings.Contains(pin, "hidden") {
			t.Errorf("%s became %s, and then %s: %v", file, pin, got.Text(), err)
		}
	}
}

// With deploy/inject/every-cluster, the API server asks about a namespace with any other value too.
func TestOnlyAKnownLabelEnrols(t *testing.T) {
	for value, want := range map[string]string{Enabled: injected, Disabled: unchanged, RolledBack: unchanged, "false": puzzled, "": puzzled} {
		got, warnings := admitIn(t, oauthPod, "", cluster{namespacePath: `{"metadata": {"labels": {"kegress-inject": "` + value + `"}}}`})
		if strings.Contains(got, image) != (want == injected) || (warnings != "") != (want == puzzled) {
			t.Errorf("%q should be %s: %s", value, want, warnings)
		}
	}
}

func TestAnotherImageIsNotTrustedWithANewFlag(t *testing.T) {
	pod := strings.Replace(oauthPod, "--serving-port=8092", "--dial-timeout=9s", 1)
	for pin, want := range map[string]bool{image: false, "older": true} {
		if _, puzzled := admit(t, pod, "", map[string]string{RolledOut: "image: " + pin}); puzzled != want {
			t.Errorf("with %s, puzzled is %t", pin, puzzled)
		}
	}
}

func TestAPodIsStaleOnlyIfItsOwnSidecarsWouldChange(t *testing.T) {
	const base = "cloud-controllers: [aws]\n"
	pods := map[string]string{
		"oauth": oauthPod, "other": strings.Replace(oauthPod, OAuthApp, "olm", 1), "cloud": cloudPod(cloudControllers["aws"]),
	}
	for change, want := range map[string]string{
		base + "monitor: auto":                              "oauth",
		base + "monitor: [https://idp.test]":                "oauth",
		base + "gateway: attached":                          "oauth other",
		base + "flags: {sniff: true}":                       "oauth other",
		base + "direct-allow: [10.0.0.0/8]":                 "oauth other",
		base + "metrics: true":                              "cloud oauth other",
		base + "memory-limit: 64Mi":                         "cloud oauth other",
		base + "image: another":                             "cloud oauth other",
		"cloud-controllers: [gcp]":                          "cloud",
		"cloud-controllers: [aws, gcp]":                     "",
		base + "pod-monitor: true\nrollout: {paused: true}": "",
		base + "metrics: false\ngateway: ''\ngateway-name: a\nmonitor: []\nflags: {sniff: []}": "",
	} {
		var stale, differ []string
		for _, name := range []string{"cloud", "oauth", "other"} {
			before, _ := admit(t, pods[name], base, nil)
			if p, _ := ParsePod([]byte(before)); !p.Has(parse(t, change).All) {
				stale = append(stale, name)
			}
			if after, _ := admit(t, pods[name], change, nil); after != before {
				differ = append(differ, name)
			}
		}
		if strings.Join(stale, " ") != want || !slices.Equal(stale, differ) {
			t.Errorf("%q makes %q stale, and changes %q", change, stale, differ)
		}
	}
}
