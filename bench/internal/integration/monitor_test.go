package integration

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/subject"
)

const monitoring = "serve --monitor-interval=1s --dns-server={dns} "

// page returns the body of a path at the admin address.
func (s sidecar) page(path string) string {
	s.t.Helper()
	labtest.Eventually(s.t, patience, process.Listening("tcp", s.Admin))
	return labtest.Must(get(&http.Transport{DisableKeepAlives: true}, "http://"+s.Admin+path))(s.t)
}

// clientSeries returns kegress's series, but for the monitor's.
func (s sidecar) clientSeries() []string {
	return slices.DeleteFunc(strings.Split(s.page("/metrics"), "\n"), func(line string) bool {
		return !strings.HasPrefix(line, "kegress_") || strings.HasPrefix(line, "kegress_monitor_")
	})
}

func (s sidecar) monitorIsUp(target string) {
	s.t.Helper()
	s.metricIs(fmt.Sprintf("kegress_monitor_up{target=%q}", target), 1)
}

func (s sidecar) monitorFails(target, hop, cause string) {
	s.t.Helper()
	s.metricIs(fmt.Sprintf("kegress_monitor_failing{cause=%q,hop=%q,target=%q}", cause, hop, target), 1)
	s.metricIs(fmt.Sprintf("kegress_monitor_up{target=%q}", target), 0)
}

func TestMonitorSeesWhatTheCountersDoNot(t *testing.T) {
	t.Parallel()
	const trusted, untrusted = "ldaps://dc.corp.test", "https://" + somewhere // the lab's certificates name no such address
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	s := startSidecar(t, subject.At(l, server), monitoring+"--konnectivity-spares=0 --monitor-ca-path={proxy_ca} --monitor="+trusted+","+untrusted, subject.Settings{})
	s.goes(lab.ViaTunnel, client.SOCKS5, client.Echo, somewhere+":7")
	s.logs(`"msg":"connection"`)
	s.metricIs("kegress_tunnel_up", 1)
	before := s.clientSeries()

	s.monitorIsUp(trusted)
	s.monitorFails(untrusted, "target", "tls-failure")
	server.Agent().Signal(syscall.SIGSTOP)
	// A probe that is already past the agent must time out first.
	labtest.Eventually(t, time.Minute, func() error {
		_, err := s.metric(`kegress_monitor_failing{cause="timeout",hop="agent",target="` + trusted + `"}`)
		return err
	})
	s.monitorFails(trusted, "agent", "timeout")
	if ready := s.page("/readyz"); ready != "ok" {
		t.Errorf("/readyz says %q", ready)
	}
	server.Agent().Signal(syscall.SIGCONT)
	s.monitorIsUp(trusted)

	if after := s.clientSeries(); !slices.Equal(before, after) {
		t.Errorf("probes changed the clients' series from\n%s\nto\n%s", strings.Join(before, "\n"), strings.Join(after, "\n"))
	}
	if log := s.Process.Log(); strings.Count(log, `"msg":"connection"`) != 1 || strings.Count(log, `"result":"timeout","hop":"agent"`) > 2 {
		t.Errorf("want one connection, and the frozen agent once for each target:\n%s", log)
	}
}

func TestMonitorFollowsAReloadAndKeepsSecrets(t *testing.T) {
	t.Parallel()
	const target = "https://idp.corp.test/login"
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	write := func(name, text string) { labtest.Check(t, os.WriteFile(l.Path(name), []byte(text), 0o600)) }
	write("monitor-ca.crt", string(l.TunnelCA.PEM))
	write("config.yaml", "no-proxy: .other.test")
	s := startSidecar(t, subject.At(l, server), monitoring+"--config={dir}/config.yaml --monitor-ca-path={dir}/monitor-ca.crt"+
		" --monitor=https://hidden-user:hidden-password@idp.corp.test/login?hidden-query#hidden-fragment", subject.Settings{})
	s.monitorFails(target, "target", "tls-failure")
	write("monitor-ca.crt", string(l.OriginCA.PEM))
	s.monitorIsUp(target)
	if metrics := s.page("/metrics"); strings.Contains(metrics, "kegress_monitor_failing") {
		t.Errorf("the failure is still exported:\n%s", metrics)
	}
	s.metricIs(`kegress_reloads_total{result="ok"}`, 1)
	write("config.yaml", "https-proxy: http://"+lab.ProxyHost+":"+lab.ProxyAuthPort)
	s.monitorFails(target, "customer-proxy", "proxy-407")
	s.logs(`"msg":"monitor"`, "proxy-407")
	for _, text := range []string{s.page("/metrics"), s.page("/config"), s.Process.Log()} {
		if strings.Contains(text, "hidden") || !strings.Contains(text, target) {
			t.Errorf("want the target without its secrets in:\n%s", text)
		}
	}
}

func TestMonitorNeverFallsBack(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	port := ":" + l.DirectPort(lab.LDAPS)
	shared, local := "dc."+lab.SharedZone+port, "dc."+lab.MgmtZone+port
	s := startSidecar(t, subject.At(l, server), monitoring+"--resolve-from-management-cluster-dns --monitor-ca-path={proxy_ca} --monitor=ldaps://"+shared+",ldaps://"+local, subject.Settings{})
	s.monitorIsUp("ldaps://" + shared)
	s.goes(lab.ViaDirect, client.SOCKS5, client.LDAPS, local)
	s.monitorFails("ldaps://"+local, "dns", "no-such-host")
	labtest.Check(t, server.StopAgent())
	s.goes(lab.ViaDirect, client.SOCKS5, client.LDAPS, shared)
	s.monitorFails("ldaps://"+shared, "konnectivity", "no-agent")
	s.metricIs("kegress_fallbacks_total", 2)
}

func TestMonitorIsOffByDefault(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	before := len(l.Journal.Find(lab.AgentDial, ""))
	s := startSidecar(t, subject.At(l, server), monitoring, subject.Settings{})
	time.Sleep(2 * time.Second) // two intervals
	if metrics, dials := s.page("/metrics"), l.Journal.Find(lab.AgentDial, ""); strings.Contains(metrics, "kegress_monitor") || len(dials) != before {
		t.Errorf("it dialled %q and exports:\n%s", dials, metrics)
	}
	s.goes(lab.ViaTunnel, client.SOCKS5, client.Echo, somewhere+":7")
}

func TestMonitorRefusesBadSettings(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string]string{
		"--monitor=idp.test":                           "item 1",
		"--monitor=user:hidden@idp.test:389":           "item 1",
		"--monitor=https://user:hidden,x@idp.test":     "item 1",
		"--monitor=https://user:12/hidden@idp.test":    "item 1",
		"--monitor=https://a.test/?x=1,y:hidden":       "item 2",
		"--monitor=http://a.test?hidden,http://a.test": "http://a.test twice",
		"--monitor=" + strings.Repeat("a.test:1,", 17): "at most 16",
		"--monitor-interval=999ms":                     "at least 1s",
		"--monitor-interval=0":                         "more than zero",
		"--monitor-ca-path=" + t.TempDir() + "/none":   "--monitor-ca-path",
		"--metrics-address=8091":                       "host:port",
	} {
		if out := run(t, 1, []string{labtest.Kegress(t), "check", "--konnectivity-mode=none", flag}, []string{}, want); strings.Contains(out, "hidden") {
			t.Errorf("%s: it shows a secret: %s", flag, out)
		}
	}
}

func TestMetricsAddressServesNothingElse(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	public := "127.0.0.1:" + labtest.Must(process.FreePort())(t)
	s := startSidecar(t, subject.At(l, server), "serve --admin-pprof --metrics-address="+public, subject.Settings{})
	s.logs(`"msg":"serving"`)
	web := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}
	for path, status := range map[string]int{"/healthz": 200, "/readyz": 200, "/metrics": 200, "/config": 404, "/connections": 404, "/debug/pprof/": 404} {
		for address, want := range map[string]int{public: status, s.Admin: 200} {
			resp := labtest.Must(web.Get("http://" + address + path))(t)
			if _ = resp.Body.Close(); resp.StatusCode != want {
				t.Errorf("%s%s answered %d, want %d", address, path, resp.StatusCode, want)
			}
		}
	}
}
