package conformance

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/pki"
	"github.com/kegress/kegress/bench/internal/subject"
)

// reloadTime is how soon a changed file must be in force.
const reloadTime = 3 * time.Second

// mount writes files as the kubelet does: into a new directory, to which it
// then swings the ..data link. It returns the directory that has the files' names.
func (t *T) mount(files map[string][]byte) string {
	dir := t.lab.Path(t.id)
	version := filepath.Join(dir, ".."+t.token())
	err := os.MkdirAll(version, 0o700)
	for name, data := range files {
		_ = os.Symlink("..data/"+name, filepath.Join(dir, name)) // there already, after the first time
		err = errors.Join(err, os.WriteFile(filepath.Join(version, name), data, 0o600))
	}
	t.ok(errors.Join(err, os.Symlink(version, dir+"/..new"), os.Rename(dir+"/..new", dir+"/..data")), "a volume")
	return dir
}

func (t *T) mountIdentity(ca []byte, pair pki.Pair) {
	dir := t.mount(map[string][]byte{"ca.crt": ca, "tls.crt": pair.Cert, "tls.key": pair.Key})
	t.flags = fmt.Sprintf("--admin-address={admin} --ca-cert-path=%s/ca.crt --tls-cert-path=%[1]s/tls.crt --tls-key-path=%[1]s/tls.key", dir)
}

func lifecycleCases() []Case { return slices.Concat(reloadCases(), shutdownCases(), reportingCases()) }

func reloadCases() []Case {
	good := func(t *T) { t.mountIdentity(t.lab.TunnelCA.PEM, t.lab.Client) }
	identityEnds := func(id, reason string, change func(*T)) Case {
		return check("lifecycle/"+id, Choice, reason, func(t *T) {
			open, _ := t.echoing()
			t.ok(together(6, func(int) error { return t.tryReach(t.name()) }), "streams, which leave spares and a session")
			change(t)
			t.eventually(reloadTime, "new streams to fail", func() error {
				if t.tryReach(t.name()) == nil {
					return errors.New("they work")
				}
				return nil
			})
			t.refused(t.fails(client.Echo, t.name()+":7"), http.StatusBadGateway, "tls failure", 0)
			t.exchange(open, "still here", "still here")
			t.mountIdentity(t.lab.TunnelCA.PEM, t.lab.TunnelCA.Issue("renewed"))
			t.eventually(reloadTime, "new streams to work", func() error { return t.tryReach(t.name()) })
		}).ofKegress().after(good)
	}
	config := func(t *T, text string) {
		t.flags = "--admin-address={admin} --config=" + t.mount(map[string][]byte{"config.yaml": []byte(text)}) + "/config.yaml"
	}
	credentials := func(t *T, password string) {
		t.flags = "--proxy-credentials-file=" + t.mount(map[string][]byte{"auth": []byte(lab.ProxyUser + ":" + password + "\r\n")}) + "/auth"
	}
	return []Case{
		identityEnds("certificate-reload", "A new certificate replaces the old one, its sessions and its spares; open streams live on.", func(t *T) {
			t.mountIdentity(t.lab.TunnelCA.PEM, t.lab.OriginCA.Issue("stranger"))
		}),
		identityEnds("ca-reload", "So does a new CA.", func(t *T) { t.mountIdentity(t.lab.OriginCA.PEM, t.lab.Client) }),
		check("lifecycle/bad-certificate-file", Choice, "A bad file keeps the last good identity, and says so.", func(t *T) {
			t.mountIdentity(t.lab.TunnelCA.PEM, pki.Pair{Cert: []byte("half a file"), Key: t.lab.Client.Key})
			t.logged("reload failed", "tls.crt")
			t.metricIs("kegress_last_reload_successful", 0)
			t.reach(t.name())
		}).ofKegress().after(good),
		check("lifecycle/config-reload", Choice, "Routing follows the config file; a bad one changes nothing.", func(t *T) {
			target := t.host(lab.SharedZone) + ":443"
			t.goes(lab.ViaTunnelProxy, client.HTTPS, target)
			config(t, "rule: [.shared.test=tunnel]\nmax-connections: 77\n")
			t.eventually(reloadTime, "the rule to apply", func() error { return t.try(lab.ViaTunnel, t.newVisit(client.HTTPS, target)) })
			t.logged("restart", "max-connections")
			config(t, "sniff: true\nrulez: []\n")
			t.logged("reload failed", "line 2", "did you mean rule?")
			t.metricIs(`kegress_reloads_total{result="error"}`, 1)
			t.goes(lab.ViaTunnel, client.HTTPS, target)
		}).ofKegress().after(func(t *T) { config(t, "{}") }),
		check("lifecycle/reload-despite-bad-config", Choice, "Certificates still rotate while the config file is bad.", func(t *T) {
			t.ok(os.WriteFile(t.lab.Path(t.id+".yaml"), []byte("rule: a.test=dney"), 0o600), "a bad config file")
			t.logged("reload failed", "dney")
			good(t)
			time.Sleep(reloadTime) // for the reload that fails to come first
			t.reach(t.name())
		}).ofKegress().after(func(t *T) {
			t.mountIdentity(t.lab.TunnelCA.PEM, t.lab.OriginCA.Issue("stranger"))
			t.ok(os.WriteFile(t.lab.Path(t.id+".yaml"), []byte("{}"), 0o600), "a config file")
			t.flags += " --config=" + t.lab.Path(t.id+".yaml")
		}),
		check("lifecycle/credentials-reload", Choice, "The proxy's credentials follow their file.", func(t *T) {
			t.refused(t.failsWeb(t.host(lab.PublicZone)), http.StatusBadGateway, "407", 0)
			credentials(t, lab.ProxyPassword)
			t.eventually(reloadTime, "the proxy to accept", func() error { return t.try(lab.ViaTunnelProxy, t.newVisit(client.HTTPS, t.public("443"))) })
		}).with(subject.Settings{Proxy: subject.ProxyNoAuth}).ofKegress().after(func(t *T) { credentials(t, "old") }),
	}
}

func (t *T) exits() {
	t.want(t.proxy.Process.Exited(patience), "the process to end", "it runs on")
	t.want(t.proxy.Process.ExitCode() == 0, "exit code 0", "%d", t.proxy.Process.ExitCode())
}

func shutdownCases() []Case {
	return []Case{
		check("lifecycle/sigterm-keeps-serving", Choice, "After SIGTERM it serves on, for an application that is still stopping.", func(t *T) {
			open, _ := t.echoing()
			t.proxy.Process.Signal(syscall.SIGTERM)
			time.Sleep(500 * time.Millisecond)
			t.exchange(open, "still here", "still here")
			t.reach(t.name())
		}).alone(ownProcess),
		check("lifecycle/drain", Choice, "It turns unready, stops accepting after the delay, and exits 0 when the last stream ends.", func(t *T) {
			open, _ := t.echoing()
			t.proxy.Process.Signal(syscall.SIGTERM)
			t.logged("shutting down")
			ready, _ := t.admin("/readyz")
			alive, _ := t.admin("/healthz")
			t.want(ready == http.StatusServiceUnavailable && alive == http.StatusOK, "unready but alive", "%d and %d", ready, alive)
			t.eventually(patience, "it to stop accepting", func() error {
				if t.tryReach(t.name()) == nil {
					return errors.New("it accepts")
				}
				return nil
			})
			t.exchange(open, "still here", "still here")
			_ = open.Close()
			t.exits()
		}).flags("--admin-address={admin} --shutdown-delay=1s --drain-timeout=1m").alone(ownProcess),
		check("lifecycle/drain-timeout", Choice, "A stream that outlasts the drain is reset and logged.", func(t *T) {
			open, _ := t.echoing()
			t.proxy.Process.Signal(syscall.SIGTERM)
			t.exits()
			_, err := t.rest(open)
			t.want(errors.Is(err, syscall.ECONNRESET), "a reset", "%v", err)
			t.logged(t.corp("7"), "drain")
		}).flags("--shutdown-delay=0s --drain-timeout=300ms").alone(ownProcess),
		check("lifecycle/second-signal", Choice, "A second signal ends it at once.", func(t *T) {
			t.echoing()
			t.proxy.Process.Signal(syscall.SIGTERM)
			t.logged("shutting down")
			t.proxy.Process.Signal(syscall.SIGTERM)
			t.exits()
		}).flags("--shutdown-delay=1m --drain-timeout=1m").alone(ownProcess),
	}
}

func reportingCases() []Case {
	const admin = "--admin-address={admin}"
	return []Case{
		check("lifecycle/ready-without-agent", Choice, "Readiness does not wait for an agent, but the metrics tell of its lack.", func(t *T) {
			_ = t.fails(client.Echo, t.corp("7"))
			status, _ := t.admin("/readyz")
			t.want(status == http.StatusOK, "200", "%d", status)
			t.metricIs("kegress_tunnel_up", 0)
			t.metricIs(`kegress_connections_total{class="https",result="no-agent",route="tunnel"}`, 1)
			t.worksWithAgent(t.corp("443"))
		}).flags(admin).alone(ownLab).after(stopAgent),
		check("lifecycle/record", Choice, "Each connection is listed while open, and leaves one record and its metrics.", func(t *T) {
			conn, token := t.echoing()
			size := len("echo " + token + "\n")
			_, listed := t.admin("/connections")
			t.want(strings.Contains(listed, t.corp("7")), "it to be listed", "%s", listed)
			_ = conn.Close()
			var record struct {
				Front, Target, Class, Route, Rule, Match, Address, Result string
				Sent, Received                                            int
				Dial                                                      float64 `json:"dial_ms"`
			}
			t.ok(json.Unmarshal([]byte(t.logged(t.corp("7"))), &record), "JSON")
			t.want(record.Dial > 0 && t.logCount(t.corp("7")) == 1, "one record, with timings", "%s", t.proxy.Process.Log())
			record.Dial = 0
			want := fmt.Sprintf("{connect %s https tunnel no-proxy .corp.test %s:7 ok %d %[3]d 0}", t.corp("7"), lab.AddressOf(t.host(lab.CorpZone)), size)
			t.want(fmt.Sprint(record) == want, want, "%v", record)
			for series, value := range map[string]int{
				`kegress_connections_total{class="https",result="ok",route="tunnel"}`: 1,
				`kegress_bytes_total{direction="received",route="tunnel"}`:            size,
				`kegress_dial_seconds_count{route="tunnel",stage="agent"}`:            1,
				`kegress_dns_cache_lookups_total{result="miss"}`:                      1,
				`kegress_certificate_expiry_timestamp_seconds{certificate="client"}`:  int(t.lab.Client.TLS.Leaf.NotAfter.Unix()),
				"kegress_open_connections":                                            0,
				"kegress_tunnel_up":                                                   1,
			} {
				t.metricIs(series, float64(value))
			}
		}).flags(admin).alone(ownProcess),
		check("lifecycle/admin-secrets", Choice, "The admin address shows no credentials, and no profiles unless asked.", func(t *T) {
			_, config := t.admin("/config")
			t.want(strings.Contains(config, lab.ProxyHost) && !strings.Contains(config, subject.WrongPassword), "the proxy without its password", "%s", config)
			status, _ := t.admin("/debug/pprof/")
			t.want(status == http.StatusNotFound, "404 for pprof", "%d", status)
		}).with(subject.Settings{Proxy: subject.ProxyWrongAuth, Flags: admin}),
		check("lifecycle/pprof", Choice, "--admin-pprof serves profiles, but not the command line.", func(t *T) {
			heap, _ := t.admin("/debug/pprof/heap")
			cmdline, _ := t.admin("/debug/pprof/cmdline")
			t.want(heap == http.StatusOK && cmdline == http.StatusNotFound, "200 and 404", "%d and %d", heap, cmdline)
		}).flags(admin + " --admin-pprof"),
		check("lifecycle/idle", Choice, "It connects to nothing before it is used, and holds nothing once idle.", func(t *T) {
			before := t.baseline()
			_, total := t.link.Count()
			t.want(total == 0, "no connection at first", "%d", total)
			t.ok(together(8, func(int) error { return t.tryReach(t.name()) }), "streams")
			t.backTo(before)
			t.metricIs("kegress_spare_connections", 0)
		}).flags(admin + " --idle-timeout=1s").after(func(t *T) { behindLink(t) }),
	}
}
