//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	core "k8s.io/api/core/v1"

	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/internal/app/inject"
)

// controlled is a cluster with the controller, which is steered by its files alone.
type controlled struct {
	*management
	a, b, c hosted
	// requests counts the controller's, but for those of its lease.
	requests atomic.Int64
}

func (f *controlled) apply(config string) {
	f.declare(config, "deploy/inject/controller", "deploy/inject/every-cluster")
}

// counts waits for the metrics, each as in "current=3". The states that are not named have none.
func (f *controlled) counts(halted int, states ...string) {
	f.Helper()
	wants := []string{fmt.Sprint("kegress_rollout_halted ", halted)}
	for _, state := range []string{"current", "waiting", "renewing", "held", "blocked", "failed"} {
		count := "0"
		if i := slices.IndexFunc(states, func(s string) bool { return strings.HasPrefix(s, state+"=") }); i >= 0 {
			count = states[i][len(state)+1:]
		}
		wants = append(wants, fmt.Sprintf("kegress_control_planes{state=%q} %s\n", state, count))
	}
	f.a.eventually(func() error {
		client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: rolloutPatience}
		resp, err := client.Get("http://" + f.metricsAddress + "/metrics")
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		for _, want := range wants {
			if !strings.Contains(string(body), want) {
				_, ours, _ := strings.Cut(string(body), "kegress_control_planes")
				return fmt.Errorf("the metrics lack %s%.600s", want, ours)
			}
		}
		return err
	})
}

// reach waits until control planes have an image.
func (f *controlled) reach(image string, planes ...hosted) {
	f.Helper()
	for _, h := range planes {
		h.eventually(func() error { return errors.Join(h.images(image), h.hasPods(3)) })
	}
}

// event returns the last of a reason.
func (h hosted) event(reason string) (last core.Event) {
	h.Helper()
	path := h.path() + "/events?fieldSelector=involvedObject.kind=Namespace,reason=" + reason
	h.shows(path, `"message"`)
	var events core.EventList
	labtest.Check(h, json.Unmarshal(labtest.Must(h.m.ask(http.MethodGet, path, ""))(h), &events))
	return slices.MaxFunc(events.Items, func(a, b core.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
}

func testController(t *testing.T) {
	m := startManagement(t)
	f := &controlled{management: m, a: m.host(t, "a", "", "", 2), b: m.host(t, "b", "", "", 2), c: m.host(t, "c", "", "", 2)}
	out := m.host(t, "out", "kegress-inject: disabled", "", 2)
	server := m.startFront(t, func(_ http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.URL.Path, "/leases") {
			f.requests.Add(1)
		}
		return true
	})

	// Without the component's rights it says so, and the webhook works.
	m.declare("{}", "deploy/inject/every-cluster")
	webhook := m.startWebhook("first", server, "--controller")
	labtest.Check(t, webhook.Await(logged(webhook, "the controller does not run", "create pods/eviction")))
	f.a.eventually(f.a.injects)
	f.a.has("hypershift", 0)

	f.goesInWaves()
	f.restsWhileNothingChanges()
	f.haltsAtACrashAndIsReverted()
	f.keepsToWindowsAndPauses()

	// Its successor finds all that it needs on the namespaces.
	m.exits(t, 0, "rollback c")
	webhook.Signal(syscall.SIGTERM)
	if !webhook.Exited(rolloutPatience) || webhook.ExitCode() != 0 {
		t.Fatal("it has not stopped in good order")
	}
	m.startWebhook("second", server, "--controller")
	f.leavesWhatWasRolledBack()
	f.keepsThePodMonitors()
	f.keepsTheProxy()
	f.putsBackDuringTheSoak()
	out.has("hypershift", 0)
}

func (f *controlled) goesInWaves() {
	f.apply("rollout: {soak: 3s}")
	f.counts(0, "current=3")
	for _, h := range []hosted{f.a, f.b, f.c} {
		h.has(first, 3)
	}
	soaked := f.a.event("RolledOut").LastTimestamp.Time
	if soaked.Sub(f.a.event("Renewing").LastTimestamp.Time) < 3*time.Second || f.b.event("Trying").LastTimestamp.Time.Before(soaked) {
		f.Error("the second wave began before the first had soaked")
	}
	if !f.c.event("Begun").LastTimestamp.Time.Before(f.b.event("RolledOut").LastTimestamp.Time) {
		f.Error("the second wave had only one")
	}
}

func (f *controlled) restsWhileNothingChanges() {
	f.a.eventually(func() error {
		before := f.requests.Load()
		time.Sleep(3 * time.Second)
		if made := f.requests.Load() - before; made > 0 || before == 0 {
			return fmt.Errorf("it has made %d requests in 3 s", made)
		}
		return nil
	})
}

func (f *controlled) haltsAtACrashAndIsReverted() {
	f.apply("{image: 'kegress:crashing', rollout: {soak: 0s}}")
	f.counts(1, "failed=1", "waiting=2")
	if event := f.a.event("Failed"); !strings.Contains(event.Message, "it was put back") || event.Type != core.EventTypeWarning {
		f.Error(event)
	}
	f.a.has(first, 2)
	f.b.has(first, 0)

	// With a budget for one failure, one more is tried. The first stays as it is.
	f.apply("{image: 'kegress:crashing', rollout: {soak: 0s, max-failures: 1}}")
	f.counts(1, "failed=2", "waiting=1")
	f.a.has(first, 0)
	f.b.has(first, 2)
	f.apply("rollout: {soak: 0s}")
	f.counts(0, "current=3")
	f.c.has(first, 0)
}

func (f *controlled) keepsToWindowsAndPauses() {
	closed := time.Now().UTC().AddDate(0, 0, 3).Format("Mon") + " 01:00-02:00"
	f.b.set("rollout: {windows: []}")
	f.c.set("rollout: {windows: [], paused: true}")
	f.apply("{image: 'kegress:v2', rollout: {soak: 0s, windows: ['" + closed + "']}}")
	f.reach(second, f.b)
	f.counts(0, "current=1", "waiting=2")
	f.a.has(first, 0)
	f.c.has(first, 0)
	if why := f.a.event("Waiting").Message; !strings.Contains(why, "T01:00:00Z") {
		f.Error(why)
	}

	// A command needs no window. Here it takes the same steps as the controller, at the same time.
	var wg sync.WaitGroup
	wg.Go(func() { f.exits(f.T, 0, "rollout a") })
	f.c.set("rollout: {windows: []}")
	f.exits(f.T, 0, "rollout c")
	wg.Wait()
	f.counts(0, "current=3")
	for _, h := range []hosted{f.a, f.b, f.c} {
		h.has(second, 3)
	}
}

func (f *controlled) leavesWhatWasRolledBack() {
	f.counts(0, "current=2", "held=1")
	f.c.has("hypershift", 3)
	f.exits(f.T, 0, "release c")
	f.reach(second, f.c)
	f.counts(0, "current=3")
	f.c.has(second, 3)
}

func (f *controlled) keepsThePodMonitors() {
	f.kubectl("apply", "--namespace=kegress", "--kustomize", f.path("deploy/monitoring"))
	const monitoring = "/apis/monitoring.coreos.com/v1/namespaces/"
	f.apply("{image: 'kegress:v2', pod-monitor: true}")
	f.a.shows(monitoring+"a/prometheusrules/kegress", "KegressTunnelDown")
	f.b.shows(monitoring+"b/podmonitors/kegress", "kegress-metrics")
	labtest.Must(f.ask(http.MethodDelete, monitoring+"b/podmonitors/kegress", ""))(f)
	f.b.shows(monitoring+"b/podmonitors/kegress", "kegress-metrics")
	labtest.Must(f.ask(http.MethodPatch, monitoring+"kegress/podmonitors/kegress", `{"spec": {"jobLabel": "changed"}}`))(f)
	f.c.shows(monitoring+"c/podmonitors/kegress", "changed")
	f.a.set("pod-monitor: false")
	f.a.shows(monitoring+"a/podmonitors", `"items":[]`)
	f.a.has(second, 0)
}

func (f *controlled) putsBackDuringTheSoak() {
	f.a.set("")
	f.apply("rollout: {soak: 1h}")
	f.a.shows(f.a.path(), "soakFrom")
	f.a.has(first, 3)
	f.node.crash(&f.a.pods()[1])
	f.reach(second, f.a)
	f.counts(1, "failed=1", "waiting=2")
	f.b.has(second, 0)
	if pin := f.a.namespace().Annotations[inject.RolledOut]; !strings.Contains(pin, second) {
		f.Error("it is pinned to", pin)
	}
}

func TestTheControllersAlerts(t *testing.T) {
	const dir = "deploy/controller-alerts/"
	sh(t, "promtool", "test", "rules", "../../"+dir+"alerts_test.yaml")
	type groups []struct {
		Rules []struct{ Alert, Expr, For string }
	}
	var file, resource struct {
		Groups groups
		Spec   struct{ Groups groups }
	}
	labtest.Check(t, yaml.Unmarshal([]byte(repoFile(t, dir+"alerts.yaml")), &file))
	labtest.Check(t, yaml.Unmarshal([]byte(sh(t, "kubectl", "kustomize", "../../"+dir)), &resource))
	if len(file.Groups) == 0 || fmt.Sprint(file.Groups) != fmt.Sprint(resource.Spec.Groups) {
		t.Error(`they differ; run "make docs"`)
	}
	for _, name := range found(t, dir+"alerts.yaml", `(kegress_\w+)`) {
		found(t, "internal/app/controller/report.go", `"(`+name+`)"`)
	}
	for _, alert := range found(t, dir+"alerts.yaml", `- alert: (\w+)`) {
		found(t, "docs/rollouts.md", "\\| `("+alert+")` \\|")
	}
}
