package integration

import (
	"encoding/json"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

// explains requires each URL's route. It dials nothing, so the addresses need not be ours.
func explains(t *testing.T, config string, env []string, routes map[string]string) {
	t.Helper()
	for url, want := range routes {
		out := run(t, 0, []string{labtest.Kegress(t), "explain", "--output=json", "--config=../../../deploy/" + config, url}, append(env, "A=b"))
		var reports []struct{ Route string }
		if err := json.Unmarshal([]byte(out), &reports); err != nil || reports[0].Route != want {
			t.Errorf("%s: %s should go %s: %s", config, url, want, out)
		}
	}
}

func TestTheCloudControllerStaysOnTheManagementSide(t *testing.T) {
	t.Parallel()
	manifest := string(labtest.Must(os.ReadFile("../../../deploy/cloud-controller/deployment.yaml"))(t))
	sidecars, _, _ := strings.Cut(manifest, "  containers:")
	var env []string
	for _, v := range regexp.MustCompile(`name: (\w+_PROXY), value: "(.*)"`).FindAllStringSubmatch(sidecars, -1) {
		env = append(env, v[1]+"="+v[2])
	}
	const proxied, direct = "mgmt-proxy", "direct"
	explains(t, "cloud-controller/config.yaml", env, map[string]string{
		// AWS
		"https://ec2.us-east-1.amazonaws.com": proxied, "https://elasticloadbalancing.cn-north-1.amazonaws.com.cn": proxied,
		"http://169.254.169.254": direct, "http://[fd00:ec2::254]": direct, "http://169.254.170.23": direct, "http://169.254.170.2": direct, "http://[fd00:ec2::23]": direct,
		// Azure
		"https://management.azure.com": proxied, "https://login.microsoftonline.us": proxied, "http://168.63.129.16": direct,
		// GCP
		"https://compute.googleapis.com": proxied, "http://metadata.google.internal": direct, "http://metadata/": direct,
		// PowerVS
		"https://dal.power-iaas.cloud.ibm.com": proxied, "https://private.iam.cloud.ibm.com": proxied,
		// OpenStack
		"https://keystone.cloud.example:13000": proxied, "http://10.1.2.3:5000": proxied, "https://keystone.management.example:5000": direct,
		// KubeVirt
		"https://kubernetes.default.svc": direct, "https://172.30.0.1": direct, "https://kube-apiserver:6443": direct,
	})
	explains(t, "cloud-controller/config.yaml", nil, map[string]string{"https://ec2.us-east-1.amazonaws.com": direct, "https://keystone.cloud.example:13000": direct})
}

func TestTheCloudControllerNeedsNoTunnel(t *testing.T) {
	t.Parallel()
	l := labtest.Must(lab.Start(lab.Options{}))(t)
	t.Cleanup(l.Close)
	template := "HTTPS_PROXY={mgmt_proxy} " + labtest.Kegress(t) + " serve --config=../../../deploy/cloud-controller/config.yaml --serving-port={port} --local-dns-server={local_dns}"
	running := labtest.Must(labtest.Must(subject.FromTemplate("cloud", template, client.Fronts))(t).Start(subject.Place{Lab: l, Mode: lab.HTTPConnect}, subject.Settings{MgmtProxy: true}))(t)
	t.Cleanup(running.Stop)
	sidecar{running.Endpoints[client.Connect], t, l}.goes(lab.ViaMgmtProxy, client.Connect, client.HTTPS, "keystone.shared.test:443")
}

func TestTheAPIServerReachesNodesByName(t *testing.T) {
	t.Parallel()
	explains(t, "kube-apiserver/kegress.yaml", nil, map[string]string{
		"https://worker-1:10250": "tunnel", "https://10.96.0.7": "tunnel", "https://hooks.example.com": "tunnel-proxy", "https://authn.management.example": "direct",
	})
}

// 127.0.0.2 stands for the pod's address.
func TestADropInTakesAProbeAndServesOnlyItsPod(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	atPod := func(args string) (net.Conn, error) {
		s := startSidecar(t, subject.At(l, server), args, subject.Settings{})
		s.goes(lab.ViaTunnel, client.Connect, client.Echo, somewhere+":7")
		return client.Dial(strings.Replace(s.Address, "127.0.0.1", "127.0.0.2", 1))
	}
	for _, command := range []string{"konnectivity-socks5-proxy", "konnectivity-https-proxy"} {
		conn := labtest.Must(atPod(command))(t)
		_, _ = io.WriteString(conn, client.Request(client.Connect, somewhere+":7"))
		if got, err := io.ReadAll(conn); len(got) > 0 || os.IsTimeout(err) {
			t.Errorf("%s answered %q, %v", command, got, err)
		}
		_ = conn.Close()
	}
	labtest.Check(t, connectOn(labtest.Must(atPod("konnectivity-https-proxy --bind-address= --allow-clients=127.0.0.0/8"))(t)))
	labtest.Check(t, connectOn(labtest.Must(atPod("konnectivity-https-proxy --listen=127.0.0.2:{port}"))(t)))
	for _, args := range []string{"serve", "konnectivity-https-proxy --bind-address=127.0.0.1"} {
		if conn, err := atPod(args); err == nil {
			t.Errorf("%s listens beyond its address", args)
			_ = conn.Close()
		}
	}
}
