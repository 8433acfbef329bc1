//go:build cluster

package cluster

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/pki"
)

// startOutside serves the identity providers and the clouds, and the management cluster's proxy.
func (n *node) startOutside() {
	labtest.Check(n, n.ca.Issue("login.acme.example", "gitlab.acme.example", proxiedCloud, directCloud).Write(n.path("outside")))
	routes := http.NewServeMux()
	for path, body := range map[string]string{
		"/.well-known/openid-configuration": `{"issuer": "https://login.acme.example", "jwks_uri": "https://login.acme.example/keys", "token_endpoint": "https://login.acme.example/token"}`,
		"/keys":                             `{"keys": [{"kty": "RSA", "n": "AQAB", "e": "AQAB"}]}`, "/token": "token",
	} {
		routes.HandleFunc("login.acme.example"+path, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
	}
	mockClouds(routes)
	n.serve("443", routes, "outside")
	n.serve("3128", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		far, dialErr := net.Dial("tcp", nodeIP+":443")
		near, _, err := http.NewResponseController(w).Hijack()
		if errors.Join(dialErr, err) != nil {
			return
		}
		defer far.Close()
		defer near.Close()
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(far, near) }()
		_, _ = io.Copy(near, far)
	}), "")
}

func (n *node) secret(namespace, name string, pair pki.Pair) {
	labtest.Check(n, pair.Write(n.path(name)))
	n.sh(fmt.Sprintf("kubectl -n %s create secret tls %s --cert %[2]s.crt --key %[2]s.key --dry-run=client -o yaml | kubectl apply -f -", namespace, name))
}

func (n *node) startControlPlane() {
	n.sh(`for name in clusters-acme openshift-dns kegress; do kubectl create namespace $name; done
		kubectl label namespace clusters-acme hypershift.openshift.io/hosted-control-plane=true
		kubectl -n clusters-acme create secret generic service-network-admin-kubeconfig --from-file kubeconfig
		for name in clusters-acme kube-system; do kubectl -n $name create configmap konnectivity-ca-bundle --from-file ca.crt; done
		kubectl -n clusters-acme create configmap idp-ca --from-file ca.crt
		kubectl create -f $REPO/bench/cluster/testdata/crds.yaml`)
	n.secret("clusters-acme", "konnectivity-server", n.ca.Issue("konnectivity-server-local", "172.31.0.91"))
	n.secret("clusters-acme", "konnectivity-client", n.ca.IssueToClient("konnectivity-client"))
	n.secret("kube-system", "konnectivity-agent", n.ca.IssueToClient("konnectivity-agent"))
	n.sh(`kubectl apply -f $REPO/bench/cluster/testdata/hosted.yaml -f $REPO/bench/cluster/testdata/providers.yaml
		kubectl apply --server-side $(printf -- '-f %s ' $OCM/addon/v1alpha1/*.crd.yaml $OCM/cluster/v1beta?/*.crd.yaml)
		kubectl -n clusters-acme rollout status deployment`)
	labtest.Eventually(n, patience, logIn)
}

const webhookHost = "kegress-inject.kegress.svc"

// playServiceCA does what OpenShift would for the webhook's certificate.
func (n *node) playServiceCA() {
	n.sh(fmt.Sprintf(`kubectl patch mutatingwebhookconfiguration kegress-inject --type=json --patch '[{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": %q}]'`,
		base64.StdEncoding.EncodeToString(n.ca.PEM)))
}

var user = &http.Client{Timeout: 15 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

func logIn() error {
	resp, err := user.Get("http://172.31.0.64:6443/login")
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if body, _ := io.ReadAll(resp.Body); string(body) != "token" {
		return fmt.Errorf("a login got %q", body)
	}
	return nil
}

// keepLoggingIn fails the test for each login that fails, until stop is called.
func (n *node) keepLoggingIn() (stop func()) {
	var wg sync.WaitGroup
	var stopped atomic.Bool
	made := 0
	wg.Go(func() {
		for ; !stopped.Load(); time.Sleep(100 * time.Millisecond) {
			made++
			wg.Go(func() {
				if err := logIn(); err != nil {
					n.Errorf("at %s, %v", time.Now().Format(time.TimeOnly), err)
				}
			})
		}
	})
	return func() {
		stopped.Store(true)
		wg.Wait()
		n.Logf("%d logins were made", made)
	}
}
