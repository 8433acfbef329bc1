package inject

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	admission "k8s.io/api/admission/v1"
	"sigs.k8s.io/yaml"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const image = "registry.example/kegress:v1"

// oauthPod has two sidecars, a field that Kubernetes does not have, and another command of the same image.
const oauthPod = `apiVersion: v1
kind: Pod
metadata: {name: oauth, namespace: one, labels: {app: oauth-openshift}}
spec:
  future: {count: 9007199254740993, text: "<&>", none: null}
  initContainers:
  - {name: prober, image: operator, command: [/usr/bin/control-plane-operator, availability-prober]}
  containers:
  - {name: app, image: app, ports: [{containerPort: 18091}]}
  - {name: a, image: SIDECAR, command: [/usr/bin/control-plane-operator, konnectivity-https-proxy], args: [run, --serving-port=8092, --http-proxy, ""]}
  - name: b
    image: SIDECAR
    command: [/usr/bin/control-plane-operator, konnectivity-socks5-proxy]
    env: [{name: KUBECONFIG, value: /k}, {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
`

func run(t *testing.T, input, settings string, args ...string) (stdout, stderr string, code int) {
	t.Helper()
	if args = append(args, "--image", image); settings != "" {
		path := filepath.Join(t.TempDir(), "c.yaml")
		if err := os.WriteFile(path, []byte(settings), 0o600); err != nil {
			t.Fatal(err)
		}
		args = append(args, "--config", path)
	}
	var out, errs strings.Builder
	code = Main(t.Context(), args, strings.NewReader(input), &out, &errs, Fleet{})
	return out.String(), errs.String(), code
}

func asJSON(t *testing.T, text string) string {
	t.Helper()
	out, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

func TestOnlyTheSidecarsImagesChange(t *testing.T) {
	pod := asJSON(t, oauthPod)
	deployment := `{"apiVersion":"apps/v1","kind":"Deployment","spec":{"template":` + pod + `}}`
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + oauthPod)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, c := range map[string]struct{ input, same string }{
		"YAML": {input: oauthPod}, "JSON": {input: pod}, "Deployment": {input: deployment},
		"List":    {input: `{"apiVersion":"v1","kind":"List","items":[{"kind":"Secret"},` + deployment + `]}`},
		"PodList": {input: `{"apiVersion":"v1","kind":"PodList","items":[` + strings.Replace(pod, `"apiVersion":"v1","kind":"Pod",`, "", 1) + `]}`},
		"Windows": {"\ufeff---\r\n" + strings.ReplaceAll(oauthPod, "\n", "\r\n"), oauthPod}, "UTF-16": {string(wide), oauthPod},
	} {
		if c.same == "" {
			c.same = c.input
		}
		for _, format := range []string{"yaml", "json"} {
			out, errs, code := run(t, c.input, "", "-o", format)
			if want := asJSON(t, strings.ReplaceAll(c.same, "SIDECAR", image)); code != 0 || errs != "" || asJSON(t, out) != want || json.Valid([]byte(out)) != (format == "json") {
				t.Errorf("%s as %s: %s%s", name, format, errs, out)
			}
		}
	}
}

func TestOtherDocumentsPassThrough(t *testing.T) {
	const other = "# kept\nkind: ConfigMap\nitems: 3\ndata: {z: 010, a: 'yes'}\n"
	foreign := strings.Replace(oauthPod, "apiVersion: v1", "apiVersion: other.example/v1", 1)
	out, _, _ := run(t, other+"---\n"+oauthPod+"---\n# only this\n---\n"+foreign, "")
	if !strings.HasPrefix(out, other+"---\n") || !strings.HasSuffix(out, "---\n# only this\n---\n"+foreign) || strings.Count(out, image) != 2 {
		t.Error(out)
	}
	pod := asJSON(t, oauthPod)
	if out, _, _ := run(t, pod+"\n"+pod, "", "-o", "json"); strings.Count(out, image) != 4 {
		t.Error("of two JSON values:", out)
	}
	if out, errs, code := run(t, oauthPod+"---\na: [\n", ""); code != 1 || out != "" || !strings.Contains(errs, "document 2") {
		t.Errorf("bad YAML gave %d: %s%s", code, out, errs)
	}
}

func TestASidecarIsKnownByItsCommand(t *testing.T) {
	const operator = "/usr/bin/control-plane-operator"
	for container, want := range map[string]string{
		"command: [" + operator + ", konnectivity-socks5-proxy, --disable-resolver], args: [run]":      injected,
		"command: [" + operator + "], args: [konnectivity-https-proxy, run]":                           injected,
		"command: [/usr/bin/konnectivity-socks5-proxy], args: [run]":                                   injected,
		"command: [" + operator + ", konnectivity-https-proxy], args: [--https-proxy, 'socks5://p/x']": injected,
		"command: [" + operator + ", token-minter, konnectivity-socks5-proxy]":                         unchanged,
		"command: [" + operator + "]":                                                                   unchanged,
		"command: [/bin/sh, -c, " + operator + " konnectivity-socks5-proxy]":                            unchanged,
		"args: [" + operator + ", konnectivity-socks5-proxy]":                                           unchanged,
		"command: [" + operator + ", konnectivity-https-proxy], args: [--new=http://bob:secret@p]":      puzzled,
		"command: [" + operator + ", konnectivity-https-proxy], args: [--konnectivity-port=secret]":     puzzled,
		"command: [" + operator + ", konnectivity-https-proxy], args: [run, 'http://bob:secret@proxy']": puzzled,
		"command: [" + operator + ", konnectivity-https-proxy], args: [--config=/etc/passwd]":           puzzled,
		"command: 7": puzzled,
	} {
		for _, list := range []string{"containers", "initContainers"} {
			out, errs, code := run(t, "apiVersion: v1\nkind: Pod\nspec: {"+list+": [{name: konnectivity-proxy, image: old, "+container+"}]}", "")
			if code != 0 || strings.Contains(out, image) != (want == injected) || (errs != "") != (want == puzzled) || strings.Contains(errs, "secret") {
				t.Errorf("%s should be %s: %s%s", container, want, errs, out)
			}
		}
	}
}

func TestFeaturesForAllNamespacesOrOne(t *testing.T) {
	const settings = `metrics: true
gateway: tls://gateway.test:8097
namespaces:
  one: {monitor: [https://idp.test, ldaps://dc.test], gateway-name: agent}
  two: {metrics: false, gateway: "", image: canary}
`
	const gateway = "{KEGRESS_GATEWAY tls://gateway.test:8097}"
	for namespace, want := range map[string]string{
		"one": "sidecar" +
			" " + image + " [{KEGRESS_MONITOR https://idp.test} " + gateway + " {KEGRESS_GATEWAY_NAME agent} {KEGRESS_METRICS_ADDRESS :18092}] [{kegress-metrics 18092}]" +
			" " + image + " [{KUBECONFIG /k} {POD } {KEGRESS_MONITOR ldaps://dc.test} " + gateway + " {KEGRESS_GATEWAY_NAME agent} {KEGRESS_METRICS_ADDRESS :18093}] [{kegress-second 18093}]",
		"two": " canary [] [] canary [{KUBECONFIG /k} {POD }] []",
		"other": "sidecar" +
			" " + image + " [" + gateway + " {KEGRESS_METRICS_ADDRESS :18092}] [{kegress-metrics 18092}]" +
			" " + image + " [{KUBECONFIG /k} {POD } " + gateway + " {KEGRESS_METRICS_ADDRESS :18093}] [{kegress-second 18093}]",
	} {
		out, errs, _ := run(t, strings.Replace(oauthPod, "namespace: one", "namespace: "+namespace, 1), settings, "-o", "json")
		var p Pod
		if err := json.Unmarshal([]byte(out), &p); err != nil {
			t.Fatal(err, errs)
		}
		got := p.Metadata.Labels["kegress"]
		for _, s := range p.sidecars() {
			got += strings.ReplaceAll(fmt.Sprint(" ", s.Image, " ", namesAndValues(s.Env), " ", s.Ports), `"`, "")
		}
		if got != want {
			t.Errorf("%s:\n got %s\nwant %s", namespace, got, want)
		}
		if again, _, _ := run(t, out, settings, "-o", "json"); again != out {
			t.Errorf("%s: a second pass gave %s", namespace, again)
		}
	}
}

func TestSettingsThatWouldStopASidecarAreRefused(t *testing.T) {
	for settings, want := range map[string]string{
		"metric: true": "line 1: field metric is not one of image, metrics",
		"namespaces: {a: {monitor: ['ht tp:/']}}":                  "namespace a: --monitor, item 1",
		"direct-allow: [10.*]":                                     "write a CIDR",
		"gateway: nowhere":                                         "gateway",
		"namespaces:\n\ta: {}":                                     "not tabs",
		"image: registry.test/kegress:v2:v1":                       "must name kegress's image",
		"namespaces: {a: {image: 'registry.test/kegress:${TAG}'}}": "namespace a: --image",
		"monitor-ca: text":                                         "monitor-ca",
		"memory-limit: 64m":                                        "30Mi or more",
		"cloud-controllers: [AWS]":                                 "not one of aws",
		"flags: {dial-timeot: 5s}":                                 "no flag",
		"flags: {dial-timeout: 5}":                                 "cannot read its arguments",
		"flags: {admin-address: ':1'}":                             "share a pod",
		"rollout: true":                                            "line 1: rollout must have keys",
		"rollout: {pause: true}":                                   "pause: it is not one of windows, paused",
		"rollout: {paused: }":                                      "write true or false",
		"rollout: {paused: true, paused: false}":                   "given twice",
		"rollout: {soak: 10}":                                      "write a time with its unit",
		"rollout: {max-wave: 0}":                                   "1 or more",
		"rollout: {max-failures: 10%}":                             "whole number",
		"rollout: {windows: }":                                     "not days, times and a zone",
		"rollout: {windows: [Sat,Sun 02:00-06:00]}":                "with the quotes",
		"rollout: {windows: 'Sa 02:00-06:00'}":                     "is no day",
		"rollout: {windows: '02:00-25:00'}":                        "two different times",
		"rollout: {windows: '02:00-06:00 Berlin'}":                 "is no time zone",
		"rollout: {windows: '02:00-06:00 Local'}":                  "is no time zone",
		"namespaces: {a: {rollout: {max-wave: 2}}}":                "for the whole fleet",
		"image: a b":                                               "must name kegress's image",
	} {
		if _, errs, code := run(t, "", settings); code != 1 || !strings.Contains(errs, want) {
			t.Errorf("%s: %s", settings, errs)
		}
	}
}

func TestTheWebhookAllowsEveryPod(t *testing.T) {
	registry := prometheus.NewRegistry()
	w := webhookFor(t, "", annotated(nil), registry)
	pod := asJSON(t, oauthPod)
	review := func(operation, kind, object string) string {
		return fmt.Sprintf(`{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"7","namespace":"one","operation":%q,"kind":{"version":"v1","kind":%q},"object":%s}}`, operation, kind, object)
	}
	counts := map[string]float64{}
	for _, c := range []struct{ body, want string }{
		{review("CREATE", "Pod", pod), injected},
		{review("CREATE", "Pod", `{"spec": {"containers": [{"name": "app"}]}}`), unchanged},
		{review("UPDATE", "Pod", pod), unchanged},
		{review("CREATE", "Secret", pod), unchanged},
		{review("CREATE", "Pod", strings.Replace(pod, "--serving-port", "--new", 1)), puzzled},
		{review("CREATE", "Pod", "null"), puzzled},
		{review("CREATE", "Pod", pod+strings.Repeat(" ", maxReview)), unreadable},
		{"{}", unreadable},
	} {
		counts[c.want]++
		answer, got := httptest.NewRecorder(), admission.AdmissionReview{}
		w.ServeHTTP(answer, httptest.NewRequest(http.MethodPost, "/inject", strings.NewReader(c.body)))
		if c.want == unreadable && answer.Code == http.StatusBadRequest {
			continue
		}
		err := json.Unmarshal(answer.Body.Bytes(), &got)
		if r := got.Response; err != nil || got.Kind != "AdmissionReview" || !r.Allowed || r.UID != "7" || (r.Patch != nil) != (c.want == injected) || (r.Warnings != nil) != (c.want == puzzled) {
			t.Errorf("%.200s should be %s: %s", c.body, c.want, answer.Body)
		}
	}
	families, _ := registry.Gather()
	for _, m := range families[0].GetMetric() {
		if result := m.GetLabel()[0].GetValue(); m.GetCounter().GetValue() != counts[result] {
			t.Errorf("%s: %v", result, m.GetCounter())
		}
	}
}

func TestEachNamespaceHasItsOwnPrivateNetworks(t *testing.T) {
	for namespace, want := range map[string]string{"one": "10.1.0.0/16,fd00::/8", "two": "", "three": "10.9.0.0/24"} {
		out, errs, _ := run(t, strings.Replace(oauthPod, "namespace: one", "namespace: "+namespace, 1),
			"direct-allow: [10.9.0.0/24]\nnamespaces: {one: {direct-allow: [10.1.0.0/16, 'fd00::/8']}, two: {direct-allow: []}}")
		if got := strings.Count(asJSON(t, out), `"KEGRESS_DIRECT_ALLOW","value":"`+want); got != min(2, len(want)) {
			t.Errorf("%s: %d sidecars have %q in\n%s%s", namespace, got, want, out, errs)
		}
	}
}

func namesAndValues(env []variable) (pairs []struct{ name, value string }) {
	for _, v := range env {
		pairs = append(pairs, struct{ name, value string }{v.Name, v.Value})
	}
	return pairs
}

func TestEveryKindWithAPodIsChanged(t *testing.T) {
	template := asJSON(t, oauthPod)
	for _, object := range []string{
		`"batch/v1","kind":"CronJob","spec":{"jobTemplate":{"spec":{"template":POD}}}`, `"batch/v1","kind":"Job","spec":{"template":POD}`,
		`"apps/v1","kind":"StatefulSet","spec":{"template":POD}`, `"v1","kind":"PodTemplate","template":POD`,
		`"apps/v1","kind":"DaemonSetList","items":[{"spec":{"template":POD}}]`,
	} {
		if out, errs, _ := run(t, `{"apiVersion":`+strings.Replace(object, "POD", template, 1)+"}", ""); strings.Count(out, image) != 2 {
			t.Errorf("%s: %s%s", object, errs, out)
		}
	}
}

func TestAKeyMayReplaceAMergedOneButNotItsOwn(t *testing.T) {
	const pod = `apiVersion: v1
kind: Pod
spec:
  containers:
  - &proxy {name: first, image: old, command: [/usr/bin/konnectivity-https-proxy]}
  - <<: *proxy
    name: second
`
	if out, errs, _ := run(t, pod, ""); strings.Count(out, image) != 2 || !strings.Contains(out, "name: second") {
		t.Error(errs, out)
	}
	if _, errs, code := run(t, pod+"    name: third\n", ""); code != 1 {
		t.Error("a key was given twice:", errs)
	}
}

func TestAnEmptyFileIsWarnedOf(t *testing.T) {
	for settings, want := range map[string]bool{"\n": true, "\ufeff": true, "{}": false} {
		if _, errs, code := run(t, "", settings); code != 0 || strings.Contains(errs, "is empty") != want {
			t.Errorf("%q: %s", settings, errs)
		}
	}
}
