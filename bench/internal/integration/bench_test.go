package integration

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/conformance"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/load"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/report"
)

func bench(t *testing.T, code int, args []string, wants ...string) string {
	t.Helper()
	return run(t, code, append([]string{labtest.Bench(t)}, args...), nil, wants...)
}

// This is the project's black-box suite, on a kegress with the race detector. That makes the cases
// of fleets and gateways costly, so they run here once in each mode. "make e2e" has them on every server.
func TestKegressPassesEveryCase(t *testing.T) {
	t.Run("old server", func(t *testing.T) { passesEveryCase(t, labtest.EarlyOK, lab.HTTPConnect, "") })
	if testing.Short() {
		t.Run("new server, gRPC, and attached gateways", func(t *testing.T) { passesEveryCase(t, labtest.BuiltIn, lab.GRPC, "--attached") })
		return
	}
	t.Run("new server, gRPC", func(t *testing.T) { passesEveryCase(t, labtest.BuiltIn, lab.GRPC, "") })
	t.Run("old server, and attached gateways", func(t *testing.T) { passesEveryCase(t, labtest.EarlyOK, lab.HTTPConnect, "--attached") })
	t.Run("new server, and a TLS gateway", func(t *testing.T) { passesEveryCase(t, labtest.BuiltIn, lab.HTTPConnect, "--tls-gateway") })
	t.Run("old server, gRPC, and a gateway", func(t *testing.T) { passesEveryCase(t, labtest.EarlyOK, lab.GRPC, "--gateway") })
}

func passesEveryCase(t *testing.T, version, mode, gateway string) {
	path, wantRuns := t.TempDir()+"/r.json", 1
	args := append([]string{"conformance", "--kegress", labtest.Kegress(t), "--mode", mode, "--json", path}, konnectivityFlags(t, version)...)
	var skip *regexp.Regexp
	if gateway != "" {
		skip, wantRuns = regexp.MustCompile("^(fleet|gateway)/"), 2
		args = append(args, gateway, "--skip", skip.String())
	}
	bench(t, 0, args)
	runs := labtest.Must(report.Read(path))(t).Conformance
	if len(runs) != wantRuns {
		t.Fatalf("%d runs", len(runs))
	}
	for _, r := range runs {
		if r.Konnectivity.Server != version || r.Konnectivity.Agent != version {
			t.Errorf("%s: it ran on %s", r.Mode, r.Konnectivity)
		}
		if all := len(conformance.Cases(nil, skip)); len(r.Results) != all {
			t.Errorf("%s: %d results of %d cases", r.Mode, len(r.Results), all)
		}
		for _, c := range r.Results {
			// Only a case that the system has no means for may be left out, and Linux gives root them all.
			excused := c.Status == conformance.Skipped && strings.Contains(c.Observed, errors.ErrUnsupported.Error()) && (runtime.GOOS != "linux" || os.Geteuid() != 0)
			if c.Status != conformance.Passed && !excused {
				t.Errorf("%s, %s: %s %s: %s", r.Subject, r.Mode, c.ID, c.Status, c.Observed)
			}
		}
	}
}

func konnectivityFlags(t *testing.T, version string) []string {
	binaries := labtest.Konnectivity(t, version)
	return []string{"--konnectivity-server=" + binaries.Server, "--konnectivity-agent=" + binaries.Agent}
}

func TestDemo(t *testing.T) {
	out := bench(t, 0, []string{"demo", "--kegress", labtest.Kegress(t)}, "with the attached gateway arrived whole", "without it was cut")
	if got := strings.Join(regexp.MustCompile(`reached by \S+`).FindAllString(out, -1), ", "); got != "reached by tunnel, reached by tunnel-proxy, reached by tunnel, reached by tunnel" {
		t.Errorf("got %s", got)
	}
}

func TestAnotherProxyIsJudgedFairly(t *testing.T) {
	dir := t.TempDir()
	command := labtest.Bench(t) + " plain-proxy --serving-port={port} --konnectivity-hostname={konnectivity_host} --konnectivity-port={konnectivity_port}" +
		" --ca-cert-path={ca} --tls-cert-path={cert} --tls-key-path={key} --dns-server={dns}"
	which := "--run=^(routing/(bypassed|proxied)-(connect|socks5)|forward/(cut-chunked|nothing-added))$"
	bench(t, 1, []string{"conformance", "--name=mine", "--command", command, "--fronts=connect,http", which, "--json", dir + "/b.json", "--junit", dir + "/b.xml"},
		"mine, http-connect: 1 passed, 1 failed, 1 differs, 3 unsupported", "FAILED forward/cut-chunked", "expected: an error", "observed: a whole reply", "'--run=^forward/cut-chunked$'")
	if junit := string(labtest.Must(os.ReadFile(dir + "/b.xml"))(t)); !strings.Contains(junit, `tests="6" failures="1" skipped="4"`) {
		t.Errorf("JUnit:\n%s", junit)
	}
	bench(t, 0, []string{"conformance", "--hypershift", labtest.Kegress(t), "--run=^(ldap/tls-socks5|routing/proxied-.*|forward/cut-chunked)$", "--json", dir + "/a.json"},
		"hypershift, http-connect: 4 passed, 0 failed, 1 unsupported")
	bench(t, 1, []string{"compare", dir + "/a.json", dir + "/b.json"}, "forward/cut-chunked passed → failed")
	bench(t, 2, []string{"conformance", "--command", "proxy --listen={prot}"}, "unknown placeholder {prot}")
	bench(t, 2, []string{"conformance", "--run=^nothing$"}, "no case matches")
}

func TestEveryCommandThatTheLabPrints(t *testing.T) {
	dir := t.TempDir()
	labtest.Kegress(t) // beside kegress-bench, where that looks for it
	lab := labtest.Must(process.Start([]string{labtest.Bench(t), "lab"}, nil, dir+"/lab.log", nil))(t)
	defer lab.Exited(5 * time.Second)
	defer lab.Signal(syscall.SIGINT)
	labtest.Check(t, lab.Await(func() error {
		if !strings.Contains(lab.Log(), "{dir}") {
			return errors.New("no instructions")
		}
		return nil
	}))
	// Follow the instructions as they are printed. Placeholders' values are all else that is indented.
	commands := regexp.MustCompile(`(?m)^  [^{].*`).FindAllString(lab.Log(), -1)
	wants := []string{"reached by tunnel$", "reached by tunnel-proxy$", "reached by tunnel$", "description: reached by tunnel$", `: +[1-9]\d+ passed, 0 failed`}
	if len(commands) != 1+len(wants) {
		t.Fatalf("it printed the commands %q", commands)
	}
	proxy := labtest.Must(process.Start([]string{"sh", "-c", "exec " + commands[0]}, nil, dir+"/proxy.log", nil))(t)
	defer proxy.Kill()
	labtest.Check(t, proxy.Await(process.Listening("tcp", regexp.MustCompile(`--proxy (\S+)`).FindStringSubmatch(lab.Log())[1])))
	for i, command := range commands[1:] {
		if out := run(t, 0, []string{"sh", "-c", "exec " + command}, nil); !regexp.MustCompile("(?m)" + wants[i]).MatchString(out) {
			t.Errorf("%s: no %q in:\n%s", command, wants[i], out)
		}
	}
}

func TestReportsNameTheirKonnectivity(t *testing.T) {
	dir := t.TempDir()
	server := "--konnectivity-server=" + labtest.Konnectivity(t, labtest.EarlyOK).Server
	const versions = "Konnectivity server " + labtest.EarlyOK + ", agent " + labtest.BuiltIn
	bench(t, 0, []string{"conformance", server, "--kegress", labtest.Kegress(t), "--run=^routing/unix-socket$", "--junit", dir + "/r.xml", "--html", dir + "/r.html"}, versions)
	for file, want := range map[string]string{"/r.xml": `name="konnectivity-server" value="` + labtest.EarlyOK, "/r.html": "server " + labtest.EarlyOK} {
		if text := string(labtest.Must(os.ReadFile(dir + file))(t)); !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
	bench(t, 0, []string{"demo", server, "--kegress", labtest.Kegress(t)}, versions)
	bench(t, 2, []string{"demo", "--konnectivity-agent", dir + "/missing", "--kegress", labtest.Kegress(t)}, "the Konnectivity agent", "no such file")
	bench(t, 2, []string{"conformance", server, "--lab", dir}, "has its Konnectivity already")
}

// A test binary links an older Konnectivity, which no lab may fall back to.
func TestALabRunsTheBuiltInKonnectivity(t *testing.T) {
	_, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	if got := labtest.Must(tunnel.Konnectivity.Versions())(t).String(); got != "Konnectivity "+labtest.BuiltIn {
		t.Errorf("it names %s", got)
	}
	if runtime.GOOS == "linux" {
		agent := lab.Binaries{Agent: fmt.Sprintf("/proc/%d/exe", tunnel.Agent().PID())}
		if got := labtest.Must(agent.Versions())(t).Agent; got != labtest.BuiltIn {
			t.Errorf("the running agent is %s", got)
		}
	}
}

func TestLoadTakesTwoKegresses(t *testing.T) {
	kegress := labtest.Kegress(t)
	args := []string{"load", "--rounds=1", "--duration=50ms", "--scenario=sparse", "--route=tunnel", "--mode=http-connect", "--reference=none", "--kegress", kegress}
	bench(t, 0, slices.Concat(args, konnectivityFlags(t, labtest.EarlyOK), []string{"--kegress", "before=" + kegress}),
		"first byte p50 kegress", " before ", "on Konnectivity "+labtest.EarlyOK+" (relayed)")
	bench(t, 2, append(args, "--kegress", kegress), `two proxies are called "kegress"`)
}

// It checks that each figure is measured, never how large it is.
func TestLoadMeasuresEverything(t *testing.T) {
	dir := t.TempDir()
	common := []string{"load", "--kegress", labtest.Kegress(t), "--rounds=1", "--duration=50ms", "--clients=2", "--idle=10", "--json", dir + "/r.json", "--html", dir + "/r.html"}
	bench(t, 0, append(common, "--route=tunnel", "--mode=http-connect"), "× bare", "× plain")
	series := labtest.Must(report.Read(dir + "/r.json"))(t).Load.Series
	for _, scenario := range load.Scenarios() {
		if !slices.Contains(load.Long, scenario) && !slices.ContainsFunc(series, func(s load.Series) bool { return s.Scenario == scenario && s.Contender == "kegress" }) && runtime.GOOS == "linux" {
			t.Errorf("no figure for %s", scenario)
		}
	}
	bench(t, 0, append(common, "--scenario=sparse,requests", "--rtt=2ms"), "requests, tunnel-proxy: requests", "sparse, mgmt-proxy", "sparse, direct", "kegress (grpc)")
	bench(t, 2, []string{"load", "--idle=1000000"}, "out of its range")
}
