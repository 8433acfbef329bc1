//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/labtest"
)

// podOnNode has the origin for its kubelet.
const podOnNode = `apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: ServiceAccount, metadata: {namespace: apps, name: default}}
- apiVersion: v1
  kind: Node
  metadata: {name: worker}
  status: {addresses: [{type: InternalIP, address: ` + podIP + `}], daemonEndpoints: {kubeletEndpoint: {Port: 443}}}
- {apiVersion: v1, kind: Pod, metadata: {namespace: apps, name: talker}, spec: {nodeName: worker, containers: [{name: talker, image: talker}]}}
`

// longLog is more than all the sockets on its way can hold.
const longLog = 40_000_000

// followLog counts for as long as it is read, or writes a long log at once.
func followLog(w http.ResponseWriter, r *http.Request) {
	if r.FormValue("follow") != "true" {
		_, _ = w.Write(bytes.Repeat([]byte("0123456789abcde\n"), longLog/16))
		return
	}
	for n := 0; r.Context().Err() == nil; n++ {
		fmt.Fprintln(w, n)
		_ = http.NewResponseController(w).Flush()
		time.Sleep(10 * time.Millisecond)
	}
}

// followsLogThrough reports whether "kubectl logs --follow" goes on after a fault. If so, no line may be missing.
func (w *world) followsLogThrough(t *testing.T, fault func()) bool {
	kubectl := w.start(t, "logs-"+strings.ReplaceAll(t.Name(), "/", "-"), nil, "kubectl --kubeconfig DIR/kubeconfig --cache-dir DIR/kubectl logs --follow --namespace apps talker")
	defer kubectl.Kill()
	growsOrEnds := func() {
		before := strings.Count(kubectl.Log(), "\n")
		labtest.Eventually(t, 20*time.Second, func() error {
			if lines := strings.Count(kubectl.Log(), "\n"); lines < before+100 && !kubectl.Exited(0) {
				return fmt.Errorf("it stands still at %d lines", lines)
			}
			return nil
		})
	}
	if growsOrEnds(); kubectl.Exited(0) {
		t.Fatal(kubectl.Log())
	}
	fault()
	if growsOrEnds(); kubectl.Exited(0) {
		return false
	}
	lines := strings.Split(kubectl.Log(), "\n")
	for n, line := range lines[:len(lines)-1] {
		if line != fmt.Sprint(n) {
			t.Fatalf("line %d is %q", n, line)
		}
	}
	return true
}

// readsLogAfterAPause outlasts the default of --stall-timeout.
func (w *world) readsLogAfterAPause(t *testing.T) {
	script := "kubectl --kubeconfig DIR/kubeconfig --cache-dir DIR/kubectl logs --namespace apps talker | (sleep 16; wc -c)"
	if got := sh(t, "timeout", "90", "sh", "-c", strings.ReplaceAll(script, "DIR", w.dir)); got != fmt.Sprintln(longLog) {
		t.Errorf("of %d bytes, kubectl logs gave %s", longLog, got)
	}
}
