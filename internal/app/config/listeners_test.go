package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestListenerAndTLSFlags(t *testing.T) {
	const files = " --listen-cert-path=a --listen-key-path=b --listen-client-ca-path=c"
	for args, want := range map[string]string{
		"--listen=[::1]:1 --listen=unix:///s":        "[[::1]:1 unix:///s]",
		"--listen=tls://:1 --serving-port=2" + files: "[127.0.0.1:2 tls://:1]",
		"--forward=unix:///s=ldap://dc/":             "[127.0.0.1:8090 unix:///s]",

		"--listen=unix://s":   "an absolute path",
		"--listen=8090":       "write host:port",
		"--listen=http://a:1": "write host:port",
		"--listen=tls://:1 --listen-cert-path=a --listen-key-path=b": "a tls:// listener needs",
		"--listen=localhost:1" + files:                               "need a tls:// listener",

		"--bind-address=0.0.0.0":                 "list the clients' networks in --allow-clients",
		"--bind-address=":                        "beyond loopback",
		"--listen=[::]:1":                        "beyond loopback",
		"--listen=pod.example:1":                 "beyond loopback",
		"--forward=10.0.0.1:1=ldap://dc":         "beyond loopback",
		"--listen=:1 --allow-clients=":           "--allow-clients is empty",
		"--listen=:1 --allow-clients=10.0.0.*":   "write a CIDR",
		"--listen=:1 --allow-clients=10.0.0.0/8": "[:1]",

		"--forward=ldap://u:hunter2@dc":          "write ADDRESS=TARGET",
		"--forward=:1=ssh://git":                 "the port is missing",
		"--forward=:1=ldap://u:hunter2@dc":       "no credentials",
		"--forward=:1=ldap://u:1/hunter2@dc":     "no credentials",
		"--forward=:1=ldap://u:hunter2,x@dc":     "malformed",
		"--forward=:1=https://idp?token=hunter2": "no query",

		"--tls-min-version=1.3":                                    "must be VersionTLS10",
		"--tls-cipher-suites=ECDHE-RSA-AES128-GCM-SHA256":          "IANA name",
		"--tls-cipher-suites=TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305": "[127.0.0.1:8090]",
	} {
		flags := New(Serve).Flags()
		if err := flags.Parse(strings.Fields(args)); err != nil {
			t.Fatal(err)
		}
		o, err := Sources{Preset: Serve, Parsed: flags}.Load()
		if err == nil {
			_, err = o.Proxy()
		}
		got := fmt.Sprint(err)
		if err == nil {
			listeners, _ := o.Listeners()
			got = fmt.Sprint(listeners)
		}
		if !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s: %s; want %q", args, got, want)
		}
	}
}
