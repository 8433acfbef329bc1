// Package watch notices changed files by polling. A node runs hundreds of
// sidecars and inotify allows 128 instances a user, while a stat follows
// Kubernetes' symlink swap with no special case.
package watch

import (
	"errors"
	"io/fs"
	"os"
	"sync/atomic"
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

// Load forgets all files and runs load, which Adds those that it reads. Bad content is
// reported once, but what the system refused, as for want of descriptors, is tried again.
func (f *Files) Load(load func() error) error {
	*f = Files{}
	err := load()
	_, system := errors.AsType[syscall.Errno](err)
	f.retry = system && !errors.Is(err, fs.ErrNotExist)
	return err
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

// Value follows its files, and keeps its last good state. Any goroutine may call Load, and one at a time the rest.
type Value[T any] struct {
	atomic.Pointer[T]
	// Read adds the files that it reads.
	Read func(*Files) (*T, error)
	// Err is that of the last reading.
	Err   error
	files Files
}

// Due reports whether it needs a Reload.
func (v *Value[T]) Due() bool { return v.files.Due() }

// Reload reads the files now.
func (v *Value[T]) Reload() error {
	v.Err = v.files.Load(func() error {
		value, err := v.Read(&v.files)
		if err == nil {
			v.Store(value)
		}
		return err
	})
	return v.Err
}
