// Package labtest is what the tests that use the lab have in common.
package labtest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/kegress/kegress/bench/internal/lab"
)

// buildTimeout allows for a cold build cache.
const buildTimeout = 10 * time.Minute

var dir string

// Main is a TestMain. It fails the run if goroutines are left, or if kegress met a data race.
func Main(m *testing.M) {
	// A test binary links go.mod's older Konnectivity, so it must not stand in for BuiltIn.
	if len(os.Args) > 1 && (os.Args[1] == lab.ServerRole || os.Args[1] == lab.AgentRole) {
		panic("run " + os.Args[1] + " from kegress-bench, not from a test binary")
	}
	lab.BuiltInProgram = bench
	var err error
	if dir, err = os.MkdirTemp("", "labtest"); err != nil {
		panic(err)
	}
	code := m.Run()
	races, _ := filepath.Glob(dir + "/race.*")
	for _, path := range races {
		report, _ := os.ReadFile(path)
		fmt.Printf("kegress reported a race:\n%s\n", report)
		code = 1
	}
	if err := AwaitGoroutines(); err != nil && code == 0 {
		fmt.Println(err)
		code = 1
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// AwaitGoroutines waits for all goroutines to end, but for those that options allow.
func AwaitGoroutines(options ...goleak.Option) (err error) {
	options = append(options, goleak.IgnoreTopFunction("github.com/kegress/kegress/bench/internal/labtest.keepThread"))
	for deadline := time.Now().Add(15 * time.Second); ; {
		if err = goleak.Find(options...); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// keepThread ends a goroutine that has locked its thread for good. If the thread ended,
// so would each process that any test had ever started on it.
func keepThread() { select {} }

// build runs "go build" in a directory of the repository, and returns where its programs are. They
// stay there, since each takes seconds to link, and go build knows when one is up to date.
func build(name, in string, env []string, args ...string) (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	out := filepath.Join(root, "out", "lab", name) + "/"
	if err := os.MkdirAll(out, 0o750); err != nil {
		return "", err
	}
	lock, err := os.Open(out) // against the tests of other packages
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), buildTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "go", append([]string{"build", "-o", out}, args...)...)
	cmd.Dir, cmd.Env = filepath.Join(root, in), append(os.Environ(), env...)
	if text, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", name, err, text)
	}
	return out, nil
}

// buildForLab has the Makefile's flags, to share its build cache.
func buildForLab(name, in, target string, env ...string) (string, error) {
	return build(name, in, append(env, "CGO_ENABLED=0"), "-trimpath", "-tags=grpcnotrace", "-ldflags=-s -w", target)
}

var (
	moduleRoot = sync.OnceValues(func() (string, error) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		goMod, err := exec.CommandContext(ctx, "go", "env", "GOMOD").Output()
		if err != nil {
			return "", fmt.Errorf("finding the main module: %w", err)
		}
		return filepath.Dir(strings.TrimSpace(string(goMod))), nil
	})
	kegress = sync.OnceValues(func() (string, error) {
		// Beside kegress-bench, which looks for it there.
		out, err := build(BuiltIn, ".", []string{"CGO_ENABLED=1"}, "-race", "./cmd/kegress")
		if err != nil {
			return "", err
		}
		// The lab gives a proxy no environment but its own, so a script sets this.
		script := fmt.Sprintf("#!/bin/sh\nGORACE='log_path=%s/race atexit_sleep_ms=0' exec '%s' \"$@\"\n", dir, dir+"/kegress")
		if err := os.Symlink(out+"kegress", dir+"/kegress"); err != nil {
			return "", err
		}
		return dir + "/kegress.sh", os.WriteFile(dir+"/kegress.sh", []byte(script), 0o700) //nolint:gosec // it is a program
	})
	bench = sync.OnceValues(func() (string, error) {
		root, err := moduleRoot()
		if err != nil {
			return "", err
		}
		out, err := buildForLab(BuiltIn, ".", "./cmd/kegress-bench", "GOWORK="+filepath.Join(root, "bench", "konnectivity", "builtin.work"))
		return out + "kegress-bench", err
	})
)

// Kegress returns the real binary, built with the race detector.
func Kegress(t testing.TB) string { return Must(kegress())(t) }

// Root returns the directory of the main module.
func Root(t testing.TB) string { return Must(moduleRoot())(t) }

// Bench returns the real kegress-bench, with Konnectivity BuiltIn inside.
func Bench(t testing.TB) string { return Must(bench())(t) }

// Must fails the test on err. Call it as Must(f())(t).
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Check(t, err)
		return value
	}
}

// Check fails the test on err.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Start starts a lab and a tunnel for the length of the test.
func Start(t testing.TB, options lab.TunnelOptions) (*lab.Lab, *lab.Tunnel) {
	t.Helper()
	l := Must(lab.Start(lab.Options{}))(t)
	t.Cleanup(l.Close)
	return l, Must(l.StartTunnel(options))(t)
}

// EachMode runs test for both of the server's modes.
func EachMode(t *testing.T, test func(t *testing.T, mode string)) {
	for _, mode := range lab.Modes {
		t.Run(mode, func(t *testing.T) { test(t, mode) })
	}
}

// Eventually polls until check returns nil.
func Eventually(t testing.TB, within time.Duration, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(within); check() != nil; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			Check(t, check())
			return
		}
	}
}
