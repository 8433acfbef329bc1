// Package integration tests the library and both commands against the lab's
// real Konnectivity server. What any proxy could be asked is in the conformance suite instead.
package integration

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// run requires an exit code and some texts in the output, which it returns.
func run(t *testing.T, code int, argv, env []string, wants ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = env
	out, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		t.Fatal(err)
	}
	if cmd.ProcessState.ExitCode() != code {
		t.Fatalf("%q: exit code %d, want %d:\n%s", argv[1:], cmd.ProcessState.ExitCode(), code, out)
	}
	for _, want := range wants {
		if !strings.Contains(strings.Join(strings.Fields(string(out)), " "), want) {
			t.Errorf("%q: no %q in:\n%s", argv[1:], want, out)
		}
	}
	return string(out)
}
