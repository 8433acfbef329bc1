package process

import (
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/kegress/kegress/internal/base/memory"
)

// maxProcs is plenty for one pod. A sidecar without a CPU limit would
// otherwise keep caches and collector threads for each core of a large node.
const maxProcs = 4

// Tune fits the runtime to a small container, unless the environment has a say, and starts
// guard. fit is told of each memory limit. Call tend every few seconds, with the number of streams.
func Tune(guard *memory.Guard, fit func(limit int64), log *slog.Logger) (tend func(streams int)) {
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) > maxProcs {
		runtime.GOMAXPROCS(maxProcs)
	}
	WarnOfFIPS(KernelFIPS, log)
	guard.Start("/", os.Getenv("GOMEMLIMIT") == "", fit, log)
	var trimmer memoryTrimmer
	return func(streams int) {
		guard.Refresh()
		trimmer.observe(streams)
	}
}

// memoryTrimmer fits the collector to the number of open connections.
type memoryTrimmer struct {
	peak  int
	tight bool
}

func (m *memoryTrimmer) observe(connections int) {
	// By default garbage may grow as large as all that is live, doubling what a
	// connection costs. With few connections, collecting sooner would only burn CPU.
	const many, defaultPercent, tightPercent = 512, 100, 33
	if tight := connections >= many; tight != m.tight && os.Getenv("GOGC") == "" {
		percent := defaultPercent
		if m.tight = tight; tight {
			percent = tightPercent
		}
		debug.SetGCPercent(percent)
	}
	// An idle process allocates nothing, so the collector would take minutes to
	// notice that a burst is over.
	const burst = 128
	if m.peak = max(m.peak, connections); m.peak >= burst && connections < m.peak/4 {
		m.peak = connections
		runtime.GC() // the first collection only moves pooled buffers aside
		debug.FreeOSMemory()
	}
}
