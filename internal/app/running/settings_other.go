//go:build !linux

package running

import "os"

func newMemoryFile() *os.File { return nil }
