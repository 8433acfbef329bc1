//go:build guest

package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/process"
)

// runInCgroup runs a program as the kubelet would: it sees only its own cgroup, and
// its log goes down a pipe, so that the log's pages are charged to somebody else.
const runInCgroup = `#!/bin/sh -e
mkfifo "$0.log"
cat "$0.log" >&2 &
exec >"$0.log" 2>&1
echo $$ >%s/cgroup.procs
exec /usr/bin/unshare --cgroup --mount sh -ec '
	umount /sys/fs/cgroup
	mount -t cgroup2 -o ro cgroup2 /sys/fs/cgroup
	exec "$0" "$@"' %s "$@"
`

// cgroup is one container's. Its program may be run once.
type cgroup struct {
	name    string
	dir     string
	program string
	limit   int64

	mu sync.Mutex
	// most has the highest sample of each part of memory.stat.
	most map[string]int64
}

func newCgroup(t *testing.T, name string, limit int64) *cgroup {
	c := &cgroup{name: name, limit: limit, program: filepath.Join(t.TempDir(), name), most: map[string]int64{}}
	c.dir = labtest.Must(os.MkdirTemp("/sys/fs/cgroup", name))(t)
	labtest.Check(t, os.WriteFile(c.dir+"/memory.max", fmt.Append(nil, limit), 0))
	labtest.Check(t, os.WriteFile(c.dir+"/memory.oom.group", []byte("1"), 0))
	labtest.Check(t, os.WriteFile(c.program, fmt.Appendf(nil, runInCgroup, c.dir, uncachedKegress(t)), 0o700))
	go func() {
		for t.Context().Err() == nil {
			c.sample()
			time.Sleep(20 * time.Millisecond)
		}
	}()
	return c
}

// uncachedKegress returns a copy that is only on the disk. A page is charged to whoever reads it first.
func uncachedKegress(t *testing.T) string {
	file := labtest.Must(os.CreateTemp(disk, "kegress"))(t)
	defer file.Close()
	t.Cleanup(func() { _ = os.Remove(file.Name()) })
	labtest.Must(file.Write(labtest.Must(os.ReadFile(filepath.Join(disk, "kegress")))(t)))(t)
	labtest.Check(t, errors.Join(file.Chmod(0o700), file.Sync()))
	labtest.Check(t, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
	return file.Name()
}

// figures reads a file with a name and a number on each line.
func (c *cgroup) figures(file string) map[string]int64 {
	text, _ := os.ReadFile(filepath.Join(c.dir, file)) // judge fails on a figure that is missing
	figures := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		name, number, _ := strings.Cut(strings.TrimSpace(line), " ")
		figures[name], _ = strconv.ParseInt(number, 10, 64)
	}
	return figures
}

func (c *cgroup) sample() {
	stat := c.figures("memory.stat")
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, value := range stat {
		c.most[name] = max(c.most[name], value)
	}
}

// judge requires that p lives and has never met its limit, and then ends it.
func (c *cgroup) judge(t *testing.T, p *process.Process) {
	defer p.Kill()
	c.sample()
	c.mu.Lock()
	defer c.mu.Unlock()
	text := labtest.Must(os.ReadFile(c.dir + "/memory.peak"))(t)
	peak := labtest.Must(strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64))(t)
	t.Logf("%s: a peak of %.1f of %.0f MiB; at most %.1f sock, %.1f anon, %.1f file, %.1f kernel",
		c.name, mib(peak), mib(c.limit), mib(c.most["sock"]), mib(c.most["anon"]), mib(c.most["file"]), mib(c.most["kernel"]))
	if p.Exited(0) {
		t.Errorf("%s is dead; its log ends:\n%s", c.name, p.LogEnd())
	}
	if peak > c.limit {
		t.Errorf("%s passed its limit", c.name)
	}
	if c.most["file"] < 1<<20 {
		t.Errorf("%s was not charged for its program, so this shows nothing", c.name)
	}
	events := c.figures("memory.events")
	c.wantNone(t, events, "oom_kill", "processes were killed")
	c.wantNone(t, events, "max", "charges met the limit")
	c.wantNone(t, c.most, "pgsteal", "pages were evicted")
	c.wantNone(t, c.most, "workingset_refault_file", "pages of its program were read again")
}

func (c *cgroup) wantNone(t *testing.T, figures map[string]int64, name, meaning string) {
	n, ok := figures[name]
	if !ok {
		t.Errorf("%s: the kernel does not report %s", c.name, name)
	}
	if n > 0 {
		t.Errorf("%s: %d %s", c.name, n, meaning)
	}
}

func mib(bytes int64) float64 { return float64(bytes) / (1 << 20) }
