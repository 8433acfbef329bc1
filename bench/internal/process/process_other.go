//go:build !linux

package process

import (
	"errors"
	"fmt"
	"syscall"
)

var errLinuxOnly = fmt.Errorf("this takes Linux: %w", errors.ErrUnsupported)

func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// Usage works on Linux only.
func (*Process) Usage() (Usage, error) { return Usage{}, errLinuxOnly }

// stopped cannot be told here.
func (*Process) stopped() error { return nil }

// LimitDescriptors works on Linux only.
func (*Process) LimitDescriptors(int) error { return errLinuxOnly }

// DropPackets works on Linux only.
func DropPackets(syscall.Conn, bool) error { return errLinuxOnly }

// Isolated is never so here.
func Isolated() bool { return false }

// Isolate works on Linux only.
func Isolate() (int, error) { return 0, errLinuxOnly }

// EnterIsolation works on Linux only.
func EnterIsolation() (bool, error) { return false, errLinuxOnly }
