//go:build e2e

package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-ldap/ldap/v3"
	"golang.org/x/net/proxy"

	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/process"
)

const sidecar = "127.0.0.1:8090"

// What an origin answers, for each way.
const (
	byTunnel    = agentIP + ">" + originIP
	byProxy     = squidIP + ">" + originIP
	byMgmtProxy = mgmtSquidIP + ">" + cloudIP
)

func (w *world) serve(t *testing.T, mode, name, flags string, env ...string) *process.Process {
	p := w.start(t, "kegress-"+name+"-"+mode, nil, w.kegress+" serve --konnectivity-port=8190 --konnectivity-mode="+mode+
		" --ca-cert-path=DIR/ca.crt --tls-cert-path=DIR/client.crt --tls-key-path=DIR/client.key "+flags, append(env, "KUBECONFIG="+w.path("kubeconfig"))...)
	labtest.Check(t, p.Await(func() error {
		if strings.Count(p.Log(), `"mode":"`+mode) == 0 {
			return fmt.Errorf("%s is not serving", name)
		}
		return nil
	}))
	return p
}

func (w *world) curl(via, target string) (string, error) {
	out, err := exec.Command("curl", "-sS", "--max-time", "20", "--noproxy", "", "--cacert", w.path("ca.crt"), "-x", via, target).CombinedOutput()
	return string(out), err
}

func (w *world) get(via, target string) (string, error) {
	transport := &http.Transport{Proxy: http.ProxyURL(labtest.Must(url.Parse(via))(w)), TLSClientConfig: &tls.Config{RootCAs: w.ca.Pool}, DisableKeepAlives: true}
	resp, err := (&http.Client{Transport: transport, Timeout: 20 * time.Second}).Get(target)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

// goes checks a target's way with both clients, on both front ends.
func (w *world) goes(t *testing.T, target, want string) {
	t.Helper()
	for _, via := range []string{"http://" + sidecar, "socks5h://" + sidecar} {
		for name, fetch := range map[string]func(string, string) (string, error){"curl": w.curl, "net/http": w.get} {
			if got, err := fetch(via, target); got != want || err != nil {
				t.Errorf("%s to %s by %s: %.200q, %v; want %s", name, target, via, got, err, want)
			}
		}
	}
}

// says requires a Go client's error, which is all that an operator gets, to have text.
func (w *world) says(t *testing.T, via, target, text string) {
	t.Helper()
	if got, err := w.get("http://"+via, target); err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("%s: %q, %v; want an error with %q", target, got, err, text)
	}
}

func (w *world) works(target string) func() error {
	return func() error {
		_, err := w.get("http://"+sidecar, target)
		return err
	}
}

func TestRealNetworks(t *testing.T) {
	w := newWorld(t)
	w.startServers()
	w.write("kubeconfig", kubeconfig)
	for _, address := range []string{originIP + ":443", dnsIP + ":53", squidIP + ":3128", directoryIP + ":389"} {
		w.unreachable(address)
	}
	customer := (&url.URL{Scheme: "http", User: url.UserPassword("alice", proxyPassword), Host: "proxy.corp.test:3128"}).String()
	flags := "--http-proxy=" + customer + " --https-proxy=" + customer + " --no-proxy=.corp.test,.cluster.test,.svc,.apps,.cluster.local," + serviceIP + "/31 --connect-directly-to-cloud-apis" +
		" --forward=127.0.0.1:1389=ldap://dc.other.test --forward=127.0.0.1:1636=ldaps://dc.other.test"
	startAPI := sync.OnceFunc(w.startCluster)

	labtest.EachMode(t, func(t *testing.T, mode string) {
		// In the order of a new cluster: the sidecar first, the agent last.
		kegress := w.serve(t, mode, "main", flags, "HTTPS_PROXY="+mgmtSquidIP+":3128")
		w.says(t, sidecar, "https://idp.cluster.test", "konnectivity: unreachable")
		w.goes(t, "https://kegress-e2e.amazonaws.com", byMgmtProxy)
		w.goes(t, "http://kegress-e2e.amazonaws.com", cloudIP+">"+cloudIP)
		server := w.startKonnectivity(t, mode, onMutualTLS)
		startAPI()
		w.says(t, sidecar, "https://idp.cluster.test", "konnectivity: no agent")
		w.startAgent(t, server)
		labtest.Eventually(t, 2*time.Second, w.works("https://idp.cluster.test"))

		w.checkRoutes(t, kegress, func(flags string) *process.Process { return w.serve(t, mode, "anonymous", flags) })
		t.Run("silent link", func(t *testing.T) {
			sh(t, "nft", "add table inet cut; add chain inet cut in { type filter hook input priority 0; }; add rule inet cut in tcp dport 8190 drop")
			w.says(t, sidecar, "https://sso.corp.test", "konnectivity: unreachable")
			sh(t, "nft", "delete table inet cut")
			labtest.Eventually(t, 2*time.Second, w.works("https://sso.corp.test"))
		})
		kegress.Kill()
		for _, kind := range []gatewayKind{inAgentPod, asService, attached} {
			t.Run(kind.name, func(t *testing.T) {
				gateway := w.startGateway(t, kind)
				kegress := w.serve(t, mode, kind.name, flags+kind.flags)
				w.checkRoutes(t, kegress, func(flags string) *process.Process { return w.serve(t, mode, "anonymous-"+kind.name, flags+kind.flags) })
				gateway.carriedAll(t, kegress)
				gateway.process.Kill() // Squid logs a tunnel when it ends
				labtest.Eventually(t, 15*time.Second, func() error {
					if kind.name == attached.name && !strings.Contains(w.read("squid-access.log"), "CONNECT "+serverIP+":8091 alice") {
						return errors.New("the gateway did not go through the cluster's proxy")
					}
					return nil
				})
			})
		}
	})
	t.Run("deploy", func(t *testing.T) { w.checkManifests(t) })
	t.Run("inject", func(t *testing.T) { w.checkInject(t) })
	t.Run("kube-apiserver", func(t *testing.T) { w.checkAPIServerEgress(t) })
}

// checkRoutes takes each way through the tunnel. serveAnother starts a second sidecar.
func (w *world) checkRoutes(t *testing.T, kegress *process.Process, serveAnother func(flags string) *process.Process) {
	t.Run("web", func(t *testing.T) {
		for _, scheme := range []string{"http://", "https://"} {
			w.goes(t, scheme+"idp.cluster.test", byTunnel)
			w.goes(t, scheme+"login.public.test", byProxy)
			w.goes(t, scheme+"sso.corp.test", byTunnel) // and not Service sso in namespace corp
		}
		w.goes(t, "http://"+podIP, agentIP+">"+podIP) // a CIDR in NO_PROXY
		w.goes(t, "http://"+originIP, byProxy)
		if dns, squid := w.read("coredns.log"), w.read("squid-access.log"); !strings.Contains(dns, "A IN idp.cluster.test. tcp") ||
			!strings.Contains(squid, "CONNECT login.public.test:443 alice") || strings.Contains(squid, "corp.test") {
			t.Errorf("CoreDNS saw:\n%s\nSquid saw:\n%s", dns, squid)
		}
	})
	t.Run("services", func(t *testing.T) {
		w.goes(t, "https://web.apps.svc", agentIP+">"+serviceIP)
		w.goes(t, "http://web.apps", agentIP+">"+serviceIP)
		w.goes(t, "http://web.apps.svc.cluster.local", agentIP+">"+serviceIP)
		w.goes(t, "https://pods.apps.svc", agentIP+">"+podIP)
		w.goes(t, "https://outside.apps.svc", byTunnel)
	})
	t.Run("ldap", func(t *testing.T) { w.checkLDAP(t) })
	t.Run("ldapsearch", func(t *testing.T) { w.checkLDAPSearch(t) })
	t.Run("connect", func(t *testing.T) {
		for target, want := range map[string]string{"http://web.apps": agentIP + ">" + serviceIP, "http://login.public.test": byProxy} {
			got := sh(t, "sh", "-c", `printf 'GET / HTTP/1.0\r\n\r\n' | timeout 20 "$0" connect --running "$1"`, w.kegress, target)
			if !strings.HasSuffix(got, want) {
				t.Errorf("%s: %q, want %s", target, got, want)
			}
		}
	})
	t.Run("errors", func(t *testing.T) {
		w.says(t, sidecar, "https://login.public.test:8443", "customer-proxy: proxy 403")
		w.says(t, sidecar, "https://nowhere.public.test", "target: unreachable") // Squid does not say that it was DNS
		w.says(t, sidecar, "https://dc.other.test", "target: refused")           // as Squid tells it
		w.says(t, sidecar, "https://nowhere.corp.test", "dns: no such host")
		w.says(t, sidecar, "https://sso.corp.test:444", "target: refused")
		defer serveAnother("--serving-port=8099 --https-proxy=proxy.corp.test:3128").Kill()
		w.says(t, "127.0.0.1:8099", "https://login.public.test", "customer-proxy: proxy 407")
		if strings.Contains(kegress.Log(), "alice") {
			t.Error("the log has the proxy's credentials")
		}
	})
}

// checkLDAP binds as the OAuth server does. NO_PROXY does not list the directory.
func (w *world) checkLDAP(t *testing.T) {
	socks := labtest.Must(proxy.FromURL(&url.URL{Scheme: "socks5", Host: sidecar}, proxy.Direct))(t)
	secure := &tls.Config{ServerName: "dc.other.test", RootCAs: w.ca.Pool}
	before := strings.Count(w.read("slapd.log"), "ACCEPT from IP="+agentIP+":")
	for kind, port := range map[string]string{"ldap": "389", "starttls": "389", "ldaps": "636"} {
		conn := labtest.Must(socks.Dial("tcp", net.JoinHostPort("dc.other.test", port)))(t)
		if kind == "ldaps" {
			conn = tls.Client(conn, secure)
		}
		directory := ldap.NewConn(conn, kind == "ldaps")
		directory.Start()
		directory.SetTimeout(10 * time.Second)
		if kind == "starttls" {
			labtest.Check(t, directory.StartTLS(secure))
		}
		if err := directory.Bind("cn=admin,dc=test", "wrong"); !ldap.IsErrorWithCode(err, ldap.LDAPResultInvalidCredentials) {
			t.Errorf("%s with the wrong password: %v", kind, err)
		}
		labtest.Check(t, errors.Join(directory.Bind("cn=admin,dc=test", "secret"), directory.Close()))
	}
	if log := w.read("slapd.log"); strings.Count(log, "ACCEPT from IP="+agentIP+":") != before+3 || strings.Contains(log, squidIP+":") {
		t.Errorf("slapd was not called three times by the agent alone:\n%s", log)
	}
}

// checkLDAPSearch has OpenLDAP's client, which knows no proxy, use the forwarded ports.
func (w *world) checkLDAPSearch(t *testing.T) {
	before := strings.Count(w.read("slapd.log"), "ACCEPT from IP="+agentIP+":")
	// The certificate must name what the client asks for, so the hosts file has dc.other.test at 127.0.0.1.
	for _, server := range []string{"-H ldap://127.0.0.1:1389", "-H ldap://dc.other.test:1389 -ZZ", "-H ldaps://dc.other.test:1636"} {
		got := sh(t, strings.Fields("timeout 20 env LDAPTLS_CACERT="+w.path("ca.crt")+" ldapsearch -x -D cn=admin,dc=test -w secret -s base -b cn=Subschema cn "+server)...)
		if !strings.Contains(got, "cn: Subschema") {
			t.Errorf("ldapsearch %s:\n%s", server, got)
		}
	}
	if log := w.read("slapd.log"); strings.Count(log, "ACCEPT from IP="+agentIP+":") != before+3 {
		t.Errorf("slapd was not called three times from the agent's node:\n%s", log)
	}
}
