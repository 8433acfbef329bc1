package memory

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const mib = 1 << 20

// machine is a root with /proc and cgroups.
type machine struct {
	*testing.T
	root string
}

const (
	mount2 = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
	mount1 = "31 25 0:27 /pod/c /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
)

// write takes "PATH=TEXT", with paths under /sys/fs/cgroup and numbers in MiB.
func (m machine) write(files ...string) {
	for _, file := range files {
		path, text, _ := strings.Cut(file, "=")
		if !strings.HasPrefix(path, "proc/") {
			path = "sys/fs/cgroup/" + path
			text = regexp.MustCompile(`\d+`).ReplaceAllStringFunc(text, func(n string) string {
				number, _ := strconv.Atoi(n)
				return strconv.Itoa(number * mib)
			})
		}
		path = filepath.Join(m.root, path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text+"\n"), 0o600)); err != nil {
			m.Fatal(err)
		}
	}
}

func newMachine(t *testing.T, own, mounts string, files ...string) machine {
	m := machine{t, t.TempDir()}
	m.write(append(files, "proc/self/cgroup="+own, "proc/self/mountinfo="+mounts, "proc/meminfo=MemTotal:       16777216 kB")...)
	return m
}

func TestTheLimitIsFoundWhereverItIsSet(t *testing.T) {
	const (
		own1     = "4:cpu,memory:/pod/c\n0::/"
		noLimit1 = "memory/memory.limit_in_bytes=8796093022207,"
	)
	for name, c := range map[string]struct {
		own, mounts, files string
		limit              int64
	}{
		"a container":          {"0::/", mount2, "memory.max=64", 64},
		"a large one":          {"0::/", mount2, "memory.max=15000", 15000},
		"none":                 {"0::/", mount2, "memory.max=max,memory.high=max", 0},
		"memory.high":          {"0::/", mount2, "memory.max=64,memory.high=48", 48},
		"not the root":         {"0::/pod/c", mount2, "pod/c/memory.max=64,pod/memory.max=max", 64},
		"the pod's":            {"0::/pod/c", mount2, "pod/c/memory.max=max,pod/memory.max=256", 256},
		"a leaf":               {"0::/pod/c/leaf", mount2, "pod/c/memory.max=64", 64},
		"version 1":            {own1, mount2 + mount1, "memory/memory.limit_in_bytes=64", 64},
		"version 1, the pod's": {own1, mount1, noLimit1 + "memory/memory.stat=hierarchical_memory_limit 96", 96},

		"most of the node, in memory.high": {"0::/", mount2, "memory.max=max,memory.high=14000", 0},
		"most of the node, further up":     {"0::/pods/c", mount2, "pods/c/memory.max=max,pods/memory.max=15000", 0},
		"most of the node, in version 1":   {own1, mount1, noLimit1 + "memory/memory.stat=hierarchical_memory_limit 15000", 0},
	} {
		group := FindCgroup(newMachine(t, c.own, c.mounts, strings.Split(c.files, ",")...).root)
		if limit := group.Limit(); limit != c.limit*mib {
			t.Errorf("%s: %d MiB", name, limit/mib)
		}
	}
	if limit := FindCgroup(t.TempDir()).Limit(); limit != 0 {
		t.Errorf("without cgroups: %d", limit)
	}
}

func TestTheLimitIsReadAgain(t *testing.T) {
	m := newMachine(t, "0::/", mount2, "memory.max=64")
	group := FindCgroup(m.root)
	for text, want := range map[string]int64{"32": 32, "256": 256, "max": 0} {
		m.write("memory.max=" + text)
		if limit := group.Limit(); limit != want*mib {
			t.Errorf("at %s: %d MiB", text, limit/mib)
		}
	}
}
