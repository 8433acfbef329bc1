//go:build cluster

package cluster

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/internal/app/inject"
)

// It reports the times and the memory, and asserts what is shown, how many requests that takes, and the controller's bound.
func TestTwoThousandControlPlanes(t *testing.T) {
	const planes, podsEach = 2000, 5
	n := startAPI(t)
	api := &http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: n.ca.Pool}, MaxIdleConnsPerHost: 16}}
	defer api.CloseIdleConnections()
	create := func(path, object string) {
		request, _ := http.NewRequest(http.MethodPost, "https://"+nodeIP+":6443/api/v1/"+path, strings.NewReader(object))
		request.Header.Set("Authorization", "Bearer admin")
		resp, err := api.Do(request)
		if err != nil {
			t.Error(err)
			return
		}
		defer resp.Body.Close()
		if body, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusCreated {
			t.Error(string(body))
		}
	}
	spec := n.sh(`kubectl create --dry-run=client -f $REPO/bench/cluster/testdata/hosted.yaml -o jsonpath='{.spec.template.spec}{"\n"}' | grep oauth-server`)
	settings := labtest.Must(inject.ParseSettings("registry.example/kegress:v0.1.0", nil))(t)
	var wg sync.WaitGroup
	for worker := range 16 {
		wg.Go(func() {
			for i := worker; i < planes && !t.Failed(); i += 16 {
				name := fmt.Sprintf("clusters-%04d", i)
				own := "{gateway: attached, monitor: [https://login." + name + ".example]}"
				pin, _ := settings.Wanted(name, map[string]string{inject.OwnSettings: own})
				create("namespaces", fmt.Sprintf(`{"metadata": {"name": %q,
					"labels": {"hypershift.openshift.io/hosted-control-plane": "true", "kegress-inject": "enabled"},
					"annotations": {"kegress-settings": %q, "kegress-rolled-out": %q}}}`, name, own, pin.Text()))
				create("namespaces/"+name+"/serviceaccounts", `{"metadata": {"name": "default"}}`)
				for range podsEach {
					create("namespaces/"+name+"/pods", fmt.Sprintf(`{"metadata": {"generateName": "oauth-", "labels": {"app": "oauth-openshift"},
						"ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "oauth", "uid": "1", "controller": true}],
						"annotations": {"kegress-injected": %q}}, "spec": %s}`, pin.Digest(), spec))
				}
			}
		})
	}
	wg.Wait()
	n.write("kustomization.yaml", `resources: [deploy/inject/openshift]
components: [deploy/inject/controller]
configMapGenerator: [{name: kegress-inject, namespace: kegress, behavior: replace, files: [config.yaml]}]`)
	n.sh("echo '{}' >config.yaml; kubectl apply -k .")
	lists := func() (sum int) {
		_, _ = fmt.Sscan(n.sh(`kubectl get --raw /metrics | awk '/^apiserver_request_total.*resource="(pods|namespaces)".*verb="(GET|LIST)"/ {sum += $2} END {print sum}'`), &sum)
		return sum
	}
	before, start := lists(), time.Now()
	cmd := exec.Command("kegress-inject", "status")
	cmd.Env = n.environ()
	out := string(labtest.Must(cmd.Output())(t))
	took, requests := time.Since(start), lists()-before
	t.Logf("%d control planes with %d pods: %s, %d MB, %d requests", planes, planes*podsEach, took.Round(100*time.Millisecond), cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss/1000, requests)
	if got := strings.Count(strings.Join(strings.Fields(out), " "), fmt.Sprint("yes ", podsEach, " 0 0")); got != planes || requests == 0 || requests > 50 {
		t.Errorf("%d rows, in:\n%.1000s", got, out)
	}
	n.measureController(planes)
}

// measureController runs it as its own service account, behind a front that counts its requests.
func (n *node) measureController(planes int) {
	const rest, bound = time.Minute, 200e6
	var requests, renewals atomic.Int64
	api := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: nodeIP + ":6443"})
	api.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: n.ca.Pool}, MaxIdleConnsPerHost: 32}
	api.FlushInterval = -1
	n.serve("6444", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/leases") {
			renewals.Add(1)
		} else {
			requests.Add(1)
		}
		api.ServeHTTP(w, r)
	}), "api")
	n.sh(`sed "s/:6443/:6444/; s/token: admin/token: $(kubectl -n kegress create token kegress-inject)/" kubeconfig >controller`)
	argv := strings.Fields(`kegress-inject serve --controller --image=kegress --listen-cert-path=` + n.path("api.crt") + ` --listen-key-path=` + n.path("api.key"))
	controller := labtest.Must(process.Start(argv, []string{"KUBECONFIG=" + n.path("controller")}, n.path("controller.log"), nil))(n)
	defer controller.Kill()

	settle := func(what, state string) {
		start := time.Now()
		n.within(10*time.Minute, "curl -fsS localhost:8091/metrics | grep kegress_control", fmt.Sprintf("{state=%q} %d", state, planes))
		var made int64
		for ; requests.Load() > 0; time.Sleep(3 * time.Second) {
			made += requests.Swap(0)
		}
		n.Logf("%s, the controller has read them all in %s, with %d requests", what, time.Since(start).Round(time.Second), made)
	}
	settle("from its start", "current")
	renewals.Store(0)
	time.Sleep(rest)
	n.Logf("in %s at rest, it made %d requests, and renewed its lease %d times", rest, requests.Load(), renewals.Load())
	if requests.Load() > 0 {
		n.Error("it does not rest")
	}
	n.sh("echo '{image: another, rollout: {paused: true}}' >config.yaml; kubectl apply -k .")
	settle("after a change", "waiting")
	var peak float64
	labtest.Must(fmt.Sscan(n.sh(fmt.Sprintf("awk '/VmHWM/ {print $2 * 1024}' /proc/%d/status", controller.PID())), &peak))(n)
	n.Logf("its resident memory was at most %.0f MB", peak/1e6)
	if peak > bound {
		n.Error("that is more than is promised")
	}
}
