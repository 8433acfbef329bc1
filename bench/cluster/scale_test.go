//go:build cluster

package cluster

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/labtest"
)

// It reports the time and the memory, and asserts only what is shown and how many requests that takes.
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
	var wg sync.WaitGroup
	for worker := range 16 {
		wg.Go(func() {
			for i := worker; i < planes && !t.Failed(); i += 16 {
				name := fmt.Sprintf("clusters-%04d", i)
				create("namespaces", fmt.Sprintf(`{"metadata": {"name": %q, "labels": {"hypershift.openshift.io/hosted-control-plane": "true", "kegress-inject": "enabled"},
					"annotations": {"kegress-settings": "{gateway: attached, monitor: [https://login.%[1]s.example]}"}}}`, name))
				create("namespaces/"+name+"/serviceaccounts", `{"metadata": {"name": "default"}}`)
				for range podsEach {
					create("namespaces/"+name+"/pods", `{"metadata": {"generateName": "oauth-", "labels": {"app": "oauth-openshift"}}, "spec": `+spec+`}`)
				}
			}
		})
	}
	wg.Wait()
	n.sh("kubectl apply -k deploy/inject/openshift")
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
	if got := strings.Count(strings.Join(strings.Fields(out), " "), fmt.Sprint("yes 0 0 ", podsEach)); got != planes || requests == 0 || requests > 50 {
		t.Errorf("%d rows, in:\n%.1000s", got, out)
	}
}
