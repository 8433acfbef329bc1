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

// By default garbage may grow as large as all that is live, which doubles what an idle stream costs. A quarter
// is enough. The ballast counts as live and is never touched, so a small heap is collected no more often for that.
const (
	gcPercent   = 25
	ballastSize = 16 << 20
)

var ballast []byte

// Tune fits the runtime to a small container, unless the environment has a say, and gives
// budget the container's memory limit. Call refresh every few seconds, since that can be resized.
func Tune(budget *memory.Budget, log *slog.Logger) (refresh func()) {
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) > maxProcs {
		runtime.GOMAXPROCS(maxProcs)
	}
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		ballast = make([]byte, ballastSize)
		debug.SetGCPercent(gcPercent)
	}
	WarnOfFIPS(KernelFIPS, log)
	group := memory.FindCgroup("/")
	refresh = func() {
		limit := group.Limit()
		if limit != budget.Limit() {
			setLimit(budget, limit, log)
		}
	}
	refresh()
	return refresh
}

func setLimit(budget *memory.Budget, limit int64, log *slog.Logger) {
	budget.SetLimit(limit)
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(budget.HeapLimit() + int64(len(ballast)))
	}
	if limit == 0 {
		log.Info("memory has no limit")
		return
	}
	disableHugePages()
	log.Info("memory has a limit", "mebibytes", limit>>20, "streams", budget.Places())
}
