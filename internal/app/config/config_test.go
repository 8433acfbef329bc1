package config

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/kegress/kegress/proxy"
)

func load(t *testing.T, file string, environ []string, args ...string) (*Options, error) {
	t.Helper()
	if file != "" {
		path := filepath.Join(t.TempDir(), "c.yaml")
		if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		environ = append(environ, "KEGRESS_CONFIG="+path)
	}
	flags := New(Serve).Flags()
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	o, err := Sources{Serve, flags, environ}.Load()
	if err == nil {
		_, err = o.Proxy()
	}
	return o, err
}

// changes lists the settings that differ from the defaults.
func changes(o *Options) string {
	defaults, now := New(Serve).Redacted(), o.Redacted()
	maps.DeleteFunc(now, func(key, value string) bool { return key == "config" || defaults[key] == value })
	return fmt.Sprint(now)
}

// What it allocates stands for its time, which a test cannot measure.
func TestALongListLoadsInLinearSpace(t *testing.T) {
	for key, item := range map[string]string{"no-proxy": "h%d.test", "allow": "h%d.test", "rule": "h%d.test=deny"} {
		cost := func(items int) uint64 {
			file := []byte(key + ":\n")
			for i := range items {
				file = fmt.Appendf(file, "- "+item+"\n", i)
			}
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			if _, err := load(t, string(file), nil); err != nil {
				t.Fatal(err)
			}
			runtime.ReadMemStats(&after)
			return after.TotalAlloc - before.TotalAlloc
		}
		if small, large := cost(1000), cost(10_000); large > 15*small {
			t.Errorf("%s: ten times the items take %d times the memory", key, large/small)
		}
	}
}

func TestFileAsPeopleSaveIt(t *testing.T) {
	data, err := os.ReadFile("testdata/config.yaml")
	if err != nil {
		t.Fatal(err)
	}
	clean := string(data)
	swap := strings.NewReplacer
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	const want = "map[dns-server:172.30.0.10 https-proxy:http://proxy.corp.example:3128 konnectivity-mode:grpc ldap-ports:389,636,1389 " +
		"max-connections:4096 no-proxy:.corp.example,10.0.0.0/8 rule:blocked.example=deny .lab.example,.qa.example=tunnel " +
		"serving-port:8090,8092 sniff:true stall-timeout:20s]"
	for name, text := range map[string]string{
		"clean": clean, "CRLF": swap("\n", "\r\n").Replace(clean), "BOM": "\ufeff" + clean, "UTF-16": string(wide),
		"markers": "---\n" + clean + "log-level:\n---\n",
		"strings": swap("[389, 636, 1389]", "389, 636 1389", "\n  - .corp.example\n  - 10.0.0.0/8", " .corp.example,10.0.0.0/8",
			"rule:\n  - blocked.example=deny\n  - ", "rule: |\n  blocked.example = deny\n  ").Replace(clean),
		"lists":  swap("172.30.0.10", "[172.30.0.10]").Replace(clean),
		"quoted": swap("true", `"Yes"`, "4096", `'4096'`).Replace(clean),
	} {
		if o, err := load(t, text, nil); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := changes(o); got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestPrecedence(t *testing.T) {
	o, err := load(t, "dns-search: file\ndns-server: [10.0.0.1]\nldap-ports: []\nsniff: true\n",
		[]string{"KEGRESS_DNS_SEARCH=env", "KEGRESS_DNS_SERVER=10.0.0.2", "KEGRESS_SNIFF=true", "KUBECONFIG=/k", "https_proxy=bob:secret@m:1"},
		"--dns-search=a", "--dns-search", "b", "--sniff=false", "--http-ports=default,81")
	const want = "map[HTTPS_PROXY:http://xxxxx@m:1 dns-search:a,b dns-server:10.0.0.2 http-ports:80,8080,81 kubeconfig:/k ldap-ports:]"
	if err != nil || changes(o) != want {
		t.Fatalf("got %s, %v", changes(o), err)
	}
	if settings, _ := o.Proxy(); settings.Routing.LDAPPorts == nil {
		t.Error("an empty list would be taken for the default")
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for file, want := range map[string]string{
		"sniff: true\nno_proxy: a":                        "line 2: no_proxy is not a setting; did you mean no-proxy?",
		"httpsProxy: a":                                   "did you mean https-proxy?",
		"sniff: true\nsniff: false":                       "line 2: sniff is set on line 1 already",
		"stall-timeout: 10":                               "line 1: stall-timeout must be a time with its unit",
		"sniff: http://bob:secret@p":                      "must be true or false",
		"http://bob:secret@p: 1":                          "line 1: expected key: value",
		"https-proxy:http://bob:secret@p":                 "with a space after the colon",
		"https-proxy: [a, b]":                             "must be a single value",
		"no-proxy: *.corp.test":                           "needs quotes",
		"no-proxy: “.corp.test”":                          "curly quotes",
		"rule: [{a.test: deny}]":                          "must be text",
		"rule: a.test":                                    "write PATTERN=ROUTE",
		"ldap-ports: [389, ldaps]":                        `--ldap-ports: "ldaps"`,
		"direct-deny: 10.0.0.0/33":                        "write a CIDR",
		"max-connections: 0":                              "--max-connections must be more than zero",
		"gateway-wait: 10ms":                              "--gateway-wait must be at least 1s",
		"drain-timeout: -1s":                              "--drain-timeout must not be negative",
		"konnectivity-mode: http":                         "http-connect, grpc or none",
		"konnectivity-hostname: localhost":                "kegress's own",
		"admin-address: 9090":                             "host:port",
		"bind-address: 127.0.0.1:80":                      "takes no port",
		"\n":                                              "it is empty",
		"```yaml\nsniff: true\n```":                       "remove the ``` lines",
		"sniff: true\nrule:\u00a0a=deny\nlog-level: warn": "no-break spaces",
		"no-proxy: &a [*a]":                               "once its aliases are spelled out",
		"config: other.yaml":                              "cannot be set in the file",
		"local-dns-server: dns.test\nlog-level: xx":       "--log-level must be",
	} {
		if _, err := load(t, file, nil); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v; want a mention of %s", file, err, want)
		}
	}
}

func TestStrayVariables(t *testing.T) {
	o, err := load(t, "", []string{"KEGRESS_SNIF=true", "KEGRESS_PORT=tcp://10.0.0.1:1", "KEGRESS_SERVICE_HOST=10.0.0.1", "KEGRESS_PORT_80_TCP_PORT=80"})
	if err != nil || fmt.Sprint(o.Warnings) != "[KEGRESS_SNIF is not a setting; did you mean KEGRESS_SNIFF?]" {
		t.Errorf("got %q, %v", o.Warnings, err)
	}
}

func TestAShortDialTimeoutWarnsOnlyWithAMonitor(t *testing.T) {
	const monitor = "monitor: [https://idp.test]\n"
	for file, want := range map[string]int{monitor + "dial-timeout: 5s": 1, monitor + "dial-timeout: 10s": 0, monitor: 0, "dial-timeout: 5s": 0} {
		if o, err := load(t, file, nil); err != nil || len(o.Warnings) != want {
			t.Errorf("%q: got %q, %v", file, o.Warnings, err)
		}
	}
}

func TestAnEmptyAllowIsRefused(t *testing.T) {
	for _, c := range []struct{ flag, variable, file string }{
		{flag: "--allow="}, {flag: "--allow=,"}, {variable: "KEGRESS_ALLOW="}, {file: "allow: []"}, {file: "allow:"}, {file: `allow: ""`}, {file: `allow: [""]`},
	} {
		flags, path := New(Serve).Flags(), t.TempDir()+"/config.yaml"
		if err := errors.Join(os.WriteFile(path, []byte("sniff: true\n"+c.file), 0o600), flags.Parse(strings.Fields(c.flag+" --config="+path))); err != nil {
			t.Fatal(err)
		}
		o, err := Sources{Preset: Serve, Parsed: flags, Environ: []string{c.variable}}.Load()
		if err != nil {
			t.Fatal(err)
		}
		settings, _ := o.Proxy()
		if _, err := proxy.New(settings); err == nil || !strings.Contains(err.Error(), "given, but empty") {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
