package process

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// gate is a standard error whose writes each wait for a result.
type gate struct {
	results chan error
	taken   bytes.Buffer
}

func (g *gate) Write(p []byte) (int, error) {
	if err := <-g.results; err != nil {
		return 0, err
	}
	return g.taken.Write(p)
}

func TestLogQueueNeverWaitsAndCountsWhatItDrops(t *testing.T) {
	const size, extra = 1 << 10, 7
	for firstResult, want := range map[error]int{nil: extra, syscall.EPIPE: extra + 1} {
		synctest.Test(t, func(t *testing.T) {
			out, dropped := &gate{results: make(chan error)}, 0
			q := &logQueue{out: out, dropped: func() { dropped++ }}
			q.resumed = func(lost int) { fmt.Fprintf(q, "lost %d\n", lost) }
			began := time.Now()
			_, _ = io.WriteString(q, "first\n")
			q.wait(time.Second)
			for range maxQueuedLog/size + extra {
				_, _ = io.WriteString(q, strings.Repeat("x", size-1)+"\n")
			}
			if took := time.Since(began); took != time.Second || dropped != extra {
				t.Errorf("while nobody reads: %d dropped after %s", dropped, took)
			}
			out.results <- firstResult
			close(out.results)
			q.wait(time.Minute)
			log := out.taken.String()
			if dropped != want || strings.Count(log, "x\n") != maxQueuedLog/size || !strings.HasSuffix(log, fmt.Sprintf("x\nlost %d\n", want)) {
				t.Errorf("after %v: %d dropped, and the log ends in %q", firstResult, dropped, log[max(0, len(log)-30):])
			}
		})
	}
}
