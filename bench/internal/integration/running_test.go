package integration

import (
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/subject"
)

// within runs argv in dir.
func within(dir string, argv ...string) []string {
	return append([]string{"/bin/sh", "-c", `cd "$0" && exec "$@"`, dir}, argv...)
}

func TestExplainRunning(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("--running needs Linux")
	}
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	kegress, env := ownKegress(t)
	bin := filepath.Dir(kegress)
	for _, name := range []string{"control-plane-operator", "konnectivity-socks5-proxy", "konnectivity-https-proxy"} {
		labtest.Check(t, os.Symlink("kegress", filepath.Join(bin, name)))
	}
	labtest.Check(t, errors.Join(
		os.WriteFile(l.Path("config.yaml"), []byte("no-proxy: .corp.test\nca-cert-path: ca.crt\n"), 0o600),
		os.WriteFile(filepath.Join(bin, "own-ca.crt"), l.OriginCA.PEM, 0o600),
	))
	values := subject.At(l, server).Values(subject.Settings{Proxy: subject.ProxyAuth})
	start := func(t *testing.T, command string) *process.Process {
		port := labtest.Must(process.FreePort())(t)
		argv := append(strings.Fields(bin+"/"+command), "--serving-port", port, "--config=config.yaml", "--https-proxy", values["{https_proxy}"],
			"--konnectivity-hostname=127.0.0.1", "--tls-cert-path=client.crt", "--tls-key-path=client.key", "--local-dns-server="+l.LocalDNS.Address)
		p := labtest.Must(process.Start(within(l.Dir, argv...), []string{
			"KEGRESS_KONNECTIVITY_PORT=" + values["{konnectivity_port}"], "KEGRESS_HTTP_PROXY=" + values["{http_proxy}"], "KUBECONFIG=kubeconfig", "SSL_CERT_FILE=origin-ca.crt",
		}, l.Path("running-"+port+".log"), nil))(t)
		t.Cleanup(p.Kill)
		labtest.Check(t, p.Await(process.Listening("tcp", "127.0.0.1:"+port)))
		return p
	}
	// explain reports whether it pointed to --running.
	explain := func(t *testing.T, code int, args string, wants ...string) bool {
		t.Helper()
		out := run(t, code, within(bin, slices.Concat([]string{kegress, "explain"}, strings.Fields(args))...), env, wants...)
		_, escaped, _ := strings.Cut(url.UserPassword("", lab.ProxyPassword).String(), ":")
		if strings.Contains(out, "alice") || strings.Contains(out, lab.ProxyPassword) || strings.Contains(out, escaped) {
			t.Errorf("credentials are shown:\n%s", out)
		}
		return strings.Contains(out, "--running takes those")
	}

	explain(t, 1, "--running https://a.test", "no sidecar runs")
	if !explain(t, 0, "https://a.test") || explain(t, 0, "--no-proxy=.test https://a.test") {
		t.Error("explain must point to --running if it has no settings, and only then")
	}
	const dataPlane, local = "resolved by data-plane DNS", "resolved by this network's DNS"
	for command, resolver := range map[string]string{
		"kegress serve":                                        dataPlane,
		"kegress --log-level=warn serve":                       dataPlane,
		"kegress konnectivity-https-proxy run":                 dataPlane,
		"konnectivity-https-proxy run":                         dataPlane,
		"control-plane-operator konnectivity-socks5-proxy run": local,
		"konnectivity-socks5-proxy run":                        local,
	} {
		t.Run(command, func(t *testing.T) {
			start(t, command)
			if explain(t, 0, "--running https://sso.corp.test", `the --no-proxy entry ".corp.test"`, resolver) {
				t.Error("it points to --running")
			}
			explain(t, 0, "--running --probe --dns-server="+lab.DNSAddress+" -o json https://a.public.test http://a.public.test", `"proxy": "http://xxxxx@`, `"status": 200`)
		})
	}

	start(t, "kegress serve")
	explain(t, 0, "--running --probe https://sso.corp.test", "answered 200")
	explain(t, 0, "--running --no-proxy=.public.test https://a.public.test", `entry ".public.test"`)
	explain(t, 0, "--running --probe --probe-ca-path=own-ca.crt https://a.public.test", "answered 200")
	explain(t, 1, "--running --probe https://ntlm.public.test", "proxy 407")
	run(t, 0, []string{kegress, "check", "--running"}, env, "ok")
	explain(t, 1, "--running --as=serve https://a.test", "leave out --as")
	start(t, "konnectivity-socks5-proxy run")
	explain(t, 1, "--running https://a.test", "2 sidecars run here")
}
