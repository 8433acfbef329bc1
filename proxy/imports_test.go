package proxy

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/kegress/kegress/"

func goList(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(out), module, "./")
}

// A package imports only from its own layer and those before it.
var layers = [][]string{
	{"./internal/base/"},
	{"./internal/tunnel/", "./tunnel", "./resolver", "./noproxy"},
	{"./internal/core/"},
	{"./internal/core/front/"},
	{"./proxy"},
	{"./internal/app/"},
	{"./bench"},
	{"./cmd/"},
}

func layerOf(pkg string) int {
	for i, prefixes := range slices.Backward(layers) {
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(pkg, prefix) }) {
			return i
		}
	}
	return -1
}

func TestImportsRunOneWay(t *testing.T) {
	for line := range strings.Lines(goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...")) {
		pkg, imports, _ := strings.Cut(strings.TrimSpace(line), " ")
		if layerOf(pkg) < 0 {
			t.Errorf("%s is in no layer", pkg)
		}
		for imported := range strings.FieldsSeq(imports) {
			if layerOf(imported) > layerOf(pkg) {
				t.Errorf("%s imports %s, which is above it", pkg, imported)
			}
		}
	}
}

func TestWhatIsLinked(t *testing.T) {
	const server, agent = "sigs.k8s.io/apiserver-network-proxy/pkg", "sigs.k8s.io/apiserver-network-proxy/cmd"
	for pkg, forbidden := range map[string][]string{
		"proxy":                       {"k8s.io/", server, agent, "github.com/spf13"},
		"noproxy":                     {"google.golang.org/", "net/http", "./tunnel", "./resolver"},
		"resolver":                    {"google.golang.org/", "./tunnel", "./noproxy"},
		"tunnel":                      {"./resolver", "./noproxy"},
		"internal/core/front/library": {"./internal/core/front/server"},
		"bench/internal/labtest":      {"k8s.io/client-go/kubernetes"}, // minutes to build with the race detector
		"cmd/kegress":                 {"k8s.io/client-go/kubernetes", "k8s.io/api/", server, agent, "./bench", "./internal/app/inject", "gopkg.in/evanphx"},
	} {
		linked := "\n" + goList(t, "-deps", module+pkg)
		for _, prefix := range forbidden {
			if strings.Contains(linked, "\n"+prefix) {
				t.Errorf("%s links %s", pkg, prefix)
			}
		}
	}
}

// Front ends know targets, classes and errors. A route's name in one is a switch that belongs to the policy.
func TestFrontEndsKnowNoRoute(t *testing.T) {
	names := regexp.MustCompile(`route\.(Tunnel|TunnelProxy|ManagementProxy|Direct|DirectProxy|Deny|Way|Route)\b|\.Route\b`)
	named := func(packages string) (found []string) {
		const format = `{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}`
		out, err := exec.CommandContext(t.Context(), "go", "list", "-f", format, module+packages).Output()
		if err != nil || len(out) == 0 {
			t.Fatalf("no files of %s: %v", packages, err)
		}
		for path := range strings.Lines(string(out)) {
			source, err := os.ReadFile(strings.TrimSpace(path))
			if err != nil {
				t.Fatal(err)
			}
			if name := names.Find(source); name != nil {
				found = append(found, filepath.Base(strings.TrimSpace(path))+": "+string(name))
			}
		}
		return found
	}
	if found := slices.Concat(named("internal/core/front/..."), named("internal/core/relay")); found != nil {
		t.Errorf("%q", found)
	}
	if named("internal/core/policy") == nil {
		t.Error("the policy names no route either, so the pattern is out of date")
	}
}
