package labtest

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/container"
)

// Container is a real memory limit, and the peak under it.
type Container struct {
	*container.Container
	t    testing.TB
	peak *atomic.Int64
}

// Confine skips the test where the machine allows no such limit.
func Confine(t testing.TB, program string, limit int64) Container {
	t.Helper()
	made, err := container.New(t.TempDir(), program, limit)
	if err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { Eventually(t, 10*time.Second, made.Remove) })
	c := Container{made, t, new(atomic.Int64)}
	go func() {
		for ; t.Context().Err() == nil; time.Sleep(2 * time.Millisecond) {
			c.peak.Store(max(c.Used(), c.peak.Load()))
		}
	}()
	return c
}

// TakePeak returns the most that was seen in use since its last call.
func (c Container) TakePeak() int64 {
	peak := c.peak.Swap(0)
	if peak == 0 {
		c.t.Error("the container's memory was not measured")
	}
	return peak
}
