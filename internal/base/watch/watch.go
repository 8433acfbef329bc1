// Package watch notices changed files by polling. A node runs hundreds of
// sidecars and inotify allows 128 instances a user, while a stat follows
// Kubernetes' symlink swap with no special case.
package watch

import (
	"maps"
	"os"
	"slices"
	"time"
)

// Interval is how often files are worth looking at.
const Interval = 2 * time.Second

// Snapshot is the state of some files. Take it before reading them, so that a
// change in between is seen next time.
type Snapshot map[string]os.FileInfo

// Take notes the files' state. It skips empty paths.
func Take(paths ...string) Snapshot { return Snapshot{}.With(paths...) }

// With adds to s the files that it does not have yet, and returns it.
func (s Snapshot) With(paths ...string) Snapshot {
	for _, path := range paths {
		if _, have := s[path]; !have && path != "" {
			s[path], _ = os.Stat(path)
		}
	}
	return s
}

// Again takes a new snapshot of the same files.
func (s Snapshot) Again() Snapshot { return Take(slices.Collect(maps.Keys(s))...) }

// Changed reports whether a file has been written, replaced, added or removed.
func (s Snapshot) Changed() bool {
	for path, then := range s {
		now, _ := os.Stat(path)
		if (now == nil) != (then == nil) ||
			now != nil && (!os.SameFile(now, then) || now.Size() != then.Size() || !now.ModTime().Equal(then.ModTime())) {
			return true
		}
	}
	return false
}
