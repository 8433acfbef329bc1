//go:build !linux

package sock

// ShortenQueue works on Linux only.
func ShortenQueue(uintptr) {}
