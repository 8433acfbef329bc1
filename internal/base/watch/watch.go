// Package watch notices changed files by polling. A node runs hundreds of
// sidecars and inotify allows 128 instances a user, while a stat follows
// Kubernetes' symlink swap with no special case.
package watch

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"
)

// Interval is how often files are worth looking at.
const Interval = 2 * time.Second

// Files knows whether some files need to be read again. Its owner locks it.
type Files struct {
	seen  map[string]os.FileInfo
	retry bool
}

// Begin forgets all files and adds paths.
func (f *Files) Begin(paths ...string) {
	*f = Files{}
	f.Add(paths...)
}

// Add notes the state of the files that are new to f, and skips empty paths.
// Call it before reading them, so that a change in between is seen next time.
func (f *Files) Add(paths ...string) {
	if f.seen == nil {
		f.seen = map[string]os.FileInfo{}
	}
	for _, path := range paths {
		if _, have := f.seen[path]; !have && path != "" {
			f.seen[path], _ = os.Stat(path)
		}
	}
}

// Failed notes an error from reading the files. Bad content is reported once,
// but what the system refused, as for want of descriptors, is tried again.
func (f *Files) Failed(err error) {
	_, system := errors.AsType[syscall.Errno](err)
	f.retry = f.retry || system && !errors.Is(err, fs.ErrNotExist)
}

// Due reports whether a file has been written, replaced, added or removed, or could not be read.
func (f *Files) Due() bool {
	for path, then := range f.seen {
		now, _ := os.Stat(path)
		if (now == nil) != (then == nil) ||
			now != nil && (!os.SameFile(now, then) || now.Size() != then.Size() || !now.ModTime().Equal(then.ModTime())) {
			return true
		}
	}
	return f.retry
}
