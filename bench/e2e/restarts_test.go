//go:build e2e

package e2e

import (
	"testing"

	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/load"
	"github.com/kegress/kegress/bench/internal/report"
)

// loadOnce runs a scenario for one round, and returns each contender's figures.
// It takes the shipped binary: with the race detector, two cores cannot keep up with the logins.
func loadOnce(t *testing.T, scenario, version string, args ...string) map[string]map[string]float64 {
	path := t.TempDir() + "/r.json"
	sh(t, append([]string{
		benchProgram, "load", "--scenario", scenario, "--rounds=1", "--route=tunnel", "--mode=http-connect", "--reference=none", "--json", path,
		"--konnectivity-server=" + labtest.Konnectivity(t, version).Server,
	}, args...)...)
	figures := map[string]map[string]float64{}
	for _, s := range labtest.Must(report.Read(path))(t).Load.Series {
		if figures[s.Contender] == nil {
			figures[s.Contender] = map[string]float64{}
		}
		figures[s.Contender][s.Metric] = s.Median()
	}
	return figures
}

// Plain Konnectivity must cut streams, which shows that the faults were real.
func TestRestartsFailNoLogin(t *testing.T) {
	for _, version := range []string{labtest.EarlyOK, labtest.BuiltIn} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			if got := loadOnce(t, load.Restarts, version)["kegress"]; got["logins made"] < 100 || got["logins failed"] > 0 || got["streams cut"] == 0 {
				t.Errorf("got %v", got)
			}
		})
	}
}
