package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// storedForTheWebhook has every key of the release.
const storedForTheWebhook = `metrics: true
namespaces:
  clusters-acme:
    image: registry.example/kegress:v0.2.0
    monitor: [https://login.acme.example]
    gateway: tls://kegress-gateway.kube-system.svc.cluster.local:8097
    gateway-name: konnectivity-agent
`

const oauthPod = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "clusters-acme", "labels": {"app": "oauth-openshift"}},
"spec": {"containers": [{"name": "a", "command": ["/usr/bin/control-plane-operator", "konnectivity-https-proxy"]}]}}`

// ask runs a shell command with the tree's programs, and no settings of the caller's.
func (t tree) ask(ctx context.Context, dir, command string) (string, error) {
	return run(ctx, dir, "env", "-i", "PATH="+t.out+":/usr/bin:/bin", "sh", "-c", command)
}

// compareFiles requires that what users have stored means to both versions the same.
func compareFiles(ctx context.Context, release, current tree) error {
	for name, text := range map[string]string{"webhook.yaml": storedForTheWebhook, "pod.json": oauthPod} {
		if err := os.WriteFile(filepath.Join(release.source, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	const routes = " https://login.example.com ldaps://dc1.corp.example http://a.corp.example https://sts.amazonaws.com | grep -v '^ *note'"
	for _, command := range []string{
		"HTTPS_PROXY=proxy.example:3128 kegress explain --config internal/app/config/testdata/config.yaml" + routes,
		"kegress explain --config deploy/oauth/config.yaml" + routes,
		"kegress explain --config deploy/kube-apiserver/kegress.yaml" + routes,
		"kegress explain --config deploy/cloud-controller/config.yaml" + routes,
		"kegress-inject --image kegress --config webhook.yaml <pod.json",
		"kegress-bench compare bench/internal/report/testdata/v1.json bench/internal/report/testdata/v1.json",
	} {
		want, err := release.ask(ctx, release.source, command)
		if err != nil {
			return err
		}
		if got, err := current.ask(ctx, release.source, command); err != nil || got != want {
			return fmt.Errorf("%s gave\n%s\nand now gives\n%s\n%w", command, want, got, err)
		}
	}
	fmt.Println("the stored files mean the same")
	return nil
}

// breaks are deliberate. Each has a heading in CHANGELOG.md, and may have a command whose answer has changed.
var breaks = []struct{ heading, command string }{
	{"A memory limit admits fewer streams", ""},
	{"A TLS or LDAP client gets an EOF", ""},
	{"`rollout` passes over trouble", ""},
	{"The PodMonitor names no port", ""},
	{"A gateway drains for two minutes", ""},
}

func listBreaks(ctx context.Context, release, current tree) error {
	changelog, err := os.ReadFile("CHANGELOG.md")
	if err != nil {
		return err
	}
	for _, b := range breaks {
		if !strings.Contains(string(changelog), "### "+b.heading) {
			return fmt.Errorf("CHANGELOG.md has no upgrade step for %q", b.heading)
		}
		before, err := release.ask(ctx, release.out, b.command)
		if now, _ := current.ask(ctx, release.out, b.command); err != nil || b.command != "" && now == before {
			return fmt.Errorf("%q is listed as a break, but the release fails or answers the same: %w", b.heading, err)
		}
		fmt.Println("deliberate break:", b.heading)
	}
	return nil
}
