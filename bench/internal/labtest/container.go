package labtest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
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
	c := Container{filepath.Join(t.TempDir(), "kegress"), t, group}
	script := fmt.Sprintf("#!/bin/sh -e\necho $$ >'%s/cgroup.procs'\nexec unshare --mount sh -ec 'mount --bind \"$0\" %s; exec \"$@\"' '%[1]s' '%[3]s' \"$@\"\n",
		group, memoryGroups, Must(filepath.Abs(program))(t))
	Check(t, os.WriteFile(c.Program, []byte(script), 0o700)) //nolint:gosec // it is a program
	return c
}

// Peak returns the most that was in use, with the sockets' buffers, which version 2 counts against the limit.
func (c Container) Peak() (bytes int64) {
	for _, file := range []string{"memory.max_usage_in_bytes", "memory.kmem.tcp.max_usage_in_bytes"} {
		text := Must(os.ReadFile(filepath.Join(c.group, file)))(c.t)
		c.t.Logf("%s: %s", file, text)
		bytes += Must(strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64))(c.t)
	}
	return bytes
}
