package labtest

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/process"
)

func TestMain(m *testing.M) { Main(m) }

func TestAsOnRHEL9SparesTheProcessesOfOtherTests(t *testing.T) {
	for range 20 {
		other := Must(process.Start([]string{"sleep", "60"}, nil, filepath.Join(t.TempDir(), "log"), nil))(t)
		defer other.Kill()
		t.Run("", func(t *testing.T) { AsOnRHEL9(t, func() {}) })
		if other.Exited(10 * time.Millisecond) {
			t.Fatal("it was killed")
		}
	}
}
