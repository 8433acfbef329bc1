//go:build !linux

package sock

import "net"

// ShortenQueue works on Linux only.
func ShortenQueue(uintptr) {}

// Bound works on Linux only.
func Bound(net.Conn, int) {}

// StartSmall works on Linux only.
func StartSmall(int) {}
