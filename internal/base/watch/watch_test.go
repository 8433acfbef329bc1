package watch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"testing"
	"time"
)

// write gives every file the same time, so that each sign of a change is tested alone.
func write(path, text string) error {
	then := time.Unix(1e9, 0)
	return errors.Join(os.WriteFile(path, []byte(text), 0o600), os.Chtimes(path, then, then))
}

func TestChangesAreNoticed(t *testing.T) {
	for name, change := range map[string]func() error{
		"longer":  func() error { return write("old", "longer") },
		"touched": func() error { return os.Chtimes("old", time.Now(), time.Now()) },
		"removed": func() error { return os.Remove("old") },
		"added":   func() error { return write("missing", "") },
		"swapped as Kubernetes does": func() error {
			return errors.Join(write("new", "two"), os.Symlink("new", "next"), os.Rename("next", "link"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			if err := errors.Join(write("old", "one"), os.Symlink("old", "link")); err != nil {
				t.Fatal(err)
			}
			var f Files
			if f.Add("link", "", "missing"); f.Due() {
				t.Error("due before the change")
			}
			if err := change(); err != nil {
				t.Fatal(err)
			}
			if f.Add("link", "missing"); !f.Due() {
				t.Error("not due after it")
			}
			_ = f.Load(func() error {
				f.Add("link", "missing")
				return nil
			})
			if f.Due() {
				t.Error("due twice")
			}
		})
	}
}

func TestOnlyWhatTheSystemRefusedIsTriedAgain(t *testing.T) {
	for cause, want := range map[error]bool{syscall.EMFILE: true, syscall.EIO: true, syscall.ENOENT: false, errors.New("bad content"): false} {
		var f Files
		if _ = f.Load(func() error { return fmt.Errorf("the key: %w", &fs.PathError{Err: cause}) }); f.Due() != want {
			t.Errorf("%v: due is %t", cause, !want)
		}
		if _ = f.Load(func() error { return nil }); f.Due() {
			t.Errorf("%v: still due", cause)
		}
	}
}
