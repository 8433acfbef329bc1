package process

import "golang.org/x/sys/unix"

// disableHugePages keeps the kernel from filling in the pages that Go has given back, and charging for them.
func disableHugePages() { _ = unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0) }
