//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/kegress/kegress/bench/internal/labtest"
)

func repoFile(t *testing.T, name string) string {
	return string(labtest.Must(os.ReadFile("../../" + name))(t))
}

// found returns the first group of each match in a file. There must be one.
func found(t *testing.T, name, pattern string) (groups []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(repoFile(t, name), -1) {
		groups = append(groups, match[1])
	}
	if groups == nil {
		t.Fatalf("%s has nothing like %s", name, pattern)
	}
	return groups
}

func TestAlertRules(t *testing.T) {
	sh(t, "promtool", "check", "rules", "../../deploy/alerts.yaml")
	sh(t, "promtool", "test", "rules", "../../deploy/alerts_test.yaml")
	defined := strings.Fields(sh(t, "grep", "-rhoE", "--exclude=*_test.go", `"kegress_[a-z_]+"`, "../../internal"))
	for _, name := range found(t, "deploy/alerts.yaml", `(kegress_\w+)`) {
		if !slices.Contains(defined, `"`+name+`"`) {
			t.Errorf("an alert uses %s, which kegress does not define", name)
		}
	}
	for _, hop := range found(t, "internal/core/fault/fault.go", `Hop = "(.+)"`) {
		if !strings.Contains(repoFile(t, "deploy/alerts.yaml"), "{hop: "+hop+", owner: ") {
			t.Errorf("the hop %s has no owner, so its failures would raise no alert", hop)
		}
	}
	for _, name := range append(defined, found(t, "deploy/alerts.yaml", `- alert: (\w+)`)...) {
		if !strings.Contains(repoFile(t, "docs/monitoring.md"), "| `"+strings.Trim(name, `"`)+"` |") {
			t.Errorf("docs/monitoring.md has no row for %s", name)
		}
	}
}

func TestThePrometheusRuleHasTheAlerts(t *testing.T) {
	type group struct {
		Rules []struct {
			Record, Alert, Expr, For string
			Labels, Annotations      map[string]string
		}
	}
	var file, resource struct {
		Groups []group
		Spec   struct{ Groups []group }
	}
	labtest.Check(t, yaml.Unmarshal([]byte(repoFile(t, "deploy/alerts.yaml")), &file))
	labtest.Check(t, yaml.Unmarshal([]byte(sh(t, "sh", "-c", "kubectl kustomize ../../deploy/monitoring | sed '1,/^---/d'")), &resource))
	if len(file.Groups) == 0 || fmt.Sprint(file.Groups) != fmt.Sprint(resource.Spec.Groups) {
		t.Error(`they differ; run "make docs"`)
	}
}

func TestAlertsLinkToTroubleshooting(t *testing.T) {
	const rules = "deploy/alerts.yaml"
	var anchors []string
	for _, heading := range found(t, "docs/troubleshooting.md", `(?m)^#+ (.+)`) {
		anchors = append(anchors, strings.NewReplacer(" ", "-", "'", "").Replace(strings.ToLower(heading)))
	}
	for _, anchor := range found(t, rules, `(?:troubleshooting\.md#|section: )([\w-]+)`) {
		if !slices.Contains(anchors, anchor) {
			t.Errorf("docs/troubleshooting.md has no #%s", anchor)
		}
	}
	if alerts, links := found(t, rules, `- alert: (\w+)`), found(t, rules, `runbook_url: .*/docs/troubleshooting\.md#(.+)`); len(alerts) != len(links) {
		t.Errorf("%d alerts have %d links", len(alerts), len(links))
	}
}

func TestOCMDeliversDeployGateway(t *testing.T) {
	if sh(t, "sh", "../../deploy/ocm/addon.sh") != repoFile(t, "deploy/ocm/gateway.yaml") {
		t.Error(`they differ; run "make docs"`)
	}
	if !strings.Contains(repoFile(t, "deploy/ocm/gateway.yaml"), "rolloutStrategy: {type: All}") {
		t.Error("with another strategy, a cluster that is out of reach keeps new ones from their gateway")
	}
}

func TestThePlatformsPrometheusSeesEveryNamespace(t *testing.T) {
	if got := sh(t, "kubectl", "kustomize", "../../deploy/platform-monitoring"); strings.Count(got, "\n  namespace: kegress\n") != 2 || !strings.Contains(got, "any: true") {
		t.Error(got)
	}
}

func TestTheGatewaysAlertRules(t *testing.T) {
	const rules = "deploy/gateway/monitoring/prometheusrule.yaml"
	dir := t.TempDir()
	_, spec, _ := strings.Cut(repoFile(t, rules), "\nspec:\n")
	labtest.Check(t, os.WriteFile(dir+"/alerts.yaml", []byte(spec), 0o600))
	sh(t, "cp", "../../deploy/gateway/monitoring/alerts_test.yaml", dir)
	sh(t, "promtool", "test", "rules", dir+"/alerts_test.yaml")
	for _, name := range found(t, rules, `(?:- alert: |\b)(Kegress\w+|kegress_\w+)`) {
		if !strings.Contains(repoFile(t, "docs/monitoring.md"), "| `"+name+"` |") {
			t.Errorf("docs/monitoring.md has no row for %s", name)
		}
	}
	if pods := sh(t, "kubectl", "kustomize", "../../deploy/gateway"); strings.Count(pods, "kegress: gateway") != 2 {
		t.Errorf("the PodMonitor does not select both Deployments' pods:\n%s", pods)
	}
}
