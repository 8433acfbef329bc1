//go:build cluster

package cluster

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/labtest"
)

// page is the commands of docs/adopting.md that have yet to be run.
type page struct {
	*node
	blocks []string
}

// next runs the next block as it is written.
func (p *page) next(wants ...string) {
	p.Helper()
	p.Logf("%s\n%s\n%s", time.Now().Format(time.TimeOnly), p.blocks[0], p.sh(p.blocks[0], wants...))
	p.blocks = p.blocks[1:]
}

const (
	monitored = "monitor: [https://login.acme.example/.well-known/openid-configuration]"
	status    = "kegress-inject status clusters-acme"
	rollOut   = "kegress-inject rollout clusters-acme"
)

func (n *node) set(settings string) {
	n.sh("kubectl annotate namespace clusters-acme --overwrite kegress-settings='" + settings + "'")
}

func TestAdopting(t *testing.T) {
	n := startAPI(t)
	registry := n.startRegistry()
	n.startOutside()
	n.startKubelet()
	n.startControlPlane()
	defer n.keepLoggingIn()()
	p := &page{n, labtest.Blocks(t, repo+"/docs/adopting.md", "sh")[1:]} // the first builds

	n.fails(status, "is not installed here")
	n.secret("kegress", "kegress-inject-tls", n.ca.Issue(webhookHost))
	p.next("clusters-acme no 0 0 2", "its namespace is not enrolled")
	n.fails(rollOut, "the webhook does not change", "it was put back") // nothing has given the API server the webhook's CA yet
	n.playServiceCA()
	n.refusesToBegin()
	p.next("would get registry.test/kegress:v0.1.0, and have 2 pods renewed", "clusters-acme yes 2 0 0")
	p.next("successfully rolled out")
	p.next("attached (in use)")
	p.next("addontemplate.addon.open-cluster-management.io/kegress-gateway created")
	p.next("done: 1 of 1")
	n.enrolsANewCluster()
	p.next("done: 2 of 2")
	n.sh(status, "clusters-acme yes 2 0 0 registry.test/kegress:v0.2.0")
	n.withstandsBadReleases()
	n.leavesASingleReplica()
	n.goesOnAfterAnInterruption()
	n.expireTheCertificate()

	// The image is withdrawn after its rollout, and a pod meets that.
	registry.content.Delete("kegress:withdrawn")
	n.sh("ctr -n k8s.io images remove registry.test/kegress:withdrawn; kubectl -n clusters-acme scale deployment oauth-openshift --replicas 3")
	n.eventually(status, "is in ImagePullBackOff")
	p.next("done: 2 of 2", "clusters-acme no 0 0 3")
	n.sh(`kubectl -n clusters-acme rollout status deployment oauth-openshift
		kubectl label namespace clusters-new --overwrite kegress-inject=disabled
		kegress-inject rollout --all --dry-run`, "clusters-new: skipped", "clusters-acme: would get")
	if p.next(); len(p.blocks) > 0 {
		t.Errorf("these were not run: %q", p.blocks)
	}
}

func (n *node) refusesToBegin() {
	before := n.sh("kubectl get namespace clusters-acme -o yaml")
	n.fails(rollOut+" --context guest", "nothing was changed", "patch namespaces")
	n.fails(rollOut+" --context gone", "the API server at https://"+nodeIP+":1", "connection refused")
	n.fails(rollOut+" --kubeconfig ca.crt", "the kubeconfig")
	n.fails(rollOut+" --kubeconfig missing", "no such file")
	n.fails(rollOut+" clusters-nobody", "not found")
	n.fails("kegress-inject rollout", "--all")
	if n.sh("kubectl get namespace clusters-acme -o yaml") != before {
		n.Error("the namespace was changed")
	}
}

func (n *node) enrolsANewCluster() {
	n.sh("kubectl apply -f $REPO/bench/cluster/testdata/new.yaml")
	const logs = "kubectl -n clusters-new logs deployment/aws-cloud-controller-manager -c "
	n.eventually(logs+"cloud-controller-manager", "account 000000000000")
	n.sh("kegress-inject status", "clusters-new yes 1 0 0")
	n.eventually("kubectl -n clusters-new exec deployment/aws-cloud-controller-manager -c kegress -- kegress explain --running https://sts.eu-west-1.amazonaws.com", "route mgmt-proxy")
	n.sh(`curl -fsS $(kubectl -n clusters-new get pods -o jsonpath='{.items[0].status.podIP}'):18091/metrics`, `kegress_bytes_total{direction="received",route="mgmt-proxy"}`)
}

func (n *node) withstandsBadReleases() {
	for settings, want := range map[string][]string{
		"image: registry.test/kegress:v2:v1":   {"nothing was changed", "must name kegress's image"},
		"image: registry.test/kegress:missing": {"it cannot run registry.test/kegress:missing", "it was not changed"},
		"image: registry.test/kegress:broken":  {"does not start", "it was put back"},
		"monitor: [ldaps://dc1.acme.example]":  {"a monitored login fails", "target: refused", "it was put back"},
	} {
		n.set(settings)
		n.fails("kegress-inject rollout --all", want...)
		n.set(monitored)
		n.sh(status, "clusters-acme yes 2 0 0")
	}
}

// It also gives the monitors a CA, and the sidecars a memory limit.
func (n *node) goesOnAfterAnInterruption() {
	n.set(monitored + "\nimage: registry.test/kegress:withdrawn\nmemory-limit: 64Mi\nmonitor-ca: " + string(labtest.Must(json.Marshal(string(n.ca.PEM)))(n)))
	n.fails(rollOut+` >log 2>&1 & until grep -q renewing log; do sleep .2; done; kill $!; trap 'cat log' EXIT; wait $!`, "interrupted")
	n.sh(status, "or was interrupted")
	n.sh(rollOut, "done: 1 of 1")
	if out := n.sh(status, "clusters-acme yes 2 0 0"); strings.Contains(out, "interrupted") {
		n.Error(out)
	}
}

func (n *node) expireTheCertificate() {
	const restart = "kubectl -n kegress delete pods -l app=kegress-inject --wait=false" // the kubelet would take a minute over a Secret
	n.secret("kegress", "kegress-inject-tls", n.ca.IssueUntil(time.Now().Add(-time.Hour), webhookHost))
	n.sh(restart)
	n.eventually("kubectl -n kegress logs -l app=kegress-inject", "the certificate has expired")
	n.eventually(`for ip in $(kubectl -n kegress get pods -o jsonpath='{..podIP}'); do curl -sS $ip:8091/readyz $ip:8091/metrics; done`, "not ready", "kegress_inject_certificate_valid 0")
	n.secret("kegress", "kegress-inject-tls", n.ca.Issue(webhookHost))
	n.sh(restart)
	n.eventually(`kubectl -n clusters-acme run trial --dry-run=server --image=old -o yaml --command -- /usr/bin/konnectivity-https-proxy`, "kegress:withdrawn")
}

// HyperShift gives such a pod a budget that is never met.
func (n *node) leavesASingleReplica() {
	n.sh(`kubectl -n clusters-new create poddisruptionbudget single --selector app=cloud-controller-manager --min-available 1
		kubectl -n clusters-new wait poddisruptionbudget single --for=jsonpath='{.status.expectedPods}=1'
		kubectl annotate namespace clusters-new --overwrite kegress-settings='{cloud-controllers: [aws], memory-limit: 64Mi}'`)
	n.fails("kegress-inject rollout clusters-new", "never allows an eviction", "1 pods were left")
	n.sh("kubectl -n clusters-new delete poddisruptionbudget single; kegress-inject status clusters-new", "clusters-new yes 0 1 0")
}
