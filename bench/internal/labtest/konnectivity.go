package labtest

import (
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
		out := Must(buildForLab(version, filepath.Join("bench", "konnectivity", version), "tool"))(t)
		built[version] = lab.Binaries{Server: out + "server", Agent: out + "agent"}
	}
	return built[version]
}

// EachVersion runs test for each generation of server.
func EachVersion(t *testing.T, test func(t *testing.T, version string)) {
	for _, version := range []string{EarlyOK, OddStatusLine, BuiltIn} {
		t.Run(version, func(t *testing.T) { test(t, version) })
	}
}
