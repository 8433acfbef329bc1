package inject

import (
	"net/url"
	"strings"
	"testing"

	"golang.org/x/net/http/httpproxy"
)

func cloudPod(command string) string {
	return `spec:
  initContainers: [{name: cloud-token-minter, command: [/usr/bin/control-plane-operator, token-minter]}]
  containers:
  - name: cloud-controller-manager
    command: [` + command + `]
    env:
    - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
    - {name: HTTPS_PROXY, value: "http://management.test:3128"}
    - {name: no_proxy, value: .private.test}
`
}

// Nothing is dialled: it asks Go's own rule, which each cloud's SDK follows.
func TestACloudControllerGetsASidecarWhereThatIsAsked(t *testing.T) {
	for cloud, command := range cloudControllers {
		controller, settings := cloudPod(command), "{metrics: true, cloud-controllers: ["+cloud+"]}"
		if got, _ := admit(t, controller, "", nil); got != asJSON(t, controller) {
			t.Error("unasked:", got)
		}
		got, _ := admit(t, controller, settings, nil)
		p, _ := ParsePod([]byte(got))
		s, c := p.Spec.InitContainers[0], p.Spec.Containers[0]
		if s.Image != image || s.value("HTTPS_PROXY") != "http://management.test:3128" || len(s.Ports) != 1 || len(c.Env) != 4 {
			t.Fatal(got)
		}
		proxyFor := (&httpproxy.Config{HTTPProxy: c.value("HTTP_PROXY"), NoProxy: c.value("NO_PROXY")}).ProxyFunc()
		for want, hosts := range map[bool]string{
			true: "ec2.eu-west-1.amazonaws.com management.azure.com compute.googleapis.com keystone.test:5000 iam.cloud.ibm.com",
			false: `kube-apiserver:6443 a.private.test 169.254.169.254 169.254.170.23 [fd00:ec2::254] [fd00:ec2::23] 168.63.129.16 metadata
				metadata.google.internal metadata.google.internal. [fd20:ce::254] [fe80::a9fe:a9fe] api.metadata.cloud.ibm.com`,
		} {
			for host := range strings.FieldsSeq(hosts) {
				if proxy, _ := proxyFor(&url.URL{Scheme: "http", Host: host}); (proxy != nil) != want {
					t.Errorf("%s: %s would go by %v", cloud, host, proxy)
				}
			}
		}
		if again, _ := admit(t, got, settings, nil); again != got || !strings.Contains(got, "fieldRef") {
			t.Error("a second pass gave", again)
		}
	}
}

func TestACloudSidecarStartsInAPodThatRunsAsRoot(t *testing.T) {
	for user, want := range map[string]bool{"0": true, "1001": false} {
		got, _ := admit(t, cloudPod(cloudControllers["gcp"])+"  securityContext: {runAsUser: "+user+"}", "cloud-controllers: [gcp]", nil)
		if strings.Contains(got, `"runAsUser":65532`) != want || !strings.Contains(got, `"runAsNonRoot":true`) {
			t.Error(got)
		}
	}
}
