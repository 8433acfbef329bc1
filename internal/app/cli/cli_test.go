package cli

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/kegress/kegress/internal/app/config"
)

// None of these commands dials. Those that do are tested on the lab, in bench/.
func TestCommands(t *testing.T) {
	const proxied = " --https-proxy=bob:secret@px.test:3128 --no-proxy=.corp.test,10.*"
	for _, c := range []struct {
		line string
		code int
		want []string
	}{
		{"kegress version", 0, []string{"kegress ", "go1."}},
		{"kegress completion bash", 0, []string{"__start_kegress"}},
		{"kegress __complete serve --konnectivity-mode g", 0, []string{"grpc"}},
		{"kegress serve --help", 0, []string{"\nKonnectivity:\n", "\nRouting:\n", "--stall-timeout"}},
		{"/usr/bin/konnectivity-socks5-proxy run --help", 0, []string{"kegress konnectivity-socks5-proxy [flags]"}},
		{"kegress serve --noproxy=a", 1, []string{"did you mean --no-proxy?"}},
		{"kegress serve -Xttps-proxy=bob:secret@p", 1, []string{"two dashes"}},
		{"kegress serve bob:secret@p", 1, []string{"unexpected argument"}},
		{"kegress serve --https-proxy=ftp://bob:secret@p", 1, []string{"customer-proxy URL for https", "write http://host:port"}},
		{"kegress serve --ca-cert-path=/nonexistent/ca", 1, []string{"the Konnectivity CA", "/nonexistent/ca"}},
		{"kegress explain https://u:secret@sso.corp.test" + proxied, 0, []string{"sso.corp.test:443", `entry ".corp.test"`, "the agent's node", `"10.0.0.0/8"`}},
		{"kegress explain ldap://dc.test:1389" + proxied, 0, []string{"a CONNECT gets class https and route tunnel-proxy, unless --ldap-ports lists 1389"}},
		{"kegress explain -o json https://a.test" + proxied, 0, []string{`"route": "tunnel-proxy"`, `"rule": "default"`, `"proxy": "http://xxxxx@px.test:3128"`, `"resolver": "proxy"`}},
		{"kegress explain --as=konnectivity-socks5-proxy --kubeconfig=/k a.b:1", 0, []string{"Services, then this network's DNS"}},
		{"kegress explain https://a..test https://b.test", 1, []string{"empty label", "b.test:443"}},
		{"kegress explain --gateway=127.0.0.1:8097 --gateway-exclude=.nodes.test,px.test ldap://dc.test", 0, []string{"the gateway, or plain Konnectivity while that does not answer or cannot reach it"}},
		{"kegress explain --gateway=127.0.0.1:8097 --gateway-exclude=.nodes.test a.nodes.test:10250", 0, []string{"plain Konnectivity, by --gateway-exclude"}},
		{"kegress explain -o json --gateway=127.0.0.1:8097 --gateway-exclude=px.test https://a.test" + proxied, 0, []string{`"carrier": "konnectivity"`}},
		{"kegress serve --gateway=8097", 1, []string{"the gateway's address", "host:port"}},
		{"kegress serve --gateway=127.0.0.1:8097 --gateway-exclude=10.*", 1, []string{"the gateway's exclusions", "10.0.0.0/8"}},
		{"kegress serve --gateway-exclude=a.test", 1, []string{"needs --gateway"}},
		{"kegress gateway --listen=:8097", 1, []string{"must be a loopback address"}},
		{"kegress gateway --listen=0.0.0.0:8097", 1, []string{"must be a loopback address"}},
		{"kegress gateway --listen=tls://:8097", 1, []string{"--listen-cert-path", "--listen-client-ca-path"}},
		{"kegress gateway --listen=tls://8097", 1, []string{"tls://host:port"}},
		{"kegress gateway --proxy-server-host=a.test", 1, []string{"needs", "--agent-cert"}},
		{"kegress gateway --ca-cert=/c --agent-cert=/c --agent-key=/k --proxy-server-host=a.test --listen=tls://:1", 1, []string{"listens nowhere"}},
		{"kegress gateway --ca-cert=/c --agent-cert=/c --agent-key=/k --proxy-server-host=https://a.test", 1, []string{"--proxy-server-host"}},
		{"kegress gateway --ca-cert=/nonexistent/c --agent-cert=/c --agent-key=/k --proxy-server-host=a.test", 1, []string{"no such file"}},
		{"kegress gateway --ca-cert=/c --agent-cert=/c --agent-key=/k --agent-daemonset=konnectivity-agent", 1, []string{"namespace/name"}},
		{"kegress gateway --ca-cert=/c --agent-cert=/c --agent-key=/k --agent-daemonset=a/b --proxy-server-port=443", 1, []string{"takes the place"}},
		{"kegress gateway --listen-client-name=a", 1, []string{"needs a tls:// listener"}},
		{"kegress gateway --listen=tls://:8097 --listen-client-name=", 1, []string{"--listen-client-name is empty"}},
		{"kegress gateway --listen=tls://:8097 --listen-cert-path=/nonexistent/c --listen-key-path=/k --listen-client-ca-path=/ca", 1, []string{"--listen", "no such file"}},
		{"kegress serve --gateway=https://gateway.test:8097", 1, []string{"tls://host:port"}},
		{"kegress serve --gateway=tls://gateway.test", 1, []string{"the gateway's address", "port"}},
		{"kegress serve --gateway=127.0.0.1:8097 --gateway-name=a", 1, []string{"without TLS, nothing is checked"}},
		{"kegress serve --gateway=tls://gateway.test:8097 --gateway-cert-path=/c", 1, []string{"go together"}},
		{"kegress explain --konnectivity-mode=none http://168.63.129.16 http://[fd00:ec2::254]", 0, []string{"--direct-deny has 168.63.129.16/32", "--direct-deny has fd00:ec2::254/128"}},
		{"kegress check --konnectivity-mode=none --listen=unix://" + t.TempDir() + "/s", 0, []string{"ok\n"}},
		{"kegress check --konnectivity-mode=none" + proxied, 1, []string{`warning: customer-proxy NO_PROXY: entry "10.*"`}},
		{"kegress check --konnectivity-mode=none --kubeconfig=/nonexistent", 1, []string{"kubeconfig /nonexistent"}},
	} {
		var out strings.Builder
		code := Main(strings.Fields(c.line), nil, &out, &out)
		for _, want := range c.want {
			if code != c.code || !strings.Contains(out.String(), want) || strings.Contains(out.String(), "secret") {
				t.Errorf("%s: exit %d, want %d and %q in:\n%s", c.line, code, c.code, want, &out)
			}
		}
	}
}

func TestConnectTakesSSHsForms(t *testing.T) {
	for given, want := range map[string]string{
		"git.test:22": "git.test:22", "[git.test]:22": "git.test:22", "2001:db8::7:22": "[2001:db8::7]:22", "[2001:db8::7]:22": "[2001:db8::7]:22",
		"[2001:db8::7]": "[2001:db8::7]", "ldap://[2001:db8::7]:389": "ldap://[2001:db8::7]:389",
	} {
		if got := connectTarget(given); got != want {
			t.Errorf("%s is taken for %s", given, got)
		}
	}
}

var update = flag.Bool("update", false, "write docs/flags.md")

func shown(value string) string {
	if value == "" {
		return "none"
	}
	return "`" + strings.ReplaceAll(value, ",", "`, `") + "`"
}

func shownDefaults(f *pflag.Flag) string {
	socks5 := config.New(config.SOCKS5).Flags().Lookup(f.Name).DefValue
	https := config.New(config.HTTPS).Flags().Lookup(f.Name).DefValue
	value := shown(f.DefValue)
	if socks5 != f.DefValue && socks5 == https {
		return value + "; for the drop-in commands, " + shown(socks5)
	}
	if socks5 != f.DefValue {
		value += fmt.Sprintf("; %s for `%s`", shown(socks5), config.SOCKS5)
	}
	if https != f.DefValue {
		value += fmt.Sprintf("; %s for `%s`", shown(https), config.HTTPS)
	}
	return value
}

func TestFlagReference(t *testing.T) {
	const longestCell = 200
	var doc, lists strings.Builder
	doc.WriteString("# Flags\n\nLook up a setting here, such as `--dial-timeout 20s`. This page is made by `make docs`.\n\nThese are the flags of `serve`, the two drop-in commands, `connect`, `explain`, `check`\n" +
		"and `ready`. [operations.md](operations.md#configuration) says how variables and the config file set them.\n" +
		"A flag marked *reloads* follows the config file without a restart.\n")
	for _, group := range config.New(config.Serve).Groups() {
		fmt.Fprintf(&doc, "\n## %s\n\n| Flag | Default | Meaning |\n|---|---|---|\n", group.Title)
		group.Flags.VisitAll(func(f *pflag.Flag) {
			kind, usage := pflag.UnquoteUsage(f)
			value := shownDefaults(f)
			if len(value) > longestCell {
				fmt.Fprintf(&lists, "\n`--%s`:\n%s", f.Name, regexp.MustCompile(`(.{1,140})( |$)`).ReplaceAllString(value+".", "$1\n"))
				value = "[a long list](#long-defaults)"
			}
			if config.Reloads(f) {
				usage += " (*reloads*)"
			}
			fmt.Fprintf(&doc, "| `%s` | %s | %s |\n", strings.TrimSpace("--"+f.Name+" "+kind), value, usage)
		})
	}
	doc.WriteString("\n## kegress gateway\n\nThe [gateway](gateway.md) has no config file, and these flags have no variables.\n\n| Flag | Default | Meaning |\n|---|---|---|\n")
	GatewayCommand(nil).Flags().VisitAll(func(f *pflag.Flag) {
		kind, usage := pflag.UnquoteUsage(f)
		fmt.Fprintf(&doc, "| `%s` | %s | %s |\n", strings.TrimSpace("--"+f.Name+" "+kind), shown(f.DefValue), usage)
	})
	doc.WriteString("\n## Long defaults\n" + lists.String())
	const path = "../../../docs/flags.md"
	if *update {
		if err := os.WriteFile(path, []byte(doc.String()), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if have, _ := os.ReadFile(path); string(have) != doc.String() {
		t.Error(`docs/flags.md is out of date; run "make docs"`)
	}
}
