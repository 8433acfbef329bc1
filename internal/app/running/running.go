// Package running finds the sidecar that runs in this container. In HyperShift
// its settings are arguments, which "kubectl exec" does not inherit.
package running

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// Process is another run of this program.
type Process struct {
	PID           int
	Args, Environ []string
	Dir           string
}

// Find lists the other processes that run this very file in this mount
// namespace, which leaves out a pod's other containers. It needs Linux's /proc.
func Find() (found []Process, err error) {
	self, err := os.Stat("/proc/self/exe")
	if err != nil {
		return nil, fmt.Errorf("it needs Linux's /proc: %w", err)
	}
	namespace, _ := os.Readlink("/proc/self/ns/mnt")
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		dir := "/proc/" + entry.Name()
		if pid == 0 || pid == os.Getpid() {
			continue
		}
		if exe, err := os.Stat(dir + "/exe"); err != nil || !os.SameFile(self, exe) {
			continue
		}
		if its, _ := os.Readlink(dir + "/ns/mnt"); its != namespace {
			continue
		}
		p := Process{PID: pid, Args: readList(dir + "/cmdline"), Environ: readList(dir + "/environ"), Dir: dir + "/cwd"}
		if len(p.Args) > 0 {
			found = append(found, p)
		}
	}
	return found, err
}

func readList(path string) []string {
	data, _ := os.ReadFile(path) // the process may have just ended
	if len(data) == 0 {
		return nil
	}
	return strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00")
}
