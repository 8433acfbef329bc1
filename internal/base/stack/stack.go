// Package stack grows a goroutine's stack ahead of need. The runtime grows it
// by doubling and walks every frame each time, which is costly deep in a dial or a
// TLS handshake and next to free at the top. docs/performance.md has the gain.
package stack

// ForDial makes room for a dial on a spare connection.
//
//go:noinline
func ForDial() { var frame [12 << 10]byte; keep(frame[:]) }

// ForHandshake makes room for a TLS handshake; ML-KEM has large frames.
//
//go:noinline
func ForHandshake() { var frame [40 << 10]byte; keep(frame[:]) }

//go:noinline
func keep([]byte) {}
