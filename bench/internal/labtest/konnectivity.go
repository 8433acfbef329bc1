package labtest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/kegress/kegress/bench/internal/lab"
)

// One version of each generation of Konnectivity server.
const (
	// EarlyOK answers a CONNECT with 200 before it dials.
	EarlyOK = "v0.30.3"
	// OddStatusLine answers after the dial, but starts a failure with "HTTP/0.1".
	OddStatusLine = "v0.34.0"
	// BuiltIn is the one inside Bench, which a lab runs unless told otherwise.
	BuiltIn = "v0.37.2"
)

var (
	building sync.Mutex
	built    = map[string]lab.Binaries{BuiltIn: {}}
)

// Konnectivity returns the server and agent of a version: BuiltIn, or one that
// has a module in bench/konnectivity, which it builds once.
func Konnectivity(t testing.TB, version string) lab.Binaries {
	t.Helper()
	if version == OddStatusLine && testing.Short() {
		t.Skip("it takes minutes to compile, and no OpenShift has it")
	}
	building.Lock()
	defer building.Unlock()
	if _, ok := built[version]; !ok {
		built[version] = Must(buildKonnectivity(t.Context(), version))(t)
	}
	return built[version]
}

func buildKonnectivity(ctx context.Context, version string) (lab.Binaries, error) {
	ctx, cancel := context.WithTimeout(ctx, buildTimeout)
	defer cancel()
	root, err := moduleRoot()
	if err != nil {
		return lab.Binaries{}, err
	}
	out := filepath.Join(dir, version) + "/"
	// With the Makefile's flags, to share its build cache.
	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-tags=grpcnotrace", "-ldflags=-s -w", "-o", out, "tool")
	cmd.Dir = filepath.Join(root, "bench", "konnectivity", version)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if text, err := cmd.CombinedOutput(); err != nil {
		return lab.Binaries{}, fmt.Errorf("building Konnectivity %s: %w\n%s", version, err, text)
	}
	return lab.Binaries{Server: out + "server", Agent: out + "agent"}, nil
}

// EachVersion runs test for each generation of server.
func EachVersion(t *testing.T, test func(t *testing.T, version string)) {
	for _, version := range []string{EarlyOK, OddStatusLine, BuiltIn} {
		t.Run(version, func(t *testing.T) { test(t, version) })
	}
}
