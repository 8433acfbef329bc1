//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/load"
	"github.com/kegress/kegress/bench/internal/report"
)

// loadOnce runs a scenario for one round, and returns each contender's figures.
// It takes the shipped binary: with the race detector, two cores cannot keep up with the logins.
func loadOnce(t *testing.T, scenario, version string, args ...string) map[string]map[string]float64 {
	path := t.TempDir() + "/r.json"
	t.Log(sh(t, append([]string{
		benchProgram, "load", "--scenario", scenario, "--rounds=1", "--route=tunnel", "--mode=http-connect", "--reference=none", "--json", path,
		"--konnectivity-server=" + labtest.Konnectivity(t, version).Server,
	}, args...)...))
	figures := map[string]map[string]float64{}
	for _, s := range labtest.Must(report.Read(path))(t).Load.Series {
		if figures[s.Contender] == nil {
			figures[s.Contender] = map[string]float64{}
		}
		figures[s.Contender][s.Metric] = s.Median()
	}
	return figures
}

// Plain Konnectivity must cut streams, and lose logins that are halfway, which shows that the faults were real.
func TestRestarts(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	for _, version := range []string{labtest.EarlyOK, labtest.BuiltIn} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			figures := loadOnce(t, load.Restarts, version, "--attached")
			for name, cuts := range map[string]bool{"kegress": true, "kegress+attached": false} {
				got := figures[name]
				if got["logins made"] < 100 || got["logins failed"] > 0 || got["streams cut"] > 0 != cuts || got["logins that a fault struck"] < 50 || got["of those, failed"] > 0 != cuts {
					t.Errorf("%s: %v", name, got)
				}
			}
		})
	}
}

// "make test FULL=1" has the other two pairs.
func TestFleetCasesOnEveryServer(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	for version, modes := range map[string][]string{labtest.EarlyOK: {lab.GRPC}, labtest.OddStatusLine: lab.Modes, labtest.BuiltIn: {lab.HTTPConnect}} {
		for _, mode := range modes {
			t.Run(version+"/"+mode, func(t *testing.T) {
				t.Parallel()
				binaries := labtest.Konnectivity(t, version)
				out := sh(t, benchProgram, "conformance", "--run=^(fleet/|gateway/(outlives|cut|stopped|attached))", "--mode", mode,
					"--konnectivity-server="+binaries.Server, "--konnectivity-agent="+binaries.Agent)
				if !strings.Contains(out, " 42 passed, 0 failed") {
					t.Error(out)
				}
			})
		}
	}
}

func TestAFullLinkFailsNoLogin(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	if got := loadOnce(t, load.FullLink, labtest.EarlyOK, "--attached")["kegress+attached"]; got["all downloads"] == 0 || got["logins failed"] > 0 || got["slowest login"] > 1 {
		t.Errorf("got %v", got)
	}
}
