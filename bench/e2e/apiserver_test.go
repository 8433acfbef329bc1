//go:build e2e

package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/process"
)

// example returns a file of deploy/kube-apiserver, with this world's paths and names.
func (w *world) example(name string) string {
	return strings.NewReplacer(
		"/etc/kegress/", "DIR/", "/run/kegress/", "DIR/", "/run/konnectivity/", "DIR/",
		"login.example.com", issuerHost, "corp.example", "corp.test", "10.96.0.10", dnsIP, "10.96.0.0/12", serviceIP+"/31",
	).Replace(string(labtest.Must(os.ReadFile("../../deploy/kube-apiserver/" + name))(w)))
}

// askAPI asks as the token's user, or without one as the administrator.
func (w *world) askAPI(method, path, token, body string) (string, error) {
	req := labtest.Must(http.NewRequest(method, "https://127.0.0.1:6443"+path, strings.NewReader(body)))(w)
	req.Header.Set("Content-Type", "application/json")
	secure := &tls.Config{RootCAs: w.ca.Pool}
	if token == "" {
		secure.Certificates = []tls.Certificate{labtest.Must(tls.LoadX509KeyPair(w.path("client.crt"), w.path("client.key")))(w)}
	} else {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: secure, DisableKeepAlives: true}, Timeout: 20 * time.Second}).Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode/100 != 2 {
		err = fmt.Errorf("%s: %s", resp.Status, text)
	}
	return string(text), err
}

// refuseAdmission is a webhook that gives its caller's way as the reason.
func refuseAdmission(w http.ResponseWriter, r *http.Request) {
	var review struct{ Request struct{ UID string } }
	_ = json.NewDecoder(r.Body).Decode(&review) // the API server refuses a wrong UID
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Connection", "close") // kegress logs a stream when it ends
	fmt.Fprintf(w, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":%q,"allowed":false,"status":{"message":%q}}}`,
		review.Request.UID, strings.Replace(wayOf(r), ">", " called ", 1))
}

const webhook = `apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: e2e}
webhooks:
- name: e2e.kegress.test
  admissionReviewVersions: [v1]
  sideEffects: None
  objectSelector: {matchLabels: {ask: webhook}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
  clientConfig: {service: {namespace: apps, name: web, path: /admit}, caBundle: %s}
- name: url.kegress.test
  admissionReviewVersions: [v1]
  sideEffects: None
  objectSelector: {matchLabels: {ask: url}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
  clientConfig: {url: "https://login.public.test/admit", caBundle: %[1]s}
`

// checkAPIServerEgress runs deploy/kube-apiserver. The API server is on the Unix socket already.
func (w *world) checkAPIServerEgress(t *testing.T) {
	server := w.startKonnectivity(t, lab.GRPC, onUnixSocket)
	agent := w.startAgent(t, server)
	restart := func() {
		server.Kill()
		agent.Kill()
		server = w.startKonnectivity(t, lab.GRPC, onUnixSocket)
		agent = w.startAgent(t, server)
	}
	labtest.Check(t, os.WriteFile(w.path("webhook.yaml"), fmt.Appendf(nil, webhook, base64.StdEncoding.EncodeToString(w.ca.PEM)), 0o644))
	w.kubectl("create", "-f", w.path("webhook.yaml"), "-f", w.write("pod.yaml", podOnNode))
	w.write("proxy-credentials", "alice:"+proxyPassword)

	onSocket := w.example("kegress.yaml")
	// As the comment in the selector's file says.
	onTLS := regexp.MustCompile(`(?m)^listen:.*`).ReplaceAllString(onSocket, "")
	for _, line := range regexp.MustCompile(`(?m)^#   (.*\n)`).FindAllStringSubmatch(w.example("egress-selector-tls.yaml"), -1) {
		onTLS += line[1]
	}
	for _, c := range []struct {
		name, config, selector, client string
		gateway                        gatewayKind
	}{
		{"unix", onSocket, "", `"client":"unix://`, gatewayKind{}},
		{"unix-gateway", onSocket, "", `"client":"unix://`, asService},
		{"tls", onTLS, "egress-selector-tls.yaml", `"client_name":"client"`, gatewayKind{}},
		{"tls-gateway", onTLS, "", `"client_name":"client"`, inAgentPod},
	} {
		t.Run(c.name, func(t *testing.T) {
			withGateway, gateway := c.gateway.name != "", gateway{}
			if withGateway {
				gateway = w.startGateway(t, c.gateway)
			}
			kegress := w.start(t, "kegress-"+c.name, nil, w.kegress+" serve --config="+w.write("kegress.yaml", c.config)+c.gateway.flags)
			labtest.Check(t, kegress.Await(logged(kegress, `"serving"`)))
			if c.selector != "" {
				w.startAPIServer(c.selector)
			}
			w.checkToken(t, c.name)
			w.checkWebhook(t)
			labtest.Eventually(t, 10*time.Second, logged(kegress, c.client, `"target":"`+issuerHost+`:443"`, `"route":"tunnel-proxy"`))
			labtest.Eventually(t, 10*time.Second, logged(kegress, c.client, `"target":"`+serviceIP+`:443"`, `"route":"tunnel"`))
			if c.name == "unix" {
				w.readsLogAfterAPause(t)
			}
			if outlived := w.followsLogThrough(t, restart); outlived != withGateway {
				t.Errorf("kubectl logs outlived the server and the agent: %t", outlived)
			}
			if withGateway {
				gateway.carriedAll(t, kegress)
			}
		})
	}
}

// logged returns a check that p has written a line with all the parts.
func logged(p *process.Process, parts ...string) func() error {
	return func() error {
		for line := range strings.Lines(p.Log()) {
			found := true
			for _, part := range parts {
				found = found && strings.Contains(line, part)
			}
			if found {
				return nil
			}
		}
		return fmt.Errorf("no line with %q", parts)
	}
}

func (w *world) checkToken(t *testing.T, user string) {
	const connect, fetch = "CONNECT " + issuerHost + ":443 alice", "/.well-known/keys " + byProxy
	connects, fetches := strings.Count(w.read("squid-access.log"), connect), strings.Count(w.read("origin.log"), fetch)
	token := w.newToken(t, user)
	// The API server tries its issuer's discovery every 10 s.
	labtest.Eventually(t, 30*time.Second, func() error {
		got, err := w.askAPI(http.MethodPost, "/apis/authentication.k8s.io/v1/selfsubjectreviews", token, "{}")
		if err == nil && !strings.Contains(got, `"oidc:`+user+`"`) {
			t.Fatalf("the token's user is %s", got)
		}
		return err
	})
	labtest.Eventually(t, 10*time.Second, func() error {
		if squid, origin := w.read("squid-access.log"), w.read("origin.log"); strings.Count(squid, connect) == connects || strings.Count(origin, fetch) == fetches {
			return fmt.Errorf("the key did not come through Squid, which saw:\n%s\nThe issuer saw:\n%s", squid, origin)
		}
		return nil
	})
}

func (w *world) checkWebhook(t *testing.T) {
	for label, want := range map[string]string{"webhook": agentIP + " called " + serviceIP, "url": strings.Replace(byProxy, ">", " called ", 1)} {
		labtest.Eventually(t, 10*time.Second, func() error {
			got, err := w.askAPI(http.MethodPost, "/api/v1/namespaces/apps/configmaps?dryRun=All", "", `{"metadata":{"name":"e2e","labels":{"ask":"`+label+`"}}}`)
			if !strings.Contains(got, want) {
				return fmt.Errorf("the answer lacks %q: %s, %w", want, got, err)
			}
			return nil
		})
	}
}
