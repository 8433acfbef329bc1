//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/process"
)

const useGateway = " --gateway=127.0.0.1:8097"

// agentDaemonSet has what the patch meets in HyperShift's.
const agentDaemonSet = `apiVersion: apps/v1
kind: DaemonSet
metadata: {name: konnectivity-agent, namespace: kube-system}
spec:
  selector: {matchLabels: {app: konnectivity-agent}}
  template:
    metadata: {labels: {app: konnectivity-agent}}
    spec:
      hostNetwork: true
      securityContext: {runAsUser: 1000}
      containers: [{name: konnectivity-agent, image: agent}]
`

type probe struct {
	HTTPGet struct {
		Host, Path string
		Port       int
	}
}

func (p probe) address() string { return fmt.Sprintf("%s:%d", p.HTTPGet.Host, p.HTTPGet.Port) }

type container struct {
	Image                         string
	Args                          []string
	ReadinessProbe, LivenessProbe probe
}

// gatewayContainer returns what the API server makes of deploy/gateway.
func (w *world) gatewayContainer(t *testing.T) container {
	w.write("agent/daemonset.yaml", agentDaemonSet)
	w.write("agent/kustomization.yaml", "resources: [daemonset.yaml]\ncomponents: [gateway]\n")
	sh(t, "cp", "-r", "../../deploy/gateway", w.path("agent"))
	stored := w.kubectl("create", "--dry-run=server", "--validate=strict", "--kustomize", w.path("agent"), "--output", "jsonpath={.spec.template.spec.containers}")
	var containers []container
	labtest.Check(t, json.Unmarshal([]byte(stored), &containers))
	if len(containers) != 2 || containers[0].Image != "agent" || containers[1].Image != "registry.example/kegress:latest" {
		t.Fatalf("the DaemonSet's containers are %s", stored)
	}
	return containers[1]
}

// gateway is a running "kegress gateway".
type gateway struct {
	w     *world
	admin string
}

// startGateway runs deploy/gateway's container in the data plane, until t ends.
// Were it to obey the proxy variables, the origins would see Squid.
func (w *world) startGateway(t *testing.T) gateway {
	c := w.gatewayContainer(t)
	squid := "=http://" + squidIP + ":3128"
	p := w.start(t, "gateway", w.dataPlane, w.kegress+" "+strings.Join(c.Args, " "), "HTTP_PROXY"+squid, "HTTPS_PROXY"+squid, "ALL_PROXY"+squid)
	for _, probe := range []probe{c.ReadinessProbe, c.LivenessProbe} {
		argv := slices.Concat(w.dataPlane, []string{"curl", "-fsS", "--max-time", "5", "--noproxy", "*", probe.address() + probe.HTTPGet.Path})
		labtest.Check(t, p.Await(func() error { return exec.Command(argv[0], argv[1:]...).Run() }))
	}
	return gateway{w, c.LivenessProbe.address()}
}

// carriedAll requires that both ends say so of each stream that a sidecar has sent through the tunnel.
func (g gateway) carriedAll(t *testing.T, kegress *process.Process) {
	t.Helper()
	streams := 0
	for line := range strings.Lines(kegress.Log()) {
		if strings.Contains(line, `"route":"tunnel`) && !strings.Contains(line, `"received":0,`) {
			if streams++; !strings.Contains(line, `"carrier":"gateway"`) {
				t.Errorf("not by the gateway: %s", line)
			}
		}
	}
	metrics := g.w.inDataPlane("curl -fsS --max-time 5 --noproxy '*' " + g.admin + "/metrics")
	dials := 0
	if found := regexp.MustCompile(`kegress_gateway_dials_total\{result="ok"\} (\d+)`).FindStringSubmatch(metrics); found != nil {
		dials, _ = strconv.Atoi(found[1])
	}
	if streams == 0 || dials < streams {
		t.Errorf("the sidecar logged %d streams, and the gateway counted %d", streams, dials)
	}
}
