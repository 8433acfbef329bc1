//go:build e2e

package e2e

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/internal/app/inject"
)

const (
	enrolled = "kegress-inject: enabled"
	first    = "kegress:v1"
	second   = "kegress:v2"
)

// The step's decisions, by the commands and by the controller. Each has a cluster of its own.
func TestRollouts(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	together(t, map[string]func(*testing.T){"commands": testCommands, "controller": testController})
}

func testCommands(t *testing.T) {
	m := startManagement(t)
	m.declare("namespaces: {password: {flags: {https-proxy: 'http://alice:hunter2@proxy.acme.test:3128'}}}")
	m.startWebhook("webhook", "https://"+m.address, "")
	cases := map[string]func(*testing.T){}
	for name, test := range map[string]func(*management, *testing.T){
		"only what would change":     (*management).renewsOnlyWhatWouldChange,
		"sidecars that crash":        (*management).putsBackWhatCrashes,
		"all sidecars crash":         (*management).freesStuckPods,
		"a provider that was down":   (*management).goesOnPastAProviderThatIsDown,
		"a provider that goes down":  (*management).goesOnWhenAProviderGoesDown,
		"a login that fails":         (*management).putsBackWhatBreaksLogins,
		"others change the fleet":    (*management).passesOverWhatOthersChange,
		"bad settings and rights":    (*management).refusesWhatItDoesNotUnderstand,
		"an image that is no good":   (*management).triesTheImageFirst,
		"one replica":                (*management).leavesASingleReplica,
		"a password":                 (*management).keepsAPasswordOffTheNamespace,
		"what a release left":        (*management).readsWhatAReleaseLeft,
		"the tenant's providers":     (*management).findsTheProviders,
		"trouble that may be ours":   (*management).stopsInDoubt,
		"a front that fails":         (*management).outlastsAFaultyFront,
		"another webhook":            (*management).livesWithAnotherWebhook,
		"a new cluster that crashes": (*management).rescuesANewCluster,
		"kube-apiserver, and back":   (*management).givesKubeAPIServerAProxy,
		"a proxy that is no good":    (*management).putsBackABadProxy,
		"a cluster without nodes":    (*management).waitsForANode,
		"a proxy that is passed by":  (*management).mustSeeTheProxyCarry,
	} {
		cases[name] = func(t *testing.T) { test(m, t) }
	}
	together(t, cases)
}

// monitored returns settings with an image and one provider.
func (m *management) monitored(image string, more ...string) string {
	urls := strings.Join(append(more, "https://login.acme.test"), ", ")
	return fmt.Sprintf("{image: %q, monitor: [%s], monitor-ca: %s}", image, urls, strconv.Quote(string(m.ca.PEM)))
}

// running returns a control plane that has had a rollout.
func (m *management) running(t *testing.T, name, settings string) hosted {
	t.Helper()
	h := m.host(t, name, enrolled, settings, 2)
	h.rollsOut(0)
	h.has(first, 0)
	return h
}

func (m *management) renewsOnlyWhatWouldChange(t *testing.T) {
	h := m.host(t, "plain", "", m.monitored(first), 2)
	before := h.namespace().ResourceVersion
	m.exits(t, 0, "rollout plain --dry-run", "would get kegress:v1, and have 3 pods renewed")
	m.exits(t, 0, "status plain --problems")
	if h.namespace().ResourceVersion != before {
		t.Error("a dry run changed the namespace")
	}
	h.rollsOut(0, "done: 1 of 1")
	h.has(first, 3)
	m.exits(t, 0, "status plain", "plain yes 3 0 0")

	h.set(m.monitored(first, `"ldap://dc1/OU=Head Office,DC=corp"`))
	m.exits(t, 1, "status plain --problems", "plain yes 1 2 0", "1 of 1 control planes are not as declared")
	h.rollsOut(0, "already, a monitored login fails", "to dc1:389", "done: 1 of 1")
	h.has(first, 2)
	if out := m.exits(t, 0, "status plain --problems -o json"); out != "[]\n" {
		t.Error(out)
	}
}

func (m *management) putsBackWhatCrashes(t *testing.T) {
	h := m.running(t, "crash", "")
	for _, fault := range []string{crashing, flapping} {
		h.set("image: kegress:" + fault)
		h.rollsOut(1, "does not start", "CrashLoopBackOff", "it was put back")
		h.has(first, 2)
		m.exits(t, 1, "status crash --problems", "held:")
	}
	h.set("")
	m.exits(t, 0, "status crash --problems")
}

func (m *management) freesStuckPods(t *testing.T) {
	h := m.running(t, "stuck", "")
	for _, p := range h.pods() {
		m.node.crash(&p)
	}
	h.budgetHas(`"currentHealthy":0`)
	h.annotate("kegress-rollout", "not what a rollout wrote")
	h.set("no-such-key: 1")
	m.exits(t, 0, "rollback stuck --timeout=30s", "deleting oauth-openshift-", "done: 1 of 1")
	h.has("hypershift", 3)
}

func (m *management) goesOnPastAProviderThatIsDown(t *testing.T) {
	current := m.host(t, "down-a", enrolled+", case: down", m.monitored(first), 2)
	untouched := m.host(t, "down-b", "case: down", m.monitored(first), 2)
	m.node.setFault("down-a", noProvider)
	m.node.setFault("down-b", noProvider)
	m.exits(t, 0, "rollout -l case=down", "down-b: already, a monitored login fails", "done: 2 of 2")
	current.has(first, 0)
	untouched.has(first, 3)
}

func (m *management) goesOnWhenAProviderGoesDown(t *testing.T) {
	h := m.running(t, "goes-down", m.monitored(first))
	h.set(m.monitored(second))
	m.node.afterFirstEviction(h.name, func() { m.node.setFault(h.name, noProvider) })
	if out := h.rollsOut(0, "not because of this rollout"); strings.Contains(out, "already") {
		t.Error(out)
	}
	h.has(second, 3)
}

func (m *management) putsBackWhatBreaksLogins(t *testing.T) {
	cases := map[string]func(*testing.T){}
	for fault, want := range map[string]string{mute: "502", noTunnel: "konnectivity: unreachable"} {
		cases[fault+" at first"] = func(t *testing.T) {
			h := m.host(t, fault+"-first", "", m.monitored("kegress:"+fault), 2)
			h.rollsOut(1, "a monitored login fails", want, "it was put back")
			h.has("hypershift", 4) // the ingress operator's, and one OAuth pod, there and back
		}
		cases[fault+" in an upgrade"] = func(t *testing.T) {
			h := m.running(t, fault+"-upgrade", m.monitored(first))
			h.set(m.monitored("kegress:" + fault))
			h.rollsOut(1, "a monitored login fails", want, "it was put back")
			h.has(first, 4)
		}
	}
	together(t, cases)
}

func (m *management) passesOverWhatOthersChange(t *testing.T) {
	planes := map[string]hosted{}
	for _, name := range []string{"a-own-trouble", "b-half-way", "c-deleted", "d-disabled", "e-sound"} {
		planes[name[:1]] = m.host(t, name, "case: others", "", 2)
	}
	m.node.afterFirstEviction("a-own-trouble", func() {
		m.node.setFault("a-own-trouble", appMissing)
		_, _ = m.ask(http.MethodDelete, planes["c"].path(), "")
		_, _ = m.ask(http.MethodPatch, planes["d"].path(), `{"metadata": {"labels": {"kegress-inject": "disabled"}}}`)
	})
	m.node.afterFirstEviction("b-half-way", func() {
		_, _ = m.ask(http.MethodPatch, planes["b"].path(), `{"metadata": {"labels": {"kegress-inject": "disabled"}}}`)
	})
	out := m.exits(t, 1, "rollout -l case=others --timeout=8s", "a-own-trouble: after 8s, ingress-operator-", "b-half-way: skipped",
		"c-deleted: skipped, since it has been deleted", "d-disabled: skipped", "1 of 5 control planes are not done")
	planes["d"].has("hypershift", 0)
	planes["e"].has(first, 3)
	if strings.Contains(out, "put back") || planes["b"].namespace().Labels[inject.Label] != "disabled" || m.node.takeGone("b-half-way") != 1 {
		t.Error(out)
	}
}

func (m *management) refusesWhatItDoesNotUnderstand(t *testing.T) {
	refused := map[string]hosted{
		`"false", which is neither enabled nor disabled`: m.host(t, "bad-label", `case: bad, kegress-inject: "false"`, "", 2),
		"rollout: paused: write true or false":           m.host(t, "bad-setting", "case: bad", "rollout: {paused: }", 2),
		"kegress-rollout-undo is not what a rollout":     m.host(t, "bad-undo", "case: bad", "", 2),
	}
	hosted{t, m, "bad-undo"}.annotate("kegress-rollout-undo", "{")
	sound := m.host(t, "sound", "case: bad", "", 2)
	versions := map[string]string{}
	for want, h := range refused {
		versions[want] = h.namespace().ResourceVersion
	}
	guest := m.kubeconfig("guest", "https://"+m.address, "{token: guest}")
	m.exits(t, 1, "rollout -l case=bad --kubeconfig "+guest, "nothing was changed", "patch namespaces")
	out := m.exits(t, 1, "rollout -l case=bad", "3 of 4 control planes are not done")
	out += m.exits(t, 1, "status -l case=bad --problems", "3 of 4 control planes are not as declared")
	sound.has(first, 3)
	for want, h := range refused {
		h.has("hypershift", 0)
		if strings.Count(out, want) != 2 || h.namespace().ResourceVersion != versions[want] {
			t.Errorf("%s was changed, or %q was not said:\n%s", h.name, want, out)
		}
	}
}

func (m *management) triesTheImageFirst(t *testing.T) {
	h := m.running(t, "trial", "")
	pin := h.namespace().Annotations[inject.RolledOut]
	h.set("{image: 'kegress:older', flags: {sniff: true}}")
	h.rollsOut(1, "it cannot run kegress:older", "sniff", "it was not changed")
	h.set("image: kegress:missing")
	m.exits(t, 1, "rollout trial --timeout=4s", "it cannot run kegress:missing: ErrImagePull", "it was not changed")
	h.has(first, 0)
	pods := string(labtest.Must(m.ask(http.MethodGet, h.path()+"/pods", ""))(t))
	if h.namespace().Annotations[inject.RolledOut] != pin || strings.Contains(pods, "kegress-trial") {
		t.Error("the pin has changed, or a trial pod is left")
	}
}

func (m *management) leavesASingleReplica(t *testing.T) {
	h := m.host(t, "single", enrolled, m.monitored(first), 1)
	h.rollsOut(0)
	h.set(m.monitored(second))
	h.rollsOut(1, "never allows an eviction", "allow-downtime")
	labtest.Must(m.ask(http.MethodDelete, h.path()+"/pods?labelSelector=app=oauth-openshift", ""))(t)
	h.eventually(func() error { return h.hasPods(2) })
	h.has(first, 1)

	m.exits(t, 0, "rollout single --allow-downtime", "deleting oauth-openshift-")
	h.has(second, 2)
	h.set(m.monitored("kegress:" + mute))
	m.exits(t, 1, "rollout single --allow-downtime", "a monitored login fails", "it was put back")
	h.has(second, 4)
	m.exits(t, 1, "rollback single", "never allows an eviction")
	m.exits(t, 0, "rollback single --allow-downtime")
	h.has("hypershift", 2)
}

func (m *management) keepsAPasswordOffTheNamespace(t *testing.T) {
	const secrets = "/api/v1/namespaces/kegress/secrets"
	h := m.host(t, "password", "", "", 2)
	out := h.rollsOut(0)
	h.set("{image: 'kegress:crashing', flags: {https-proxy: ''}}")
	m.node.afterFirstEviction(h.name, func() {
		if body, _ := m.ask(http.MethodGet, h.path(), ""); strings.Contains(string(body), "hunter2") {
			t.Errorf("half way, the namespace is %s", body)
		}
	})
	out += h.rollsOut(1, "it was put back") + m.exits(t, 0, "status password -o json")
	h.has(first, 5)
	if out += fmt.Sprint(h.namespace()); strings.Contains(out, "hunter2") || !strings.Contains(fmt.Sprint(h.pods()[0].Spec), "alice:hunter2") {
		t.Fatalf("the password is not in the pods alone:\n%s", out)
	}

	var pin struct{ Secret string }
	labtest.Check(t, json.Unmarshal([]byte(h.namespace().Annotations[inject.RolledOut]), &pin))
	secret := secrets + strings.TrimPrefix(pin.Secret, "kegress")
	labtest.Must(m.ask(http.MethodPatch, secret, `{"metadata": {"annotations": {"kegress-stored": "2001-01-01T00:00:00Z"}}}`))(t)
	m.exits(t, 0, "release password")
	labtest.Must(m.ask(http.MethodGet, secret, ""))(t) // it is still in use
	m.exits(t, 0, "rollback password")
	if _, err := m.ask(http.MethodGet, secret, ""); err == nil {
		t.Error("the Secret is left")
	}
}

// The annotations are those of an upgrade that was interrupted in 97f89f2, whose stamps were digests of all settings.
func (m *management) readsWhatAReleaseLeft(t *testing.T) {
	const was = `{"image":"kegress:v1","metrics":false,"monitor":["ldap://dc1"],"cloud-controllers":["aws"]}`
	h := m.host(t, "released", enrolled, was, 2)
	for _, p := range h.pods() {
		stamp := fmt.Sprintf(`{"metadata": {"annotations": {"kegress-injected": "%.6x"}}}`, sha256.Sum256([]byte(was)))
		labtest.Must(m.ask(http.MethodPatch, h.path()+"/pods/"+p.Name, stamp))(t)
	}
	h.annotate(inject.RolledOut, was)
	m.exits(t, 0, "status released --problems")
	h.rollsOut(0)
	h.has(first, 0)

	next := strings.Replace(was, "v1", crashing, 1)
	h.annotate("kegress-rollout-undo", fmt.Sprintf(`{"label":"enabled","rolledOut":%q}`, was))
	h.annotate(inject.RolledOut, next)
	h.set(next)
	m.exits(t, 0, "status released", "was interrupted")
	h.rollsOut(1, "it was put back")
	h.has(first, 2)
	if got := h.namespace().Annotations[inject.RolledOut]; got != was {
		t.Error("it was put back to", got)
	}
}

func (m *management) findsTheProviders(t *testing.T) {
	h := m.host(t, "auto", "", "monitor: auto", 2)
	m.create(t, h.path()+"/configmaps", fmt.Sprintf("{metadata: {name: idp}, data: {ca.crt: %q}}", m.ca.PEM))
	m.create(t, "/apis/hypershift.openshift.io/v1beta1/namespaces/auto/hostedcontrolplanes", `{apiVersion: hypershift.openshift.io/v1beta1,
  kind: HostedControlPlane, metadata: {name: auto}, spec: {configuration: {oauth: {identityProviders: [
    {name: sso, type: OpenID, openID: {issuer: "https://login.acme.test/", ca: {name: idp}}},
    {name: odd, type: GitLab, gitlab: {url: "--config=/etc/passwd"}}]}}}}`)
	if out := h.rollsOut(0, `the provider "odd" is not monitored`); strings.Contains(out, "login fails") {
		t.Error(out)
	}
	h.has(first, 3)
	h.shows(h.path()+"/pods", `"value":"https://login.acme.test/.well-known/openid-configuration"`, "BEGIN CERTIFICATE")
	h.set("{monitor: auto, image: 'kegress:mute'}")
	h.rollsOut(1, "to login.acme.test:443", "it was put back")
}

// Neither is evidence, so nothing is put back. But the fleet does not go on to what may break it too.
func (m *management) stopsInDoubt(t *testing.T) {
	unready := m.host(t, "doubt-a", "case: doubt", "image: kegress:"+neverReady, 2)
	next := m.host(t, "doubt-b", "case: doubt", m.monitored(first), 2)
	m.exits(t, 1, "rollout -l case=doubt --timeout=6s", "is not ready, although its sidecars run", "1 more control planes were not begun")
	if m.node.takeGone(unready.name) != 1 {
		t.Error("it went on, or back")
	}

	m.node.setFault(next.name, unreachable)
	m.exits(t, 1, "rollout doubt-b --timeout=6s", "a monitored login cannot be tried", "it was not changed")
	next.has("hypershift", 0)
	if n := next.namespace(); n.Labels[inject.Label] != "" || len(n.Annotations) != 1 {
		t.Error(n.Labels, n.Annotations)
	}

	m.node.setFault(next.name, "")
	ctx, interrupt := context.WithCancel(t.Context())
	m.node.afterFirstEviction(next.name, interrupt)
	if out, _ := m.command(ctx, "rollout doubt-b"); !strings.Contains(out, "interrupted") {
		t.Error(out)
	}
	next.rollsOut(0)
	next.has(first, 3)
}

func (m *management) rescuesANewCluster(t *testing.T) {
	h := m.host(t, "new", enrolled, "image: kegress:"+crashing, 2)
	h.rollsOut(1, "does not start", "it was put back")
	h.has("hypershift", 3)
}
