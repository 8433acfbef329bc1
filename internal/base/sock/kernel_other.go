//go:build !linux

package sock

import (
	"net"
	"time"
)

// Retransmitting is known on Linux only.
func Retransmitting(net.Conn) bool { return false }

// Undelivered is known on Linux only.
func Undelivered(net.Conn) int { return 0 }

// SetUserTimeout works on Linux only.
func SetUserTimeout(net.Conn, time.Duration) {}

func socketWasReset(net.Conn) bool { return false }

func socketPeer(net.Conn) Peer { return Peer{} }
