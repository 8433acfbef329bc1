package sidecar

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/base/sock"
)

// maxProcs is plenty for one pod. A sidecar without a CPU limit would
// otherwise keep caches and collector threads for each core of a large node.
const maxProcs = 4

// tuneRuntime fits the runtime to a small container, unless the environment has a say.
// It returns a guard if memory has a limit.
func tuneRuntime() *memory.Guard {
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) > maxProcs {
		runtime.GOMAXPROCS(maxProcs)
	}
	limit := debug.SetMemoryLimit(-1)
	if container, ok := memoryLimit("/sys/fs/cgroup"); ok {
		if limit = min(limit, container); os.Getenv("GOMEMLIMIT") == "" {
			// The rest is for the binary's pages and the kernel's sockets.
			debug.SetMemoryLimit(container / 4 * 3)
		}
	}
	if limit == math.MaxInt64 {
		return nil
	}
	// A tiny GOMEMLIMIT keeps the collector busy, but must leave room for logins.
	const least = 24 << 20
	sock.Frugal.Store(true)
	return memory.NewGuard(max(limit, least))
}

// memoryLimit reads the container's limit, under cgroup v2 or v1.
func memoryLimit(cgroup string) (int64, bool) {
	for _, file := range []string{"/memory.max", "/memory/memory.limit_in_bytes"} {
		text, _ := os.ReadFile(cgroup + file)
		const unlimited = 1 << 60 // v1 has a huge number where v2 has "max"
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && limit < unlimited {
			return limit, true
		}
	}
	return 0, false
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
