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

// breaks are deliberate. Each has a heading in CHANGELOG.md, and most a command whose answer has changed.
var breaks = []struct{ heading, command string }{
	{"A fallback dials no private address", "kegress explain --fallback-direct ldap://10.0.0.5"},
	{"A cloud name that a customer can own", "kegress explain --as konnectivity-https-proxy --connect-directly-to-cloud-apis https://a.eu-west-1.elb.amazonaws.com"},
	{"An empty `--allow` is refused", "kegress explain --allow= https://a.example"},
	{"A `mgmt-proxy` rule needs that proxy", "kegress explain --rule a.example=mgmt-proxy https://a.example"},
	{"`--deny-networks` applies to every name", "kegress explain --deny-networks 10.0.0.0/8 --disable-resolver ldap://a.example"},
	{"A listener beyond loopback", "kegress explain --bind-address 0.0.0.0 https://a.example"},
	{"`GOMEMLIMIT` is only Go's", ""},
	{"`deploy/gateway` is the attached gateway", ""},
	{"Registries under a cloud's domain", "kegress explain --connect-directly-to-cloud-apis https://000000000000.dkr.ecr.eu-west-1.amazonaws.com"},
	{"The webhook reads namespaces", ""},
	{"Wire format 1 is gone", ""},
	{"Uploads are not held back", ""},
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
