package labtest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const memoryGroups = "/sys/fs/cgroup/memory"

// Container is a real memory limit, within the test's own.
type Container struct {
	// Program runs the confined program, which sees the limit where a container would.
	Program string
	t       testing.TB
	group   string
	peak    *atomic.Int64
}

// Confine skips the test where the machine allows no such limit: it takes root, and version 1 of cgroups,
// since version 2 limits no group below one that has processes.
func Confine(t testing.TB, program string, limit int64) Container {
	t.Helper()
	own, _ := os.ReadFile("/proc/self/cgroup")
	parent := regexp.MustCompile(`(?m)^\d+:memory:(.*)`).FindSubmatch(own)
	if parent == nil {
		t.Skip("the machine has no memory cgroup of version 1")
	}
	group, err := os.MkdirTemp(filepath.Join(memoryGroups, string(parent[1])), "kegress-test")
	if err != nil {
		t.Skip("the machine allows no memory limit:", err)
	}
	t.Cleanup(func() { Eventually(t, 10*time.Second, func() error { return os.Remove(group) }) })
	// Sockets are counted only once they have a limit.
	for file, bytes := range map[string]int64{"memory.limit_in_bytes": limit, "memory.kmem.tcp.limit_in_bytes": 1 << 40, "memory.swappiness": 0} {
		Check(t, os.WriteFile(filepath.Join(group, file), fmt.Append(nil, bytes), 0))
	}
	c := Container{filepath.Join(t.TempDir(), "kegress"), t, group, new(atomic.Int64)}
	go func() {
		for ; t.Context().Err() == nil; time.Sleep(2 * time.Millisecond) {
			c.sample()
		}
	}()
	script := fmt.Sprintf("#!/bin/sh -e\necho $$ >'%s/cgroup.procs'\nexec unshare --mount sh -ec 'mount --bind \"$0\" %s; exec \"$@\"' '%[1]s' '%[3]s' \"$@\"\n",
		group, memoryGroups, Must(filepath.Abs(program))(t))
	Check(t, os.WriteFile(c.Program, []byte(script), 0o700)) //nolint:gosec // it is a program
	return c
}

// sample adds the sockets' buffers to the rest, as version 2 does. Version 1 has a peak only for each.
func (c Container) sample() {
	var sum int64
	for _, file := range []string{"memory.usage_in_bytes", "memory.kmem.tcp.usage_in_bytes"} {
		text, _ := os.ReadFile(filepath.Join(c.group, file))
		bytes, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		sum += bytes
	}
	// The binary's own pages are given up before anything is killed.
	stat, _ := os.ReadFile(filepath.Join(c.group, "memory.stat"))
	var cache int64
	_, _ = fmt.Sscanf(string(stat), "cache %d", &cache)
	if sum -= cache; sum > c.peak.Load() {
		c.peak.Store(sum)
	}
}

// TakePeak returns the most that was seen in use since its last call.
func (c Container) TakePeak() int64 {
	peak := c.peak.Swap(0)
	if peak == 0 {
		c.t.Error("the container's memory was not measured")
	}
	return peak
}
