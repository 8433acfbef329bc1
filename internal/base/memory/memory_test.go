package memory

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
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
	m.write(append(files, "proc/self/cgroup="+own, "proc/self/mountinfo="+mounts)...)
	return m
}

func TestTheLimitIsFoundWhereverItIsSet(t *testing.T) {
	for name, c := range map[string]struct {
		own, mounts, files string
		limit, used        int64
	}{
		"a container":  {"0::/", mount2, "memory.max=64,memory.current=30,memory.stat=anon 9\nactive_file 4\ninactive_file 6", 64, 20},
		"none":         {"0::/", mount2, "memory.max=max,memory.current=30", 0, 30},
		"memory.high":  {"0::/", mount2, "memory.max=64,memory.high=48,memory.current=30", 48, 30},
		"not the root": {"0::/pod/c", mount2, "pod/c/memory.max=64,pod/c/memory.current=30,pod/memory.max=max,pod/memory.current=90", 64, 30},
		"the pod's":    {"0::/pod/c", mount2, "pod/c/memory.max=max,pod/c/memory.current=30,pod/memory.max=256,pod/memory.current=130", 156, 30},
		"a leaf":       {"0::/pod/c/leaf", mount2, "pod/c/memory.max=64,pod/c/memory.current=30", 64, 30},
		"version 1": {
			"4:memory:/pod/c\n0::/", mount2 + mount1,
			"memory/memory.limit_in_bytes=64,memory/memory.usage_in_bytes=30,memory/memory.kmem.tcp.usage_in_bytes=5,memory/memory.stat=total_inactive_file 10", 64, 25,
		},
		"version 1, the pod's": {
			"4:cpu,memory:/pod/c", mount1, "memory/memory.limit_in_bytes=8796093022207,memory/memory.usage_in_bytes=30,memory/memory.stat=hierarchical_memory_limit 96", 96, 30,
		},
	} {
		group := findCgroup(newMachine(t, c.own, c.mounts, strings.Split(c.files, ",")...).root)
		if limit, used := group.limit(), group.used(group.dirs[0], 0); limit != c.limit*mib || used != c.used*mib {
			t.Errorf("%s: %d of %d MiB", name, used/mib, limit/mib)
		}
	}
	if limit := findCgroup(t.TempDir()).limit(); limit != 0 {
		t.Errorf("without cgroups: %d", limit)
	}
}

// inContainer starts a guard at 20 of 64 MiB.
func inContainer(t *testing.T, test func(m machine, g *Guard, fitted *int64)) {
	synctest.Test(t, func(t *testing.T) {
		m, g, fitted := newMachine(t, "0::/", mount2, "memory.max=64", "memory.current=20"), new(Guard), new(int64)
		g.Start(m.root, false, func(limit int64) { *fitted = limit }, slog.New(slog.DiscardHandler))
		test(m, g, fitted)
		m.write("memory.max=64", "memory.current=20")
		g.Refresh()
		time.Sleep(time.Minute)
	})
}

func TestTheLimitIsReadAgain(t *testing.T) {
	inContainer(t, func(m machine, g *Guard, fitted *int64) {
		for _, limit := range []int64{32, 256, 32} {
			m.write("memory.current=30", fmt.Sprint("memory.max=", limit))
			if g.Refresh(); errors.Is(g.Admit(), ErrShort) != (limit == 32) || *fitted != limit*mib {
				t.Errorf("at %d MiB: %v, and others were told %d", limit, g.Admit(), *fitted)
			}
		}
	})
}

// reader is a stream whose reader takes so much at each look.
type reader struct {
	held, takes, mark int64
	cut               atomic.Bool
}

func (r *reader) Cut() { r.cut.Store(true) }

func (r *reader) Waiting(bool) (held, mark int64) {
	r.mark += r.takes
	return r.held, r.mark
}

func TestItRefusesFirstAndCutsOnlyTheStopped(t *testing.T) {
	inContainer(t, func(m machine, g *Guard, _ *int64) {
		idle, slow, stopped := &reader{}, &reader{held: 20 * mib, takes: 1}, &reader{held: mib}
		for _, r := range []*reader{idle, slow, stopped} {
			g.Account(r)
		}
		for _, step := range []struct {
			used         int
			wait         time.Duration
			refuses, cut bool
		}{{47, time.Hour, false, false}, {55, time.Minute, false, false}, {57, 0, true, false}, {57, time.Second, true, true}, {63, time.Minute, true, true}} {
			m.write(fmt.Sprint("memory.current=", step.used))
			g.Refresh()
			start := time.Now()
			g.Pace(bulk)
			paced := time.Since(start) > 0
			time.Sleep(step.wait)
			if refuses := g.Admit() != nil; refuses != step.refuses || paced != step.refuses || stopped.cut.Load() != step.cut || idle.cut.Load() || slow.cut.Load() {
				t.Errorf("%+v: refuses %t, paced %t, cut %t, %t and %t", step, refuses, paced, idle.cut.Load(), slow.cut.Load(), stopped.cut.Load())
			}
			if step.used < 48 && g.watching.Load() {
				t.Error("it watches below three quarters")
			}
		}
	})
}

func TestABurstOfDialsWaitsAndIsNotRefused(t *testing.T) {
	inContainer(t, func(_ machine, g *Guard, _ *int64) {
		for range 36 * mib / dialCost {
			if err := g.Reserve(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		start := time.Now()
		time.AfterFunc(time.Second, g.Release)
		if err := g.Reserve(context.Background()); err != nil || time.Since(start) < time.Second {
			t.Errorf("%v after %s", err, time.Since(start))
		}
	})
}

func TestADialOutwaitsAShortageThatPasses(t *testing.T) {
	inContainer(t, func(m machine, g *Guard, _ *int64) {
		for range 2000 { // which need the last quarter to wake in
			g.Account(&reader{})
		}
		dial := func() (time.Duration, error) {
			start := time.Now()
			if err := g.Admit(); err != nil {
				return 0, err
			}
			err := g.Reserve(t.Context())
			return time.Since(start).Round(passing / 2), err
		}
		m.write("memory.current=49")
		g.Refresh()
		time.AfterFunc(passing/2, func() { m.write("memory.current=40") })
		if took, err := dial(); err != nil || took != passing/2 {
			t.Errorf("a shortage that passed: %v after %s", err, took)
		}
		m.write("memory.current=49")
		g.Refresh()
		for _, want := range []time.Duration{passing, 0} {
			if took, err := dial(); !errors.Is(err, ErrShort) || took != want {
				t.Errorf("one that lasts: %v after %s, not %s", err, took, want)
			}
		}
	})
}

func TestStreamsThatWakeWaitOnlyWhileMemoryIsFull(t *testing.T) {
	inContainer(t, func(m machine, g *Guard, _ *int64) {
		account := g.Account(&reader{})
		for used, waits := range map[int]bool{55: false, 57: true} {
			m.write(fmt.Sprint("memory.current=", used))
			g.Refresh()
			start := time.Now()
			if account.Wake(); time.Since(start) > 0 != waits {
				t.Errorf("at %d MiB it waited %s", used, time.Since(start))
			}
		}
	})
}

func TestBulkThatTakesNoMoreMemoryIsSlowedLess(t *testing.T) {
	inContainer(t, func(m machine, g *Guard, _ *int64) {
		mebibyte := func(used int) time.Duration {
			m.write(fmt.Sprint("memory.current=", used))
			g.Refresh()
			start := time.Now()
			g.Pace(mib / 4)
			return 4 * time.Since(start)
		}
		first := mebibyte(57)
		time.Sleep(time.Second)
		if steady, growing := mebibyte(57), mebibyte(58); first < stoppedAfter/4 || steady > first/16 || growing < first {
			t.Errorf("a MiB took %s at first, %s in steady use, and %s as that grew", first, steady, growing)
		}
	})
}

func TestFirstLongRepliesWaitLongestIfItIsTheProcessThatIsFull(t *testing.T) {
	inContainer(t, func(m machine, g *Guard, _ *int64) {
		grow := func(files ...string) time.Duration {
			m.write(files...)
			g.Refresh()
			start := time.Now()
			for range 10 {
				g.Grow()
			}
			return time.Since(start)
		}
		healthy, sockets, process := grow("memory.current=47"), grow("memory.current=62", "memory.stat=sock 10"), grow("memory.stat=sock 1")
		if healthy > 0 || sockets == 0 || process < 5*sockets {
			t.Errorf("they took %s with room, %s with full sockets, and %s without", healthy, sockets, process)
		}
	})
}
