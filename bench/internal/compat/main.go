// Command compat fails if the working tree has lost something that the release promised: a name that its user docs
// show, a stored file or the gateway's protocol. It builds both and asks each the same questions, so the only list
// to keep up is that of the deliberate breaks. Run it from the module's root.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kegress/kegress/bench/internal/lab"
)

func main() {
	release := flag.String("release", "", "the `commit` to compare with")
	older := flag.String("older", "", "a `commit` whose gateway protocol is no longer spoken")
	flag.Parse()
	if err := compare(*release, *older); err != nil {
		fmt.Fprintln(os.Stderr, "compat:", err)
		os.Exit(1)
	}
}

// tree is one version: its source, and a directory for what is built from it.
type tree struct {
	source, out string
	env         []string // for the go command
}

// run runs a command that builds the tree's source.
func (t tree) run(ctx context.Context, args ...string) error {
	_, err := run(ctx, t.source, slices.Concat([]string{"env"}, t.env, args)...)
	return err
}

func compare(commit, olderCommit string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 20*time.Minute) // a cold build cache takes minutes
	defer cancel()
	dir, err := os.MkdirTemp("", "kegress-compat")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	here, err := os.Getwd()
	if err != nil {
		return err
	}
	// In the lab's workspace, and with the Makefile's flags, all share one build cache.
	newTree := func(source, out string) tree {
		return tree{source, filepath.Join(dir, out), []string{
			"GOWORK=" + filepath.Join(source, "bench/konnectivity/builtin.work"), "CGO_ENABLED=0", "GOFLAGS=-trimpath -tags=grpcnotrace -buildvcs=false",
		}}
	}
	release, current, older := newTree(filepath.Join(dir, "source"), "release"), newTree(here, "current"), newTree(filepath.Join(dir, "older-source"), "older")
	if err := errors.Join(extract(ctx, commit, release.source), extract(ctx, olderCommit, older.source)); err != nil {
		return err
	}
	if err := older.run(ctx, "go", "build", "-ldflags=-s -w", "-o", older.out+"/", "./cmd/kegress"); err != nil {
		return err
	}
	for _, t := range []tree{release, current} {
		if err := t.run(ctx, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", t.out+"/", "./cmd/..."); err != nil {
			return err
		}
	}
	return errors.Join(
		compareExamples(ctx, release, current),
		compareLists(ctx, "names of the library", listAPI, release, current),
		compareLists(ctx, "commands and flags", listFlags, release, current),
		compareLists(ctx, "metrics and labels", listMetrics, release, current),
		compareGateways(release, current, lab.GatewayAddress, pair, "each sidecar works with the other's gateway"),
		compareGateways(release, current, lab.Attached, pair, "and with its attached gateway"),
		compareGateways(older, current, lab.GatewayAddress, pairGoesPlain, "a peer of "+olderCommit+" goes by plain Konnectivity"),
		compareFiles(ctx, release, current),
		listBreaks(ctx, release, current),
	)
}

func extract(ctx context.Context, commit, dir string) error {
	if _, err := run(ctx, ".", "git", "cat-file", "-e", commit+"^{commit}"); err != nil {
		return fmt.Errorf("the release %q is not in this clone; if the clone is shallow, run git fetch --unshallow: %w", commit, err)
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if _, err := run(ctx, ".", "git", "archive", "-o", dir+".tar", commit); err != nil {
		return err
	}
	_, err := run(ctx, dir, "tar", "-xf", dir+".tar")
	return err
}

// docs returns the text of the tree's user docs.
func (t tree) docs() (text string) {
	paths, _ := filepath.Glob(filepath.Join(t.source, "docs", "*.md"))
	examples, _ := filepath.Glob(filepath.Join(t.source, "proxy", "example*_test.go"))
	for _, path := range slices.Concat(paths, examples, []string{filepath.Join(t.source, "README.md")}) {
		page, _ := os.ReadFile(path)
		text += string(page)
	}
	return text
}

// lastName is the one that docs would show of an item: a flag, a label, a field or a method.
var lastName = regexp.MustCompile(`([\w-]+)}?( func.*)?$`)

// compareLists fails if an item of the release's list, which its docs show, is not in the current one.
func compareLists(ctx context.Context, what string, list func(context.Context, tree) ([]string, error), release, current tree) error {
	promised, err := list(ctx, release)
	if err != nil {
		return fmt.Errorf("listing the release's %s: %w", what, err)
	}
	docs := release.docs()
	promised = slices.DeleteFunc(promised, func(item string) bool { return !strings.Contains(docs, lastName.FindStringSubmatch(item)[1]) })
	if len(promised) == 0 {
		return fmt.Errorf("found no %s in the release", what)
	}
	kept, err := list(ctx, current)
	if err != nil {
		return fmt.Errorf("listing %s: %w", what, err)
	}
	lost := slices.DeleteFunc(slices.Clone(promised), func(item string) bool { return slices.Contains(kept, item) })
	if len(lost) > 0 {
		return fmt.Errorf("lost %s:\n- %s", what, strings.Join(lost, "\n- "))
	}
	fmt.Printf("all %d %s are kept\n", len(promised), what)
	return nil
}

// run returns a command's standard output.
func run(ctx context.Context, dir string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Stderr, cmd.WaitDelay = dir, &stderr, 5*time.Second
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}
