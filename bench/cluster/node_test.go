//go:build cluster

// Package cluster follows docs/adopting.md on a real kubelet. See "make cluster".
package cluster

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/pki"
	"github.com/kegress/kegress/bench/internal/process"
)

// nodeIP is node.sh's.
const nodeIP = "10.77.0.1"

// patience is for a pod to start, on two busy cores.
const patience = 90 * time.Second

var repo, state = os.Getenv("REPO"), os.Getenv("STATE")

// node is the management cluster and the hosted one at once. The test's own servers are the customer's network.
type node struct {
	*testing.T
	dir string
	ca  *pki.CA
}

func (n *node) path(name string) string { return filepath.Join(n.dir, name) }

func (n *node) write(name, text string) {
	labtest.Check(n, os.WriteFile(n.path(name), []byte(strings.ReplaceAll(text, "DIR", n.dir)), 0o600))
}

func (n *node) environ() []string {
	return append(os.Environ(), "HOME="+n.dir, "KUBECONFIG="+n.path("kubeconfig"), "HOSTED="+n.path("kubeconfig"), "REGISTRY=registry.test", "VERSION=v0.1.0")
}

// try runs a script in the folder that stands for the clone.
func (n *node) try(script string) (string, error) {
	cmd := exec.Command("timeout", "300", "bash", "-eo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = n.dir, n.environ()
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// sh requires success, and each of wants in the output, whatever its spacing.
func (n *node) sh(script string, wants ...string) string {
	n.Helper()
	out, err := n.try(script)
	labtest.Check(n, judge(script, out, err, wants))
	return out
}

// fails is sh for a script that must not succeed.
func (n *node) fails(script string, wants ...string) {
	n.Helper()
	out, err := n.try(script)
	n.Log(out)
	labtest.Check(n, judge(script, out, map[bool]error{true: errors.New("it succeeded")}[err == nil], wants))
}

// eventually is sh, again and again.
func (n *node) eventually(script string, wants ...string) {
	n.Helper()
	n.within(patience, script, wants...)
}

func (n *node) within(limit time.Duration, script string, wants ...string) {
	n.Helper()
	labtest.Eventually(n, limit, func() error {
		out, err := n.try(script)
		if err = judge(script, out, err, wants); err != nil {
			time.Sleep(time.Second)
		}
		return err
	})
}

func judge(script, out string, err error, wants []string) error {
	for _, want := range wants {
		if !strings.Contains(strings.Join(strings.Fields(out), " "), want) {
			err = errors.Join(err, fmt.Errorf("no %q", want))
		}
	}
	if err != nil {
		return fmt.Errorf("%s\n%w, in:\n%s", script, err, out)
	}
	return nil
}

func (n *node) start(line string) {
	argv := strings.Fields(strings.ReplaceAll(line, "DIR", n.dir))
	p := labtest.Must(process.Start(argv, n.environ(), n.path(argv[0]+".log"), nil))(n)
	n.Cleanup(func() {
		if p.Exited(0) {
			n.Errorf("%s has exited:\n%s", argv[0], p.LogEnd())
		}
		p.Kill()
	})
}

// startAPI starts a cluster that has no node yet.
func startAPI(t *testing.T) *node {
	if state == "" {
		t.Fatal(`these tests change the network that they run in, so only "make cluster" starts them`)
	}
	n := &node{T: t, dir: labtest.Must(os.MkdirTemp(state, ""))(t), ca: pki.New("cluster", false)}
	n.write("ca.crt", string(n.ca.PEM))
	labtest.Check(t, errors.Join(n.ca.Issue("admin", nodeIP, "172.31.0.1").Write(n.path("api")), os.CopyFS(n.path("deploy"), os.DirFS(repo+"/deploy"))))
	n.write("tokens", "admin,admin,1,system:masters\nguest,guest,2\n")
	n.write("kubeconfig", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: admin,
  clusters: [{name: node, cluster: {server: "https://%s:6443", certificate-authority-data: %s}}, {name: gone, cluster: {server: "https://%[1]s:1"}}],
  users: [{name: admin, user: {token: admin}}, {name: guest, user: {token: guest}}],
  contexts: [{name: admin, context: {cluster: node, user: admin}}, {name: guest, context: {cluster: node, user: guest}}, {name: gone, context: {cluster: gone, user: admin}}]}`,
		nodeIP, base64.StdEncoding.EncodeToString(n.ca.PEM)))
	n.start("etcd --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://" + nodeIP + ":2379 --data-dir /run/etcd-" + filepath.Base(n.dir))
	n.start(`kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=` + nodeIP + ` --service-cluster-ip-range=172.31.0.0/16
		--tls-cert-file=DIR/api.crt --tls-private-key-file=DIR/api.key --token-auth-file=DIR/tokens --authorization-mode=RBAC
		--kubelet-client-certificate=DIR/api.crt --kubelet-client-key=DIR/api.key --kubelet-preferred-address-types=InternalIP
		--service-account-issuer=https://cluster.test --service-account-key-file=DIR/api.crt --service-account-signing-key-file=DIR/api.key
		--feature-gates=SizeBasedListCostEstimate=false`)
	n.eventually("kubectl get --raw /readyz")
	return n
}

const (
	containerdConfig = `version = 2
root = "DIR/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "registry.test/standin:v1"
restrict_oom_score_adj = true # so that no pod outlives the machine's own processes
disable_apparmor = true
disable_hugetlb_controller = true
cni = {bin_dir = "%s/usr/lib/cni", conf_dir = "DIR/cni"}
registry.mirrors."registry.test".endpoint = ["http://` + nodeIP + `:5000"]
`
	podNetwork = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "isGateway": true, "hairpinMode": true,
		"ipam": {"type": "host-local", "subnet": "10.132.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}`
	// It neither evicts nor collects images, whatever the machine's disk says.
	kubeletConfig = `---
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, featureGates: {KubeletInUserNamespace: true, KubeletCrashLoopBackOffMax: true},
  crashLoopBackOff: {maxContainerRestartPeriod: 10s}, containerLogMaxSize: 100Mi,
  containerRuntimeEndpoint: "unix:///run/containerd/containerd.sock", cgroupDriver: cgroupfs, failCgroupV1: false, failSwapOn: false,
  authentication: {x509: {clientCAFile: DIR/ca.crt}}, authorization: {mode: AlwaysAllow}, volumePluginDir: DIR/plugins,
  oomScoreAdj: 0, enforceNodeAllocatable: [], imageGCHighThresholdPercent: 100, makeIPTablesUtilChains: false, registryPullQPS: 0,
  evictionHard: {memory.available: 0%, nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%},
  clusterDomain: cluster.local, clusterDNS: [` + nodeIP + `]}`
	// One CoreDNS serves the node, the pods and the customer's names. It forwards nothing.
	corefile = `.:53 {
  bind ` + nodeIP + `
  kubernetes cluster.local {
    kubeconfig DIR/kubeconfig
  }
  hosts /dev/null acme.example {
    ` + nodeIP + ` login.acme.example gitlab.acme.example proxy.acme.example dc1.acme.example cloud.acme.example
  }
}`
)

func (n *node) startKubelet() {
	labtest.Check(n, os.Mkdir(n.path("cni"), 0o700))
	n.write("cni/pods.conflist", podNetwork)
	n.write("containerd.toml", fmt.Sprintf(containerdConfig, os.Getenv("RUNTIME")))
	n.write("kubelet.yaml", kubeletConfig)
	n.write("Corefile", corefile)
	const kubeconfig = " --kubeconfig=DIR/kubeconfig"
	n.start("coredns -conf DIR/Corefile")
	n.start("containerd --config DIR/containerd.toml")
	n.start("kube-controller-manager --leader-elect=false --service-account-private-key-file=DIR/api.key --root-ca-file=DIR/ca.crt --flex-volume-plugin-dir=DIR/plugins" + kubeconfig)
	n.start("kube-scheduler --leader-elect=false" + kubeconfig)
	n.eventually("ctr version")
	n.start("kubelet --config=DIR/kubelet.yaml --root-dir=DIR/kubelet --cert-dir=DIR/kubelet-pki --node-ip=" + nodeIP + kubeconfig)
	n.eventually("kubectl wait node/node --for=condition=Ready --timeout=30s")
	n.start(`kube-proxy --proxy-mode=iptables --cluster-cidr=10.132.0.0/24 --oom-score-adj=0 --iptables-min-sync-period=100ms
		--conntrack-max-per-core=0 --conntrack-min=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0` + kubeconfig)
	n.Cleanup(func() {
		if n.Failed() {
			out, _ := n.try("kubectl get pods -A; kubectl get events -A --field-selector type=Warning | tail -20; kubectl -n kegress logs -l app=kegress-inject --tail 25; kubectl -n clusters-acme logs -l 'app in (kegress, kube-apiserver)'")
			n.Log(out)
		}
	})
}
