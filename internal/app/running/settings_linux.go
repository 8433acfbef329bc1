package running

import (
	"os"

	"golang.org/x/sys/unix"
)

func newMemoryFile() *os.File {
	fd, err := unix.MemfdCreate(memoryFile, unix.MFD_CLOEXEC)
	if err != nil {
		return nil
	}
	return os.NewFile(uintptr(fd), memoryFile)
}
