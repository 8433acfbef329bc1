package kube

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/resolver"
)

const token = "secret-token"

// cluster is an API server, and a Client whose kubeconfig is not written yet.
type cluster struct {
	*testing.T
	server *httptest.Server
	client *Client
}

func newCluster(t *testing.T, handler http.HandlerFunc) cluster {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return cluster{t, server, &Client{Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}}
}

// echoToken answers with the bearer token as the externalName.
func echoToken(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, `{"spec": {"externalName": %q}}`, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
}

// kubeconfig takes the user's fields, in YAML.
func (c cluster) kubeconfig(user string) string {
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.server.Certificate().Raw})
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: %q, certificate-authority-data: %s}}]
users:
- {name: u, user: {%s}}
`, c.server.URL, base64.StdEncoding.EncodeToString(ca), user)
}

// replace swaps a file in, as the kubelet does.
func (c cluster) replace(path, text string) {
	c.Helper()
	if err := errors.Join(os.WriteFile(path+".new", []byte(text), 0o600), os.Rename(path+".new", path)); err != nil {
		c.Fatal(err)
	}
}

func (c cluster) write(kubeconfig string) { c.replace(c.client.Kubeconfig, kubeconfig) }

func (c cluster) service() (resolver.Service, error) {
	ctx, cancel := context.WithTimeout(c.Context(), 10*time.Second)
	defer cancel()
	return c.client.Service(ctx, "shop", "web")
}

func (c cluster) wantToken(want string) {
	c.Helper()
	if service, err := c.service(); err != nil || service.ExternalName != want {
		c.Errorf("the server saw the token %q, %v; want %q", service.ExternalName, err, want)
	}
}

func (c cluster) wantError(cause string) {
	c.Helper()
	_, err := c.service()
	if err == nil || errors.Is(err, resolver.ErrNoService) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), token) {
		c.Errorf("got %v; want an error about %q, without the token", err, cause)
	}
}

func TestKindsOfService(t *testing.T) {
	for spec, want := range map[string]string{
		`{"clusterIP": "172.30.0.7"}`:                                       "{[172.30.0.7] }",
		`{"clusterIP": "fd02::7", "clusterIPs": ["fd02::7", "172.30.0.7"]}`: "{[fd02::7 172.30.0.7] }",
		`{"clusterIP": "None", "clusterIPs": ["None"]}`:                     "{[] }",
		`{"type": "ExternalName", "externalName": "db.corp.test"}`:          "{[] db.corp.test}",
		`{"clusterIPs": ["172.30.0.7"], "externalIPs": ["198.51.100.1"]}`:   "{[172.30.0.7] }",
	} {
		c := newCluster(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodGet || r.URL.Path != "/api/v1/namespaces/shop/services/web" || r.Header.Get("Accept") != "application/json" {
				t.Errorf("asked %s %s, accepting %s", r.Method, r.URL, r.Header.Get("Accept"))
			}
			fmt.Fprintf(w, `{"kind": "Service", "spec": %s}`, spec)
		})
		c.write(c.kubeconfig("token: " + token))
		if service, err := c.service(); err != nil || fmt.Sprint(service) != want {
			t.Errorf("%s: got %v, %v; want %s", spec, service, err, want)
		}
	}
}

func TestMissingService(t *testing.T) {
	c := newCluster(t, http.NotFound)
	c.write(c.kubeconfig("token: " + token))
	if _, err := c.service(); !errors.Is(err, resolver.ErrNoService) {
		t.Errorf("got %v", err)
	}
}

func TestBadAnswers(t *testing.T) {
	for _, answer := range []struct {
		status      int
		body, cause string
	}{
		{http.StatusUnauthorized, token, "401 Unauthorized"},
		{http.StatusForbidden, token, "403 Forbidden"},
		{http.StatusServiceUnavailable, token, "503 Service Unavailable"},
		{http.StatusFound, token, "302 Found"},
		{http.StatusOK, "<html>" + token, "the API server's answer"},
		{http.StatusOK, `{"spec": {"externalName": "` + strings.Repeat("a", maxService) + `"}}`, "larger than 2 MiB"},
	} {
		c := newCluster(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(answer.status)
			fmt.Fprint(w, answer.body)
		})
		c.write(c.kubeconfig("token: " + token))
		c.wantError(answer.cause)
	}
}

func TestSilentServer(t *testing.T) {
	// Not until the client leaves: the empty reply could overtake its close.
	c := newCluster(t, func(http.ResponseWriter, *http.Request) { <-t.Context().Done() })
	c.write(c.kubeconfig("token: " + token))
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := c.client.Service(ctx, "shop", "web"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestServerIsVerified(t *testing.T) {
	c := newCluster(t, echoToken)
	c.write(strings.Replace(c.kubeconfig("token: "+token), "server:", "tls-server-name: other.test, server:", 1))
	c.wantError("other.test")
}

func TestKubeconfigComesLateAndRotates(t *testing.T) {
	c := newCluster(t, echoToken)
	c.wantError("no such file")
	c.write("kind: Config\nusers: a: " + token)
	c.wantError("line 2")
	for _, next := range []string{"one", "two"} {
		c.write(c.kubeconfig("token: " + next))
		c.wantToken(next)
	}
}

func TestTokenFileRotates(t *testing.T) {
	c := newCluster(t, echoToken)
	c.write(c.kubeconfig("tokenFile: token"))
	for _, next := range []string{"one", "two"} {
		c.replace(filepath.Join(filepath.Dir(c.client.Kubeconfig), "token"), next)
		c.wantToken(next)
	}
}

func TestSeveralKubeconfigs(t *testing.T) {
	c := newCluster(t, echoToken)
	first, second := c.client.Kubeconfig, c.client.Kubeconfig+"2"
	c.client.Kubeconfig = first + string(filepath.ListSeparator) + second
	c.replace(second, c.kubeconfig("token: second"))
	c.wantToken("second")
	c.replace(first, c.kubeconfig("token: first"))
	c.wantToken("first")
}

func TestBadKubeconfig(t *testing.T) {
	for name, spoil := range map[string]func(good string) string{
		"empty":         func(string) string { return "" },
		"cut short":     func(good string) string { return strings.TrimSuffix(good, "}}\n") },
		"only a token":  func(string) string { return token },
		"another kind":  func(good string) string { return strings.Replace(good, "kind: Config", "kind: Secret", 1) },
		"no context":    func(good string) string { return strings.Replace(good, "current-context: c", "current-context: d", 1) },
		"user twice":    func(good string) string { return good + "- {name: u, user: {token: " + token + "}}\n" },
		"token as list": func(good string) string { return strings.Replace(good, token, "["+token+"]", 1) },
		"token as key":  func(good string) string { return strings.Replace(good, token, "{{"+token+"}}", 1) },
		"bad CA":        func(good string) string { return strings.Replace(good, "-data: ", "-data: AAAA", 1) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, echoToken)
			good := c.kubeconfig("token: " + token)
			c.write(spoil(good))
			c.wantError(c.client.Kubeconfig)
			if c.client.Check() == nil {
				t.Error("Check passed")
			}
			c.write(good)
			c.wantToken(token)
			c.write(spoil(good))
			c.wantToken(token)
			c.write(c.kubeconfig("token: mended"))
			c.wantToken("mended")
		})
	}
}

func TestKubeconfigRemoved(t *testing.T) {
	c := newCluster(t, echoToken)
	c.write(c.kubeconfig("token: " + token))
	if err := errors.Join(c.client.Check(), os.Remove(c.client.Kubeconfig)); err != nil {
		t.Fatal(err)
	}
	c.wantToken(token)
}

func TestTokenThatNoHeaderCanCarry(t *testing.T) {
	c := newCluster(t, echoToken)
	c.write(c.kubeconfig(`token: "` + token + `\n"`))
	c.wantError("Authorization")
}
