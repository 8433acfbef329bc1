// Package container runs a program under a real memory limit, as the kubelet would. That takes root.
package container

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Container gives each run of Program a cgroup of its own.
type Container struct {
	Program string
	group   string // above those
	v1      bool
}

// New writes a script in dir, which runs program with limit bytes, or with none if that is negative. The caller calls Remove.
func New(dir, program string, limit int64) (_ *Container, err error) {
	c := new(Container)
	if limit < 0 {
		limit = math.MaxInt64
	}
	own, _ := os.ReadFile("/proc/self/cgroup")
	mount, settings := "/sys/fs/cgroup", fmt.Sprintf("echo %d >memory.max; [ ! -e memory.swap.max ] || echo 0 >memory.swap.max", limit)
	parent := mount // version 2 limits no group below one that has processes
	if group := regexp.MustCompile(`(?m)^\d+:memory:(.*)`).FindSubmatch(own); group != nil {
		// Version 1 counts sockets only once they have a limit.
		mount, settings = mount+"/memory", fmt.Sprintf("echo %d >memory.limit_in_bytes; echo 1T >memory.kmem.tcp.limit_in_bytes; echo 0 >memory.swappiness", limit)
		c.v1, parent = true, filepath.Join(mount, string(group[1]))
	}
	if c.group, err = os.MkdirTemp(parent, "kegress-lab"); err == nil && !c.v1 {
		err = os.WriteFile(c.group+"/cgroup.subtree_control", []byte("+memory"), 0)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the machine allows no memory limit: %w", err), c.Remove())
	}
	if program, err = filepath.Abs(program); err != nil {
		return nil, err
	}
	c.Program = filepath.Join(dir, filepath.Base(c.group))
	script := fmt.Sprintf("#!/bin/sh -e\ngroup=$(mktemp -d '%s/XXXXXX')\n(cd \"$group\"; %s; echo $$ >cgroup.procs)\n"+
		"exec unshare --mount sh -ec 'mount --bind \"$0\" %s; exec \"$@\"' \"$group\" '%s' \"$@\"\n", c.group, settings, mount, program)
	return c, os.WriteFile(c.Program, []byte(script), 0o700) //nolint:gosec // it is a program
}

func (c *Container) groups() []string {
	procs, _ := filepath.Glob(c.group + "/*/cgroup.procs")
	for i := range procs {
		procs[i] = filepath.Dir(procs[i])
	}
	return procs
}

// Used returns the most that one of the runs uses now. It has the sockets, and
// not the binary's own pages, which are given up before anything is killed.
func (c *Container) Used() (most int64) {
	for _, group := range c.groups() {
		read := func(file, key string) (n int64) {
			text, _ := os.ReadFile(filepath.Join(group, file))
			_, rest, _ := strings.Cut("\n"+string(text), "\n"+key)
			_, _ = fmt.Sscan(rest, &n)
			return n
		}
		if c.v1 {
			most = max(most, read("memory.usage_in_bytes", "")+read("memory.kmem.tcp.usage_in_bytes", "")-read("memory.stat", "cache "))
		} else {
			most = max(most, read("memory.current", "")-read("memory.stat", "file "))
		}
	}
	return most
}

// Remove fails while a run has yet to end.
func (c *Container) Remove() (err error) {
	for _, group := range append(c.groups(), c.group) {
		if failure := os.Remove(group); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}
