// Package stack grows a goroutine's stack ahead of need. The runtime grows it
// by doubling and walks every frame each time, which deep in a dial or a TLS
// handshake is a twelfth of what a connection costs. At the top it is next to free.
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
