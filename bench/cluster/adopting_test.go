//go:build cluster

package cluster

import (
	"slices"
	"strings"
	"sync"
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
	status  = "kegress-inject status clusters-acme"
	rollOut = "kegress-inject rollout clusters-acme"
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
	stopLoggingIn := sync.OnceFunc(n.keepLoggingIn())
	defer stopLoggingIn()
	p := &page{n, labtest.Blocks(t, repo+"/docs/adopting.md", "sh")[1:]}                                                 // the first builds
	p.blocks = slices.DeleteFunc(p.blocks, func(block string) bool { return strings.Contains(block, "kube-apiserver") }) // TestProxyRollout has them

	n.fails(status, "is not installed here")
	n.secret("kegress", "kegress-inject-tls", n.ca.Issue(webhookHost))
	p.next("clusters-acme no 0 0 2", "its namespace is not enrolled")
	n.fails(rollOut, "the webhook does not change", "it was not changed") // nothing has given the API server the webhook's CA yet
	n.playServiceCA()
	n.refusesToBegin()
	p.next("would get registry.test/kegress:v0.1.0, and have 2 pods renewed", "to dc1.acme.example:636", "clusters-acme yes 2 0 0")
	p.next("successfully rolled out")
	n.eventually(status, "attached (in use)")
	p.next("addontemplate.addon.open-cluster-management.io/kegress-gateway created")
	n.withstandsBadReleases()
	n.goesOnAfterAnInterruption()

	n.sh("echo 'rollout: {soak: 5s}' >>my-kegress/config.yaml")
	p.next("done: 1 of 1")
	n.enrolsANewCluster()
	p.next()
	n.reaches("v0.2.0")
	n.upgradesTheCanariesFirst(p)
	n.survivesACrashingImage()
	n.name("v0.1.0")
	n.reaches("v0.1.0")
	n.expireTheCertificate()

	// The image is withdrawn after its rollout, and a pod meets that.
	n.set("image: registry.test/kegress:withdrawn")
	n.within(fleetPatience, status+" --problems")
	registry.content.Delete("kegress:withdrawn")
	n.sh("ctr -n k8s.io images remove registry.test/kegress:withdrawn; kubectl -n clusters-acme scale deployment oauth-openshift --replicas 3")
	n.eventually(status, "is in ImagePullBackOff")
	p.next("done: 2 of 2", "clusters-acme no 0 0 3")
	n.sh(`kubectl -n clusters-acme rollout status deployment oauth-openshift
		kubectl label namespace clusters-new --overwrite kegress-inject=disabled
		kegress-inject rollout --all --dry-run`, "clusters-new: skipped", "clusters-acme: would get")
	stopLoggingIn()
	n.freesPodsThatAllCrash()
	p.next()
	if len(p.blocks) > 0 {
		t.Errorf("these were not run: %q", p.blocks)
	}
	if left := n.sh("kubectl get namespaces -o yaml"); strings.Contains(left, " kegress-") {
		t.Error("something is left on a namespace:", left)
	}
}

// fleetPatience is for the controller to renew every pod.
const fleetPatience = 4 * time.Minute

// name declares an image, by a file alone.
func (n *node) name(tag string) {
	n.sh(`sed -i "s/newTag: [^}]*/newTag: ` + tag + `/" my-kegress/kustomization.yaml; kubectl apply -k my-kegress`)
}

func (n *node) reaches(tag string) {
	n.Helper()
	image := "registry.test/kegress:" + tag
	n.within(fleetPatience, "kegress-inject status --problems; kegress-inject status | grep -v soaks",
		"clusters-acme yes 2 0 0 "+image, "clusters-new yes 5 0 0 "+image)
	n.Logf("%s the fleet has %s", time.Now().Format(time.TimeOnly), tag)
}

// The webhook's own new pods crash too, so it is the old leader that tries the image, and puts the first control plane back.
func (n *node) survivesACrashingImage() {
	n.name("broken")
	n.within(fleetPatience, "kubectl -n clusters-acme get events --field-selector involvedObject.kind=Namespace", "does not start", "it was put back")
	n.fails("kegress-inject status --problems", "clusters-acme yes 0 2 0 registry.test/kegress:v0.2.0", "clusters-new yes 0 5 0 registry.test/kegress:v0.2.0")
	n.sh(`for ip in $(kubectl -n kegress get pods -o jsonpath='{..podIP}'); do curl -s $ip:8091/metrics || true; done`,
		"kegress_rollout_halted 1", `kegress_control_planes{state="failed"} 1`, `kegress_control_planes{state="waiting"} 1`)
}

func (n *node) upgradesTheCanariesFirst(p *page) {
	const images = `kubectl get addontemplates -o jsonpath='{range .items[*]}{.metadata.name} {..image} {end}'`
	canaries, others, _ := strings.Cut(p.blocks[0], "\n")
	p.blocks[0] = "VERSION=v0.2.0; " + others
	both := func(tag string) string { return strings.Repeat(" registry.test/kegress:"+tag, 2) } // the gateway's, and its standby's
	n.sh("VERSION=v0.2.0; "+canaries+"; "+images, "kegress-gateway"+both("v0.1.0")+" kegress-gateway-canary"+both("v0.2.0"))
	p.next()
	n.sh(images, "kegress-gateway"+both("v0.2.0"))
}

// Logins are down by the test's own doing: it pins an image that no rollout would have let through. The controller is down too.
func (n *node) freesPodsThatAllCrash() {
	n.sh(`kubectl annotate namespace clusters-acme kegress-rolled-out='{"image": "registry.test/kegress:broken"}'
		kubectl label namespace clusters-acme --overwrite kegress-inject=enabled`)
	n.eventually(samplePod, "kegress:broken")
	n.sh("kubectl -n clusters-acme delete pods -l app=oauth-openshift --wait=false")
	n.eventually(status+" | grep -c 'stale.*CrashLoopBackOff'", "3")
	n.sh("kubectl -n kegress scale deployment kegress-inject --replicas=0; kubectl -n kegress wait --for=delete pods --all --timeout=60s")
	n.sh("kegress-inject rollback clusters-acme; "+status, "deleting oauth-openshift-", "clusters-acme no 0 0 3")
	labtest.Eventually(n, patience, logIn)
}

const samplePod = "kubectl -n clusters-acme run trial --dry-run=server --image=old -o yaml --command -- /usr/bin/konnectivity-https-proxy"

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

func (n *node) withstandsBadReleases() {
	for settings, want := range map[string][]string{
		"image: registry.test/kegress:v2:v1":   {"must name kegress's image"},
		"image: registry.test/kegress:missing": {"it cannot run registry.test/kegress:missing", "it was not changed"},
		// Of the two web providers, users log in with the other.
		"flags: {rule: gitlab.acme.example=deny}": {"a monitored login fails", "to gitlab.acme.example:443", "it was put back"},
		// Only the fallback gets logins through.
		"{flags: {konnectivity-port: 1, fallback-direct: true}, direct-allow: [" + nodeIP + "]}": {"konnectivity: unreachable", "it was put back"},
	} {
		n.set(settings)
		n.fails("kegress-inject rollout --all --timeout=30s", want...)
		n.set("")
		n.sh(status, "clusters-acme yes 2 0 0")
	}
}

// It also gives the sidecars a memory limit.
func (n *node) goesOnAfterAnInterruption() {
	n.set("memory-limit: 64Mi")
	n.fails(rollOut+` >log 2>&1 & until grep -q renewing log; do sleep .2; done; kill $!; trap 'cat log' EXIT; wait $!`, "interrupted")
	n.sh(status, "or was interrupted")
	n.sh(rollOut, "done: 1 of 1")
	n.sh(status + " --problems")
}

func (n *node) expireTheCertificate() {
	const restart = "kubectl -n kegress delete pods -l app=kegress-inject --wait=false" // the kubelet would take a minute over a Secret
	n.secret("kegress", "kegress-inject-tls", n.ca.IssueUntil(time.Now().Add(-time.Hour), webhookHost))
	n.sh(restart)
	n.eventually("kubectl -n kegress logs -l app=kegress-inject", "the certificate has expired")
	n.eventually(`for ip in $(kubectl -n kegress get pods -o jsonpath='{..podIP}'); do curl -sS $ip:8091/readyz $ip:8091/metrics; done`, "not ready", "kegress_inject_certificate_valid 0")
	n.secret("kegress", "kegress-inject-tls", n.ca.Issue(webhookHost))
	n.sh(restart)
	n.eventually(samplePod, "kegress:v0.1.0")
}
