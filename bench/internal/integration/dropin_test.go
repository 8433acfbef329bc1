package integration

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

// visit is a visit, the way it must take ("" to fail), and what the agent must be asked to dial.
type visit struct {
	front    client.Front
	protocol client.Protocol
	target   string
	way      lab.Way
	dialled  string
}

// Each pod's arguments are HyperShift's own.
func TestHyperShiftPods(t *testing.T) {
	const (
		https = "konnectivity-https-proxy run --http-proxy {http_proxy} --https-proxy {https_proxy} --no-proxy {no_proxy}"
		socks = "konnectivity-socks5-proxy run"
		cloud = " --connect-directly-to-cloud-apis=true"
	)
	labtest.EachMode(t, func(t *testing.T, mode string) {
		l, server := labtest.Start(t, lab.TunnelOptions{Mode: mode})
		l.API.Set("olm", "catalog", lab.ServiceSpec{ClusterIP: "127.77.5.5"})
		web, raw := l.DirectPort(lab.HTTPS), l.DirectPort(lab.Raw)
		connect := func(target string, way lab.Way) visit { return visit{client.Connect, client.HTTPS, target, way, ""} }
		stream := func(target string, way lab.Way, dialled string) visit {
			return visit{client.SOCKS5, client.Echo, target, way, dialled}
		}
		for _, pod := range []struct {
			name, args string
			visits     []visit
		}{
			{"oauth-openshift https", https + cloud + " --prefer-ipv4=true", []visit{
				connect("a.cluster.test:443", lab.ViaTunnel), connect("a.public.test:443", lab.ViaTunnelProxy),
				{client.Forward, client.HTTP, "a.public.test:80", lab.ViaTunnelProxy, ""}, connect("lab.microsoftonline.com:"+web, lab.ViaMgmtProxy),
			}},
			{"oauth-openshift socks5", socks + " --resolve-from-guest-cluster-dns=true --resolve-from-management-cluster-dns=true", []visit{
				{client.SOCKS5, client.LDAPS, "dc.cluster.test:636", lab.ViaTunnel, lab.AddressOf("dc.cluster.test")},
				stream("only.mgmt.test:"+raw, lab.ViaDirect, ""), stream("next.shared.test:"+raw, lab.ViaTunnel, ""), stream("a.missing.test:7", "", ""),
			}},
			{"openshift-apiserver", `konnectivity-https-proxy run --http-proxy "" --https-proxy {https_proxy} --no-proxy {no_proxy}`, []visit{
				connect("lab.amazonaws.com:"+web, lab.ViaTunnelProxy), {client.Forward, client.HTTP, "a.shared.test:80", lab.ViaTunnel, ""},
				{client.Connect, client.Echo, "catalog.olm.svc:7", lab.ViaTunnel, "127.77.5.5:7"},
			}},
			{"ingress-operator", "konnectivity-https-proxy run" + cloud, []visit{
				connect("lab.us-east-1.elb.amazonaws.com:"+web, lab.ViaMgmtProxy), connect("canary.shared.test:443", lab.ViaTunnel),
			}},
			{"openshift-oauth-apiserver", socks + " --resolve-from-guest-cluster-dns=true", []visit{
				{client.SOCKS5, client.HTTPS, "idp.cluster.test:443", lab.ViaTunnel, ""}, stream("other.mgmt.test:"+raw, "", ""),
			}},
			{"cluster-network-operator", socks + " --disable-resolver=true", []visit{
				stream("proxy.corp.test:7", lab.ViaTunnel, "proxy.corp.test:7"), stream("catalog.olm.svc:7", "", "catalog.olm.svc:7"),
			}},
			{"OLM, catalog operator and packageserver", socks, []visit{
				stream("catalog.olm.svc:6443", lab.ViaTunnel, "127.77.5.5:6443"), stream("third.mgmt.test:6443", lab.ViaTunnel, "127.0.0.1:6443"),
				stream("b.cluster.test:7", "", ""),
			}},
		} {
			template := "KUBECONFIG={kubeconfig} HTTPS_PROXY={mgmt_proxy} " + labtest.Kegress(t) + " " + pod.args + labFlags
			s := labtest.Must(subject.FromTemplate(pod.name, template, client.Fronts))(t)
			running := labtest.Must(s.Start(subject.At(l, server), subject.Settings{MgmtProxy: true}))(t)
			for _, e := range pod.visits {
				token := strings.ReplaceAll(pod.name, " ", "-") + "/" + e.target + "."
				err := client.Visit{Protocol: e.protocol, Target: e.target, Token: token, Roots: l.OriginCA.Pool}.Through(e.front, running.Endpoints[e.front].Address)
				arrival, _ := l.Journal.Await(lab.Arrival, token, 0)
				if _, dialled := l.Journal.Await(lab.AgentDial, e.dialled, time.Second); (err == nil) != (e.way != "") || arrival.Way != e.way || !dialled {
					t.Errorf("%s: %+v came by %q with error %v; the agent dialled that: %t", pod.name, e, arrival.Way, err, dialled)
				}
			}
			running.Stop()
		}
	})
}

func TestExplainProbeCheckAndReady(t *testing.T) {
	labtest.EachMode(t, func(t *testing.T, mode string) {
		l, server := labtest.Start(t, lab.TunnelOptions{Mode: mode})
		s := labtest.Must(subject.Kegress(labtest.Kegress(t)))(t)
		running := labtest.Must(s.Start(subject.At(l, server), subject.Settings{Flags: "--admin-address={admin}"}))(t)
		defer running.Stop()
		e := running.Endpoints[client.Connect]
		// The server's own command line, under another verb.
		as := func(code int, verb string, wants ...string) {
			t.Helper()
			words := strings.Fields(verb)
			run(t, code, append(append([]string{e.Argv[0], words[0]}, e.Argv[2:]...), words[1:]...), e.Env, wants...)
		}
		as(0, "explain --probe https://a.public.test", "mtls ok", "dns ok", "agent ok", "proxy ok", "CONNECT a.public.test:443", "target-tls ok")
		as(0, "explain --probe -o json ldaps://a.cluster.test http://a.public.test", `"stage": "target-tls"`, `"stage": "http"`, `"route": "tunnel"`)
		as(1, "explain --probe https://forbidden.public.test", "proxy FAILED", "customer-proxy: proxy 403", "access rules")
		as(1, "explain --probe --probe-ca-path="+l.Path("ca.crt")+" https://a.corp.test", "target-tls FAILED", "--probe-ca-path")

		as(0, "check", "ok")
		labtest.Check(t, l.TunnelCA.IssueUntil(time.Now().Add(-time.Hour), "old").Write(l.Path("old")))
		as(1, "check --tls-cert-path="+l.Path("old.crt")+" --tls-key-path="+l.Path("old.key"), "the client certificate expired")
		as(1, "check --tls-key-path="+l.Path("old.key"), "client.crt and key", "does not match")

		labtest.Check(t, server.StopAgent())
		as(1, "explain --probe https://a.corp.test", "mtls ok", "agent FAILED", "konnectivity: no agent", "ready worker")
		as(0, "ready")
		as(0, "ready --admin-address=")
		e.Process.Signal(syscall.SIGTERM)
		labtest.Eventually(t, 5*time.Second, func() error {
			if !strings.Contains(e.Process.Log(), "shutting down") {
				return errors.New("the signal went unnoticed")
			}
			return nil
		})
		as(1, "ready", "503")
	})
}

func TestCloudAPIsOfEachCommand(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	start := func(command string) sidecar {
		return startSidecar(t, subject.At(l, server), command+" --connect-directly-to-cloud-apis=true"+proxyFlags, subject.Settings{MgmtProxy: true})
	}
	dropIn, serve := start("konnectivity-https-proxy run"), start("serve")
	const cloud, customers = lab.ViaMgmtProxy, lab.ViaTunnelProxy
	for _, c := range []struct {
		dropIn, serve lab.Way
		hosts         string
	}{
		{cloud, cloud, "sts.amazonaws.com a.c2s.ic.gov a.hci.ic.gov a.sc2s.sgov.gov login.microsoftonline.com management.azure.com iam.cloud.ibm.com"},
		{customers, cloud, "oauth2.googleapis.com ec2.us-east-1.api.aws a.api.aws.ic.gov a.api.aws.scloud a.api.cloud-aws.adc-e.uk " +
			"a.blob.core.windows.net a.vault.azure.net a.managedhsm.azure.net s3.us.cloud-object-storage.appdomain.cloud"},
		{cloud, customers, "a.us-east-1.elb.amazonaws.com a.eastus.cloudapp.azure.com"},
		{customers, customers, "accounts.google.com a.z1.web.core.windows.net a.s3-web.us.cloud-object-storage.appdomain.cloud"},
	} {
		for host := range strings.FieldsSeq(c.hosts) {
			dropIn.goes(c.dropIn, client.Connect, client.HTTPS, host+":443")
			serve.goes(c.serve, client.Connect, client.HTTPS, host+":443")
		}
	}
	for _, front := range []client.Front{client.SOCKS5, client.Connect} {
		dropIn.goes(cloud, front, client.LDAPS, "vpce-1.vpce.amazonaws.com:636")
		serve.goes(lab.ViaTunnel, front, client.LDAPS, "vpce-1.vpce.amazonaws.com:636")
	}
}

func TestDropInStartsWithAnyProxyURL(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	start := func(url string) sidecar {
		// With a fallback, and a target that every way can reach.
		args := "konnectivity-https-proxy run --fallback-direct --http-proxy={http_proxy} --no-proxy={no_proxy} --https-proxy='" + url + "'"
		return startSidecar(t, subject.At(l, server), args, subject.Settings{})
	}
	const proxy = lab.ProxyHost + ":" + lab.ProxyPort
	target := "idp.shared.test:" + l.DirectPort(lab.HTTPS)
	for _, url := range []string{"socks5://bob:secret@" + proxy, "http://bob:secret@", "http://" + lab.ProxyHost + ":99999", "http://a b", "http://a:1,http://bob:secret@b:1"} {
		s := start(url)
		s.logs(`"level":"WARN"`, "cannot be used")
		for _, front := range []client.Front{client.Connect, client.SOCKS5} {
			to := map[client.Front]string{client.Connect: target, client.SOCKS5: "idp.shared.test:443"}[front]
			if way, err := s.visit(front, client.HTTPS, to); way != "" || err == nil {
				t.Errorf("%s: a stream that needs it came by %q with error %v", url, way, err)
			}
			s.logs(to, `"result":"bad-config","hop":"customer-proxy"`)
		}
		s.goes(lab.ViaTunnel, client.Connect, client.HTTPS, "idp.corp.test:443")
		s.goes(lab.ViaTunnel, client.SOCKS5, client.LDAP, "dc.shared.test:389")
		s.goes(lab.ViaTunnelProxy, client.Forward, client.HTTP, "idp.shared.test:80")
		if log := s.Process.Log(); strings.Contains(log, "secret") {
			t.Errorf("the password is in the log:\n%s", log)
		}
		run(t, 1, slices.Concat([]string{s.Argv[0], "serve"}, s.Argv[3:]), s.Env, "URL for https")
		s.Process.Kill()
	}
	for _, path := range []string{"/proxy.pac", "/?x=1"} {
		s := start("http://" + proxy + path)
		s.logs(`"level":"WARN"`, "is ignored")
		s.goes(lab.ViaTunnelProxy, client.Connect, client.HTTPS, target)
	}
}
