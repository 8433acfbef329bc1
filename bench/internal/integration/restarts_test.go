package integration

import (
	"testing"

	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/load"
	"github.com/kegress/kegress/bench/internal/report"
)

// restarts runs that scenario once, and returns each contender's figures.
func restarts(t *testing.T, version string, args ...string) map[string]map[string]float64 {
	path := t.TempDir() + "/r.json"
	bench(t, 0, append([]string{
		"load", "--scenario", load.Restarts, "--rounds=1", "--route=tunnel", "--mode=http-connect", "--reference=none", "--json", path,
		"--kegress", labtest.Kegress(t), "--konnectivity-server=" + labtest.Konnectivity(t, version).Server,
	}, args...))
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
	atOnce(t, []string{labtest.EarlyOK, labtest.BuiltIn}, func(t *testing.T, version string) {
		if got := restarts(t, version)["kegress"]; got["logins made"] < 100 || got["logins failed"] > 0 || got["streams cut"] == 0 {
			t.Errorf("got %v", got)
		}
	})
}
