//go:build e2e

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/pki"
	"github.com/kegress/kegress/bench/internal/process"
)

// oauthPod has the command lines that HyperShift gives the OAuth server's sidecars, but for a port that the lab's server has.
const oauthPod = `apiVersion: v1
kind: Pod
metadata: {generateName: oauth-, labels: {app: oauth-openshift}}
spec:
  automountServiceAccountToken: false
  containers:
  - {name: prober, image: operator, command: [/usr/bin/control-plane-operator, availability-prober]}
  - name: https
    image: operator
    command: [/usr/bin/control-plane-operator, konnectivity-https-proxy]
    args: [run, --serving-port=8102, --connect-directly-to-cloud-apis=true, --https-proxy, "http://%s@proxy.corp.test:3128"]
  - name: socks5
    image: operator
    command: [/usr/bin/control-plane-operator, konnectivity-socks5-proxy]
    args: [run, --resolve-from-guest-cluster-dns=true, --resolve-from-management-cluster-dns=true]
`

type storedContainer struct {
	Name, Image   string
	Command, Args []string
	Env           []struct{ Name, Value string }
	Ports         []struct{ ContainerPort int }
}

func (c storedContainer) environ() (env []string) {
	for _, v := range c.Env {
		env = append(env, v.Name+"="+v.Value)
	}
	return env
}

func (w *world) containersOf(t *testing.T, args ...string) (containers []storedContainer) {
	labtest.Check(t, json.Unmarshal([]byte(w.kubectl(append(args, "--output=jsonpath={..containers}")...)), &containers))
	return containers
}

// checkInject installs deploy/inject as a user would, and runs its command line. There is no kubelet,
// and no controller for the certificate, so the webhook is given an address and a CA by hand.
func (w *world) checkInject(t *testing.T) {
	const ours = "registry.test/kegress:v9"
	if rendered := w.kubectl("kustomize", "../../deploy/inject/cert-manager"); !strings.Contains(rendered, "inject-ca-from: kegress/kegress-inject") {
		t.Errorf("for cert-manager:\n%s", rendered)
	}
	w.write("overlay/kustomization.yaml", "resources: [inject/openshift]\nimages: [{name: registry.example/kegress, newName: registry.test/kegress, newTag: v9}]\n")
	sh(t, "cp", "-r", "../../deploy/inject", w.path("overlay"))
	w.kubectl("apply", "--validate=strict", "--kustomize", w.path("overlay"))
	defer w.kubectl("delete", "mutatingwebhookconfiguration", "kegress-inject")
	c := w.containersOf(t, "get", "deployment", "--namespace=kegress", "kegress-inject")[0]
	trust := func(ca *pki.CA) {
		labtest.Check(t, ca.Issue("127.0.0.1").Write(w.path("inject")))
		w.kubectl("patch", "mutatingwebhookconfiguration", "kegress-inject", "--type=json", "--patch", fmt.Sprintf(
			`[{"op":"replace","path":"/webhooks/0/clientConfig","value":{"url":"https://127.0.0.1:9443/inject","caBundle":%q}}]`, base64.StdEncoding.EncodeToString(ca.PEM)))
	}
	trust(pki.New("first", false))
	settings := w.write("inject.yaml", "namespaces: {opted-in: {metrics: true, monitor: [https://login.public.test, ldap://dc.other.test]}}")
	args := strings.NewReplacer("$(IMAGE)", c.Env[0].Value, "/etc/kegress/config/config.yaml", settings).Replace(strings.Join(c.Args, " "))
	webhook := w.start(t, "inject", nil, w.kegress+"-inject "+args+" --listen=127.0.0.1:9443 --metrics-address=127.0.0.1:9444 --listen-cert-path=DIR/inject.crt --listen-key-path=DIR/inject.key",
		"KUBECONFIG="+w.path("kubeconfig"))
	// The API server's egress is deploy/kube-apiserver's.
	egress := w.start(t, "egress", nil, w.kegress+" serve --konnectivity-mode=none --direct-deny= --listen=unix://DIR/egress.sock")
	labtest.Check(t, egress.Await(logged(egress, `"serving"`)))
	labtest.Check(t, webhook.Await(process.Listening("tcp", "127.0.0.1:9444")))

	for _, namespace := range []string{"opted-in", "left-out"} {
		w.kubectl("create", "namespace", namespace)
		w.kubectl("create", "serviceaccount", "default", "--namespace", namespace)
	}
	pod := w.write("oauth-pod.yaml", fmt.Sprintf(oauthPod, url.UserPassword("alice", proxyPassword)))
	var created []storedContainer
	creates := func(when, namespace, image string) {
		t.Helper()
		labtest.Eventually(t, 15*time.Second, func() error {
			created = w.containersOf(t, "create", "--namespace", namespace, "--filename", pod)
			if got := []string{created[0].Image, created[1].Image, created[2].Image}; !slices.Equal(got, []string{"operator", image, image}) {
				return fmt.Errorf("%s, the images are %q", when, got)
			}
			return nil
		})
	}
	w.kubectl("label", "namespace", "opted-in", "kegress-inject=enabled")
	creates("with the label", "opted-in", ours)
	w.checkInjected(t, created[1:])
	// "make cluster" has the rest of the operator's commands, which need a kubelet.
	if got := sh(t, w.kegress+"-inject", "status", "opted-in", "left-out", "--kubeconfig", w.path("kubeconfig")); !regexp.MustCompile(`left-out +no +0 +0 +0 (?s:.*)opted-in +yes +0 +[1-9].*its settings have changed`).MatchString(got) {
		t.Errorf("the webhook has other settings than its Deployment, but the status is:\n%s", got)
	}
	creates("without the label", "left-out", "operator")
	trust(pki.New("second", false))
	creates("with a new certificate", "opted-in", ours)
	w.kubectl("label", "namespace", "opted-in", "kegress-inject-")
	creates("once the label is removed", "opted-in", "operator")
	w.kubectl("label", "namespace", "opted-in", "kegress-inject=enabled")
	creates("with the label again", "opted-in", ours)
	webhook.Signal(syscall.SIGSTOP)
	creates("while it hangs", "opted-in", "operator")
	webhook.Kill()
	creates("while it is down", "opted-in", "operator")
	if metrics, _ := w.askAPI(http.MethodGet, "/metrics", "", ""); !strings.Contains(metrics, `apiserver_admission_webhook_fail_open_count{name="kegress-inject.kegress.svc"`) {
		t.Error("the API server did not count the pods that went without")
	}
}

// checkInjected runs the sidecars side by side, with nothing added but where the lab is.
func (w *world) checkInjected(t *testing.T, sidecars []storedContainer) {
	w.startAgent(t, w.startKonnectivity(t, lab.HTTPConnect, onMutualTLS))
	for i, c := range sidecars {
		lab := " --konnectivity-port=8190 --ca-cert-path=DIR/ca.crt --tls-cert-path=DIR/client.crt --tls-key-path=DIR/client.key --monitor-ca-path=DIR/ca.crt --monitor-interval=1s"
		w.start(t, "injected-"+c.Name, nil, w.kegress+" "+strings.Join(slices.Concat(c.Command[1:], c.Args), " ")+lab, append(c.environ(), "KUBECONFIG="+w.path("kubeconfig"))...)
		want := []string{`kegress_monitor_up{target="https://login.public.test"} 1`, `kegress_monitor_up{target="ldap://dc.other.test"} 1`}[i]
		labtest.Eventually(t, 20*time.Second, func() error {
			got, _ := exec.Command("curl", "-fsS", "--max-time", "5", "--noproxy", "*", fmt.Sprint(serverIP, ":", c.Ports[0].ContainerPort, "/metrics")).Output()
			if !strings.Contains(string(got), want) || strings.Count(string(got), "\nkegress_monitor_up") != 1 {
				return fmt.Errorf("%s lacks %s", c.Name, want)
			}
			return nil
		})
	}
	if way, err := w.get("http://127.0.0.1:8102", "https://login.public.test"); way != byProxy {
		t.Errorf("a login came by %q: %v", way, err)
	}
	w.checkLDAP(t)
}
