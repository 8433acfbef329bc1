//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/kegress/kegress/bench/internal/labtest"
)

// It builds for one architecture, from two copies of the tree.
func TestAReleaseIsReproducible(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes minutes, and a tool that an earlier make release has fetched")
	}
	var dist string
	var sums [2]string
	for i, umask := range []string{"022", "077"} {
		dir := t.TempDir()
		sh(t, "sh", "-ec", `umask $1; git -C ../.. ls-files -z | tar -C ../.. --null -T - -c | tar -C "$0" -xm --no-same-permissions
			cd "$0"; GOPROXY=file://$(go env GOMODCACHE)/cache/download GOSUMDB=off SOURCE_DATE_EPOCH=1 ARCHES=$2 make release VERSION=v1.2.3
			cd dist; sha256sum -c checksums.txt; tar -xf *.tar.gz`, dir, umask, runtime.GOARCH)
		dist = dir + "/dist/"
		sums[i] = string(labtest.Must(os.ReadFile(dist + "checksums.txt"))(t))
	}
	if sums[0] != sums[1] || !strings.Contains(sums[0], "_linux_"+runtime.GOARCH+".tar.gz") {
		t.Errorf("the checksums are\n%s\nand\n%s", sums[0], sums[1])
	}
	if got := sh(t, dist+"kegress", "version") + sh(t, "kubectl", "kustomize", dist+"deploy/inject/openshift"); strings.Count(got, "v1.2.3") != 3 {
		t.Errorf("the version and the two images are not all the release's:\n%s", got)
	}
	for _, path := range labtest.Must(filepath.Glob(dist + "*.sbom.json"))(t) {
		var sbom struct {
			Components []struct{ Name, Version string }
		}
		if labtest.Check(t, json.Unmarshal(labtest.Must(os.ReadFile(path))(t), &sbom)); len(sbom.Components) < 20 {
			t.Errorf("%s lists %v", path, sbom.Components)
		}
		for _, c := range sbom.Components {
			if _, err := os.Stat(dist + "licenses/" + c.Name + "@" + c.Version); err != nil && c.Name != "std" {
				t.Errorf("%s has no notice", c.Name)
			}
		}
	}
}
