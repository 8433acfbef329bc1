package agents

import (
	"runtime"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	// The race detector crashes if two threads fire a bubble's timers at once: go.dev/issue/78156.
	runtime.GOMAXPROCS(1)
	goleak.VerifyTestMain(m)
}
