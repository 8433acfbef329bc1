package memory

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
)

// Cgroup is the process's memory group, and those above it that are in sight.
type Cgroup struct {
	version version
	dirs    []string // its own first
	node    int64    // the machine's memory
}

// version is how a version of cgroups shows in /proc, and its file for a container's limit.
type version struct{ membership, mount, limit string }

var versions = []version{
	{membership: `0:`, mount: `cgroup2 `, limit: "memory.max"},
	{membership: `\d+:[^:]*\bmemory\b[^:]*`, mount: `cgroup .*\bmemory\b`, limit: "memory.limit_in_bytes"},
}

// noLimit is less than the number that version 1 has for "max".
const noLimit = 1 << 60

// FindCgroup reads the file system at root. Without a group, the result has no limit.
func FindCgroup(root string) Cgroup {
	const kibibyte = 1 << 10
	group := Cgroup{node: kibibyte * number(read(root, "proc/meminfo"), "MemTotal:", noLimit/kibibyte)}
	for _, v := range versions {
		if len(group.dirs) == 0 {
			group.version = v
			group.dirs = v.findDirs(root)
		}
	}
	return group
}

func (v version) findDirs(root string) (dirs []string) {
	own := regexp.MustCompile(`(?m)^` + v.membership + `:(.*)`).FindSubmatch(read(root, "proc/self/cgroup"))
	if own == nil {
		return nil
	}
	// A mount is "ID PARENT DEVICE GROUP DIRECTORY ... - TYPE SOURCE OPTIONS" (proc_pid_mountinfo(5)).
	mounts := regexp.MustCompile(`(?m)^\S+ \S+ \S+ (\S+) (\S+) .*- ` + v.mount)
	for _, mount := range mounts.FindAllSubmatch(read(root, "proc/self/mountinfo"), -1) {
		below, err := filepath.Rel(string(mount[1]), string(own[1]))
		if err == nil && filepath.IsLocal(below) { // a later mount may cover an earlier one
			dirs = v.withLimits(filepath.Join(root, string(mount[2])), below)
		}
	}
	return dirs
}

// withLimits lists the groups from below up to top that can have a limit.
func (v version) withLimits(top, below string) (dirs []string) {
	dir := filepath.Join(top, below)
	if read(dir, v.limit) != nil {
		dirs = append(dirs, dir)
	}
	if below == "." {
		return dirs
	}
	return append(dirs, v.withLimits(top, filepath.Dir(below))...)
}

// Limit reads the limit again, since one can be resized in place. It returns 0 if there is none.
func (c Cgroup) Limit() int64 {
	if len(c.dirs) == 0 {
		return 0
	}
	limit := number(read(c.dirs[0], c.version.limit), "", noLimit)
	// A container without a limit may show most of its node in any of these.
	others := number(read(c.dirs[0], "memory.stat"), "hierarchical_memory_limit ", noLimit)
	for _, dir := range c.dirs {
		others = min(others, number(read(dir, c.version.limit), "", noLimit))
		others = min(others, number(read(dir, "memory.high"), "", noLimit))
	}
	if others < c.node/2 {
		limit = others
	}
	if limit >= noLimit {
		return 0
	}
	return max(limit, 1)
}

// read returns nil for a file that is missing.
func read(dir, name string) []byte {
	text, _ := os.ReadFile(filepath.Join(dir, name))
	return text
}

// number returns what follows key at the start of a line, or otherwise.
func number(text []byte, key string, otherwise int64) int64 {
	for line := range bytes.Lines(text) {
		rest, found := bytes.CutPrefix(line, []byte(key))
		digits := bytes.TrimSuffix(bytes.TrimSpace(rest), []byte(" kB"))
		n, err := strconv.ParseInt(string(digits), 10, 64)
		if found && err == nil {
			return n
		}
	}
	return otherwise
}
