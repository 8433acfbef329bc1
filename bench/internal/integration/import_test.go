package integration

import (
	"context"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/labtest"
)

// The importer has HyperShift's pins.
const (
	importerGoMod = `module importer

go 1.26.3

require (
	google.golang.org/grpc v1.82.1
	k8s.io/api v0.36.3
	k8s.io/apimachinery v0.36.3
	k8s.io/client-go v0.36.3
)
`
	importerMain = `package main

import (
	_ "google.golang.org/grpc"
	_ "k8s.io/api/core/v1"
	_ "k8s.io/client-go/rest"
)

func main() {}
`
	importerDialer = `package main

import (
	"fmt"

	"github.com/kegress/kegress/proxy"
)

func init() {
	d, err := proxy.New(proxy.Config{Konnectivity: proxy.Konnectivity{UDS: "unused.sock"}})
	if err != nil {
		panic(err)
	}
	decision, err := d.Decide("ldaps://dc1.corp.example")
	fmt.Println(decision.Route, err)
}
`
)

// It runs the README's commands, as written, on a local repository of the working tree.
func TestReadmeInstalls(t *testing.T) {
	readme := string(labtest.Must(os.ReadFile(filepath.Join(labtest.Root(t), "README.md")))(t))
	quote := func(pattern string) string {
		found := regexp.MustCompile(pattern).FindString(readme)
		if found == "" {
			t.Fatalf("the README has nothing like %s", pattern)
		}
		return found + "\n"
	}
	fromClone := strings.ReplaceAll(quote(`(?m)^export GOPRIVATE=(.*\\\n)*.*`), "/path/to/kegress", snapshot(t))

	t.Run("library", func(t *testing.T) {
		dir := t.TempDir()
		write := func(name, text string) { labtest.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }
		write("go.mod", importerGoMod)
		write("main.go", importerMain)
		shell(t, dir, "go mod tidy")
		before := pins(t, dir)

		write("dialer.go", importerDialer)
		shell(t, dir, fromClone+quote("go get [^`\n]+"))
		if after := pins(t, dir); !maps.Equal(before, after) {
			t.Fatalf("go get changed the pins\nfrom %v\n  to %v", before, after)
		}
		if got := shell(t, dir, fromClone+"go run -race ."); got != "tunnel <nil>\n" {
			t.Errorf("the importer printed %q", got)
		}
	})

	t.Run("commands", func(t *testing.T) {
		dir, install := t.TempDir(), quote(`(?m)^go install .*`)
		if testing.Short() { // go.mod's own Konnectivity takes minutes to compile, so stop once the build is planned
			plan := shell(t, dir, fromClone+"export GOBIN=$PWD GOFLAGS=-n; exec 2>&1\n"+install)
			if !strings.Contains(plan, dir+"/kegress\n") || !strings.Contains(plan, dir+"/kegress-bench\n") {
				t.Errorf("it would not install both commands:\n%s", plan[max(0, len(plan)-2000):])
			}
			return
		}
		shell(t, dir, fromClone+"export GOBIN=$PWD\n"+install)
		// The demo needs both commands, and must name the Konnectivity that go.mod gave it.
		version := strings.TrimSpace(shell(t, labtest.Root(t), "go list -m -f {{.Version}} sigs.k8s.io/apiserver-network-proxy"))
		run(t, 0, []string{filepath.Join(dir, "kegress-bench"), "demo"}, nil, "Konnectivity "+version, "reached by tunnel-proxy")
	})
}

// pins returns the go line and the versions of the modules that importerGoMod names.
func pins(t *testing.T, dir string) map[string]string {
	t.Helper()
	pinned := regexp.MustCompile(`(?m)^\s*(go|toolchain|google.golang.org/grpc|k8s.io/(?:api|apimachinery|client-go)) (\S+)`)
	versions := map[string]string{}
	for _, line := range pinned.FindAllStringSubmatch(string(labtest.Must(os.ReadFile(filepath.Join(dir, "go.mod")))(t)), -1) {
		versions[line[1]] = line[2]
	}
	if len(versions) < 5 {
		t.Fatalf("go.mod pins only %v", versions)
	}
	return versions
}

// snapshot commits the working tree to the branch main of a new repository. The
// module cache keeps what go get fetches: with a fixed date an unchanged tree adds
// nothing there, and with an old one it never passes for the latest version.
func snapshot(t *testing.T) string {
	t.Helper()
	repository := t.TempDir()
	shell(t, labtest.Root(t), `
		export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_AUTHOR_DATE=2001-01-01T00:00:00Z GIT_COMMITTER_DATE=2001-01-01T00:00:00Z
		git init -q --bare --initial-branch=main "$1"
		git --git-dir="$1" --work-tree=. add --all
		git --git-dir="$1" --work-tree=. -c user.name=test -c user.email=test@example.com commit -q -m snapshot`, repository)
	return repository
}

// shell returns a script's standard output.
func shell(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute) // a cold build cache takes minutes
	defer cancel()
	// In a git hook these name the caller's repository.
	const unset = "unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR GIT_OBJECT_DIRECTORY\n"
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "sh", append([]string{"-ec", unset + script, "sh"}, args...)...)
	cmd.Dir, cmd.Stderr, cmd.WaitDelay = dir, &stderr, 5*time.Second
	cmd.Env = append(cmd.Environ(), "GOWORK=off")
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, &stderr)
	}
	return string(out)
}
