//go:build cluster

package cluster

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/labtest"
)

const (
	ofProxy     = "-n clusters-acme -l app=kegress"
	ofAPIServer = "-n clusters-acme -l app=kube-apiserver"
	apiServers  = "kubectl get pods " + ofAPIServer + " -o jsonpath='{..metadata.name} {..restartCount}'"
)

// skipTo drops the blocks before the one that has a text.
func (p *page) skipTo(text string) *page {
	p.blocks = p.blocks[slices.IndexFunc(p.blocks, func(block string) bool { return strings.Contains(block, text) }):]
	return p
}

// The controller turns it on, upgrades it and takes it away, by adopting.md's commands.
func TestProxyRollout(t *testing.T) {
	h, p := startHosted(t)
	p.next()
	p.next("successfully rolled out")
	h.sh("echo 'rollout: {soak: 5s}' >>my-kegress/config.yaml")
	p.skipTo("components:").next()
	off := &page{h.node, slices.Clone(p.blocks)}

	// An exec ends with the kube-apiserver or the proxy that it passes. So do calls by a Konnectivity server that is renewed.
	during := func(what string, callsMustHold bool, change func()) {
		stopCalls := h.keepAdmitting(50 * time.Millisecond)
		stopStreams := h.keepStreaming(map[string]stream{"exec": kubectl.exec})
		change()
		h.report(what, callsMustHold, map[string]*tally{"admission calls": stopCalls()})
		h.report(what, false, stopStreams())
	}
	follows := func(wants ...string) {
		h.within(2*fleetPatience, "kegress-inject status --problems; kegress-inject status | grep -v soaks", wants...)
	}
	during("a restart of kube-apiserver without kegress", false, func() {
		for _, pod := range strings.Fields(h.sh("kubectl get pods -o name " + ofAPIServer)) {
			h.sh("kubectl -n clusters-acme delete " + pod)
			h.settle()
		}
	})
	during("turning it on", false, func() {
		p.skipTo("kube-apiserver: true").next()
		follows("clusters-acme yes 6 0 0")
	})
	h.webhookGoes(byGateway, "webhook")
	h.goes(directly, h.askAggregated)

	before := h.sh(apiServers)
	during("its upgrade", true, func() {
		p.skipTo("VERSION=v0.2.0").next()
		follows("clusters-acme yes 6 0 0 registry.test/kegress:v0.2.0")
		h.eventually("kubectl get pods -o name "+ofProxy+" | wc -l", "2")
	})
	if after := h.sh(apiServers); after != before {
		t.Errorf("kube-apiserver was %s, and is %s", before, after)
	}

	during("taking it away", false, func() {
		off.skipTo("/^kube-apiserver").next()
		follows("clusters-acme yes 2 0 0")
	})
	h.webhookGoes(byAgent, "webhook")
	h.goes("app=konnectivity-agent", h.askAggregated)
	if left := h.sh("kubectl get deployments,services -o name " + ofProxy + "; kubectl get pods -o jsonpath='{..hostAliases}' " + ofAPIServer); left != "" {
		t.Error("this is left:", left)
	}
}

// turnOn does so by hand, and from then on asks one pod of kube-apiserver.
func (h *hosted) turnOn() {
	h.set("kube-apiserver: true")
	h.sh(rollOut, "reaches a node through kegress-")
	h.eventually("kubectl get pods -o name "+ofAPIServer+" | wc -l", "2") // once the old ones have gone
	h.server = h.addresses("app=kube-apiserver")[0]
	h.settle()
}

// addGateway also ends the streams that began without it.
func (h *hosted) addGateway(p *page) {
	p.skipTo("deploy/gateway |").next("successfully rolled out")
	h.sh("kubectl delete pods --grace-period=1 " + ofProxy)
	h.awaitProxy()
}

func (h *hosted) awaitProxy() {
	h.eventually("kubectl -n clusters-acme get deployment kegress -o jsonpath='{.status.availableReplicas} available'", "2 available")
}

// It reports the figures to compare with. Readers must also lose nothing with the proxy alone.
func TestWithoutGateway(t *testing.T) {
	h, _ := startHosted(t)
	h.server = h.addresses("app=kube-apiserver")[0]
	h.withstands("plain Konnectivity", false)
	h.server = "172.31.0.43"
	h.turnOn()
	h.Logf("with the proxy alone, while readers pause: admission calls failed: %s", h.pauses())
}

func TestProxyUnderFaults(t *testing.T) {
	h, p := startHosted(t)
	p.skipTo("deploy/gateway |").next("successfully rolled out")
	h.turnOn()
	h.webhookGoes(byGateway, "webhook")
	h.withstands("with the gateway", true)

	// Each call takes 2 s, so a cut at any fixed time would meet twenty.
	h.keepStreaming(map[string]stream{"logs": kubectl.logs})
	drain := func(pods string) *tally {
		stopCalls := h.keepAdmitting(2 * time.Second)
		time.Sleep(3 * time.Second)
		began := time.Now()
		h.sh("kubectl delete pods " + pods)
		h.Logf("the pods %s have drained in %s", pods, time.Since(began).Round(time.Second))
		return stopCalls()
	}
	h.report("the proxy's drain", true, map[string]*tally{"admission calls": drain(ofProxy)})
	calls := drain("-n kube-system -l app=kegress-gateway")
	h.report("the gateway's drain", false, map[string]*tally{"admission calls": calls})
	for _, failure := range calls.failed {
		if !strings.Contains(failure, "server closed idle connection") && !strings.Contains(failure, "use of closed network connection") {
			t.Error("a call that was under way has failed:", failure)
		}
	}
}

func (h *hosted) withstands(way string, mustHold bool) {
	calls := h.pauses()
	h.report(way+", while readers pause", mustHold, map[string]*tally{"admission calls": calls})
	h.Logf("%s: the slowest of those took %s", way, calls.slowest.Round(time.Millisecond))

	stopCalls := h.keepAdmitting(0)
	stopStreams := h.keepStreaming(allStreams)
	for _, target := range [][2]string{{ofAPIServer, "konnectivity-server"}, {"-n kube-system", "konnectivity-agent"}} {
		for _, signal := range []string{"TERM", "KILL", "STOP"} {
			for i := range 2 {
				h.strike(signal, target[0], target[1], i)
			}
		}
	}
	calls = stopCalls()
	tallies := stopStreams()
	tallies["admission calls"] = calls
	h.report(way+", under faults", mustHold, tallies)
	h.Logf("%s: the slowest admission call took %s, and %d went by an agent", way, calls.slowest.Round(time.Millisecond), len(calls.byAgent))
	if mustHold && h.Failed() {
		h.Log(slices.Compact(calls.byAgent), h.sh("kubectl logs --tail=-1 "+ofProxy+` | grep -v '"result":"ok"' | cut -c -400 | head -n 80 || true`))
	}
}

// strike stops one container, or freezes it for longer than a webhook is waited for, and waits until it is back.
func (h *hosted) strike(signal, pods, name string, i int) {
	id := h.containers(pods, name)[i]
	h.Log(time.Now().Format(time.TimeOnly), signal, name)
	h.signal(signal, id)
	if signal == "STOP" {
		time.Sleep(12 * time.Second)
		h.signal("CONT", id)
	} else {
		labtest.Eventually(h, patience, func() error {
			time.Sleep(time.Second)
			if slices.Contains(h.containers(pods, name), id) {
				return fmt.Errorf("%s has not been replaced", name)
			}
			return nil
		})
	}
	h.settle()
}

func TestProxyIsNeverWorse(t *testing.T) {
	h, p := startHosted(t)
	h.turnOn()
	h.leavesOnlyForTheAggregatedAPIs()
	h.addGateway(p)
	before := h.sh(apiServers)

	const deployment = "kubectl -n clusters-acme %s deployment/kegress %s"
	for state, change := range map[string]string{
		"":                 fmt.Sprintf(deployment, "delete", ""),
		"CrashLoopBackOff": fmt.Sprintf(deployment, "patch", `--type=json --patch='[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--bad"}]'`),
		"ImagePullBackOff": fmt.Sprintf(deployment, "set image", "kegress=registry.test/kegress:missing"),
	} {
		if state != "" {
			change = fmt.Sprintf(deployment, "scale", "--replicas=0; ") + change + fmt.Sprintf("; "+deployment, "scale", "--replicas=2")
		}
		old := h.sh("kubectl get pods -o name " + ofProxy)
		h.sh(change + "; kubectl -n clusters-acme delete --ignore-not-found --grace-period=1 " + strings.ReplaceAll(old, "\n", " "))
		h.eventually("kubectl get pods "+ofProxy, state)
		time.Sleep(time.Second) // for kube-proxy
		for range 10 {
			if caller, err := h.admit("webhook", 0); caller != nodeIP {
				t.Errorf("with the proxy %q, %q has called: %v", state, caller, err)
			}
		}
		h.sh("kubectl "+h.kubectlFlags()+" exec talker -c counter -- seq 2", "1 2")
		h.fails(status+" --problems", "kube-apiserver goes straight to Konnectivity")
		h.eventually(rollOut) // which mends it
		h.eventually("kubectl -n clusters-acme rollout status deployment/kegress")
		h.awaitProxy()
	}
	h.fails("kubectl -n clusters-acme delete service kegress", "would hang without it")
	h.leavesItsServiceIfItHangs()
	if after := h.sh(apiServers); after != before {
		t.Errorf("kube-apiserver was %s, and is %s", before, after)
	}

	h.webhookGoes(byGateway, "other-webhook")
	h.sh("iptables -I INPUT -s 10.132.0.0/24 -p tcp --dport 9442 -j DROP")
	if caller, err := h.admit("guarded-webhook", 0); caller != nodeIP {
		t.Errorf("a webhook that admits only the host's network was called by %q: %v", caller, err)
	}
}

// leavesOnlyForTheAggregatedAPIs freezes both servers. The proxy could reach the webhook by itself here, and must not.
func (h *hosted) leavesOnlyForTheAggregatedAPIs() {
	h.goes(directly, h.askAggregated)
	servers := h.containers(ofAPIServer, "konnectivity-server")
	h.signal("STOP", servers...)
	if caller, err := h.admit("other-webhook", 0); err == nil {
		h.Error("without Konnectivity, the webhook was called by", caller)
	}
	if _, err := h.askAggregated(); err != nil {
		h.Error("without Konnectivity:", err)
	}
	h.signal("CONT", servers...)
}

func (h *hosted) leavesItsServiceIfItHangs() {
	const ready = "kubectl -n clusters-acme get endpointslices -l kubernetes.io/service-name=kegress -o jsonpath='{..ready}'"
	h.sh("while " + ready + " | grep -q false; do sleep .5; done") // a pod that is still stopping would pass for the hung one
	id := h.containers(ofProxy, "kegress")[0]
	h.signal("STOP", id)
	began := time.Now()
	h.sh("until " + ready + " | grep false; do sleep .1; done")
	took := time.Since(began)
	if took > 5*time.Second {
		h.Error("it is promised to leave within 5 s")
	}
	h.sh("while ctr -n k8s.io tasks list | grep -q " + id + "; do sleep .2; done")
	h.Logf("a proxy that hangs has left its Service after %s, and is killed after %s", took.Round(100*time.Millisecond), time.Since(began).Round(time.Second))
	h.awaitProxy()
}

// One kube-apiserver calls two webhooks in turn. It has kept its connection to the first from before there was a proxy.
func TestProxyCost(t *testing.T) {
	const rounds, calls = 5, 2000
	h, p := startHosted(t)
	h.turnOn()
	p.skipTo("deploy/gateway |").next("successfully rolled out")
	h.sh("kubectl -n clusters-acme scale deployment/kegress --replicas=0; kubectl delete pods --grace-period=1 " + ofProxy)
	h.webhookGoes(byAgent, "webhook")
	h.sh(rollOut)
	h.awaitProxy()
	h.webhookGoes(byGateway, "other-webhook")
	h.client.Transport.(*http.Transport).DisableKeepAlives = false
	defer h.client.CloseIdleConnections()
	var ratios []float64
	for range rounds {
		var took [2][]time.Duration
		for i := range 2 * calls {
			began := time.Now()
			caller, err := h.admit([]string{"webhook", "other-webhook"}[i%2], 0)
			took[i%2] = append(took[i%2], time.Since(began))
			if err != nil || (caller == nodeIP) != (i%2 == 0) {
				t.Fatalf("call %d came from %q: %v", i, caller, err)
			}
		}
		slices.Sort(took[0])
		slices.Sort(took[1])
		const p50, p99 = calls / 2, calls * 99 / 100
		t.Logf("plain: p50 %s, p99 %s; with the gateway: p50 %s, p99 %s", took[0][p50], took[0][p99], took[1][p50], took[1][p99])
		ratios = append(ratios, float64(took[1][p99])/float64(took[0][p99]))
	}
	slices.Sort(ratios)
	t.Logf("the ratios of the p99: %.2f", ratios)
	for _, address := range h.addresses(directly) {
		t.Log("a proxy's pod:", h.sh("curl -fsS "+address+":18091/metrics | grep ^process_resident_memory_bytes"))
	}
}
