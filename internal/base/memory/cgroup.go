package memory

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

// cgroup reads the kernel's figures for the process's memory group, and for those above it.

type cgroup struct {
	version version
	dirs    []string            // its own first
	files   map[string]*os.File // those that are read many times a second
	buf     [8 << 10]byte
}

type version struct {
	limits, usage []string  // files
	cache         []string  // keys of memory.stat
	sockets       [2]string // a file, and the key in it
}

var (
	version1 = version{
		limits: []string{"memory.limit_in_bytes"}, usage: []string{"memory.usage_in_bytes", "memory.kmem.tcp.usage_in_bytes"},
		cache: []string{"total_active_file", "total_inactive_file"}, sockets: [2]string{"memory.kmem.tcp.usage_in_bytes"},
	}
	version2 = version{
		limits: []string{"memory.max", "memory.high"}, usage: []string{"memory.current"},
		cache: []string{"active_file", "inactive_file"}, sockets: [2]string{"memory.stat", "sock "},
	}
)

// unlimited is less than the number that version 1 has for "max".
const unlimited = 1 << 60

// findCgroup has no dirs if no group under root counts the process's memory.
func findCgroup(root string) *cgroup {
	own, _ := os.ReadFile(filepath.Join(root, "proc/self/cgroup"))
	mounts, _ := os.ReadFile(filepath.Join(root, "proc/self/mountinfo"))
	// A mount is "ID PARENT DEVICE GROUP DIRECTORY ... - TYPE SOURCE OPTIONS" (proc_pid_mountinfo(5)).
	find := func(v version, membership, mount string) *cgroup {
		c := &cgroup{version: v, files: map[string]*os.File{}}
		group := regexp.MustCompile(`(?m)^` + membership + `:(.*)`).FindSubmatch(own)
		for _, m := range regexp.MustCompile(`(?m)^\S+ \S+ \S+ (\S+) (\S+) .*- `+mount).FindAllSubmatch(mounts, -1) {
			if group == nil {
				break
			}
			// A later mount may cover an earlier one.
			if below, err := filepath.Rel(string(m[1]), string(group[1])); err == nil && filepath.IsLocal(below) {
				c.dirs = nil
				for last := false; !last; last, below = below == ".", filepath.Dir(below) {
					if dir := filepath.Join(root, string(m[2]), below); c.read(dir, v.usage[0]) != nil {
						c.dirs = append(c.dirs, dir)
					}
				}
			}
		}
		return c
	}
	if c := find(version2, `0:`, `cgroup2 `); len(c.dirs) > 0 {
		return c
	}
	return find(version1, `\d+:[^:]*\bmemory\b[^:]*`, `cgroup .*\bmemory\b`)
}

// read returns nil for a file that is missing. The bytes last until its next call.
func (c *cgroup) read(dir, name string) []byte {
	path := dir + "/" + name
	file := c.files[path]
	if file == nil {
		if file, _ = os.Open(path); len(c.dirs) > 0 && dir == c.dirs[0] && slices.Contains(c.version.usage, name) {
			c.files[path] = file
		} else {
			defer file.Close()
		}
	}
	if n, _ := file.ReadAt(c.buf[:], 0); n > 0 {
		return c.buf[:n]
	}
	return nil
}

// number returns what follows key at the start of a line, or otherwise.
func number(text []byte, key string, otherwise int64) int64 {
	for line := range bytes.Lines(text) {
		if rest, ok := bytes.CutPrefix(line, []byte(key)); ok {
			if n, err := strconv.ParseInt(string(bytes.TrimSpace(rest)), 10, 64); err == nil {
				return n
			}
		}
	}
	return otherwise
}

// used leaves out the files' pages, which the kernel takes back before it kills.
// That is slower to find, and is skipped while the sum is under enough.
func (c *cgroup) used(dir string, enough int64) (sum int64) {
	for _, name := range c.version.usage {
		sum += number(c.read(dir, name), "", 0)
	}
	if sum >= enough {
		stat := c.read(dir, "memory.stat")
		for _, key := range c.version.cache {
			sum -= number(stat, key+" ", 0)
		}
	}
	return sum
}

// sockets returns the part of used that drains as streams are read.
func (c *cgroup) sockets() int64 {
	return number(c.read(c.dirs[0], c.version.sockets[0]), c.version.sockets[1], 0)
}

// limit returns 0 if there is none. Of a limit further up, as a pod's is, the process has what the others leave.
func (c *cgroup) limit() int64 {
	least := int64(unlimited)
	for i, dir := range c.dirs {
		limit := int64(unlimited)
		if i == len(c.dirs)-1 { // version 1 tells of the groups that are out of sight
			limit = min(limit, number(c.read(dir, "memory.stat"), "hierarchical_memory_limit ", limit))
		}
		for _, name := range c.version.limits {
			limit = min(limit, number(c.read(dir, name), "", limit))
		}
		if i > 0 && limit < unlimited {
			limit -= max(0, c.used(dir, 0)-c.used(c.dirs[0], 0))
		}
		least = min(least, max(limit, 1))
	}
	return least % unlimited
}
