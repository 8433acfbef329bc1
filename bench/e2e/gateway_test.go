//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/process"
)

// gatewayKind is one of the three ways in deploy/gateway.
type gatewayKind struct {
	name string
	// flags are the sidecar's.
	flags     string
	container func(*world, *testing.T) podContainer
}

const gatewayName = "kegress-gateway.kube-system.svc.cluster.local"

var (
	inAgentPod = gatewayKind{"gateway", " --gateway=127.0.0.1:8097", (*world).patchedContainer}
	asService  = gatewayKind{"tls-gateway", " --gateway=tls://" + gatewayName + ":8097 --gateway-name=konnectivity-agent" +
		" --gateway-ca-path=DIR/ca.crt --gateway-cert-path=DIR/sidecar.crt --gateway-key-path=DIR/sidecar.key",
		func(w *world, t *testing.T) podContainer {
			return w.deployedContainer(t, "../../deploy/gateway/service")
		}}
	// The data plane has no way to this API server. "make cluster" has the gateway read the DaemonSet.
	attached = gatewayKind{"attached", " --gateway=attached", func(w *world, t *testing.T) podContainer {
		c := w.deployedContainer(t, "../../deploy/gateway")
		c.Args[slices.Index(c.Args, "--agent-daemonset=kube-system/konnectivity-agent")] = "--proxy-server-host=" + serverIP
		return c
	}}
)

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
		Path string
		Port int
	}
	Exec struct{ Command []string }
}

// command does what the kubelet would.
func (p probe) command(w *world) []string {
	if p.Exec.Command != nil {
		return append([]string{w.kegress}, p.Exec.Command[1:]...)
	}
	return []string{"curl", "-fsS", "--max-time", "5", "--noproxy", "*", fmt.Sprint(podIP, ":", p.HTTPGet.Port, p.HTTPGet.Path)}
}

type podContainer struct {
	Image                         string
	Args                          []string
	ReadinessProbe, LivenessProbe probe
	VolumeMounts                  []struct{ Name, MountPath string }
}

type podSpec struct {
	Containers []podContainer
	Volumes    []struct {
		Name      string
		Secret    struct{ SecretName string }
		ConfigMap struct{ Name string }
	}
}

// storedPod returns what the API server makes of the first pod in a kustomization. Its last container is the gateway.
func (w *world) storedPod(t *testing.T, dir string) (pod podSpec, gateway podContainer) {
	stored := w.kubectl("create", "--dry-run=server", "--validate=strict", "--kustomize", dir, "--output", "jsonpath={.spec.template.spec}")
	labtest.Check(t, json.NewDecoder(strings.NewReader(stored)).Decode(&pod))
	if gateway = pod.Containers[len(pod.Containers)-1]; gateway.Image != "registry.example/kegress:v0.1.0" {
		t.Fatalf("the pod is %s", stored)
	}
	return pod, gateway
}

func (w *world) patchedContainer(t *testing.T) podContainer {
	w.write("agent/daemonset.yaml", agentDaemonSet)
	w.write("agent/kustomization.yaml", "resources: [daemonset.yaml]\ncomponents: [agent-pod]\n")
	sh(t, "cp", "-r", "../../deploy/gateway/agent-pod", w.path("agent"))
	pod, c := w.storedPod(t, w.path("agent"))
	if len(pod.Containers) != 2 || pod.Containers[0].Image != "agent" {
		t.Fatalf("the DaemonSet's containers are %v", pod.Containers)
	}
	return c
}

// deployedContainer mounts what HyperShift keeps in kube-system.
func (w *world) deployedContainer(t *testing.T, dir string) podContainer {
	w.write("konnectivity-ca-bundle/ca.crt", string(w.ca.PEM))
	w.write("konnectivity-agent/.keep", "")
	labtest.Check(t, errors.Join(w.ca.IssueToClient("konnectivity-agent").Write(w.path("konnectivity-agent/tls")), w.ca.IssueToClient("konnectivity-client").Write(w.path("sidecar"))))
	pod, c := w.storedPod(t, dir)
	sources := map[string]string{}
	for _, v := range pod.Volumes {
		sources[v.Name] = w.path(v.Secret.SecretName + v.ConfigMap.Name)
	}
	for _, mount := range c.VolumeMounts {
		for i, arg := range c.Args {
			c.Args[i] = strings.Replace(arg, mount.MountPath, sources[mount.Name], 1)
		}
	}
	return c
}

// gateway is a running "kegress gateway".
type gateway struct {
	w       *world
	process *process.Process
}

// startGateway runs a manifest's container in the data plane, until t ends.
// The proxy variables are only for its way to the servers. Otherwise the origins would see Squid.
func (w *world) startGateway(t *testing.T, kind gatewayKind) gateway {
	c := kind.container(w, t)
	squid := "=http://" + url.UserPassword("alice", proxyPassword).String() + "@" + squidIP + ":3128"
	p := w.start(t, "gateway", w.dataPlane, w.kegress+" "+strings.Join(c.Args, " "), "HTTP_PROXY"+squid, "HTTPS_PROXY"+squid, "ALL_PROXY"+squid)
	for _, probe := range []probe{c.ReadinessProbe, c.LivenessProbe} {
		argv := slices.Concat(w.dataPlane, probe.command(w))
		labtest.Check(t, p.Await(func() error { return exec.Command(argv[0], argv[1:]...).Run() }))
	}
	return gateway{w, p}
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
	metrics := g.w.inDataPlane("curl -fsS --max-time 5 --noproxy '*' 127.0.0.1:8098/metrics")
	dials := 0
	if found := regexp.MustCompile(`kegress_gateway_dials_total\{result="ok"\} (\d+)`).FindStringSubmatch(metrics); found != nil {
		dials, _ = strconv.Atoi(found[1])
	}
	if streams == 0 || dials < streams {
		t.Errorf("the sidecar logged %d streams, and the gateway counted %d", streams, dials)
	}
}
