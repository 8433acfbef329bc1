//go:build !linux

package sock

import (
	"net"
	"syscall"
	"time"
)

// Only Linux tells or does these.

func Retransmitting(net.Conn) bool           { return false }
func WindowClosed(net.Conn) bool             { return false }
func Age(net.Conn) time.Duration             { return 0 }
func Undelivered(net.Conn) int               { return 0 }
func ReceiveBuffer(net.Conn) int             { return 0 }
func SendBuffer(net.Conn) int                { return 0 }
func SetUserTimeout(net.Conn, time.Duration) {}
func Prepare(int)                            {}
func FixReceiveBuffer(net.Conn, int)         {}
func FixSendBuffer(net.Conn, int)            {}
func DiagRefused() error                     { return nil }
func socketWasReset(net.Conn) bool           { return false }
func socketPeer(net.Conn) Peer               { return Peer{} }

func readNow(fd uintptr, p []byte) (int, error)  { return syscall.Read(int(fd), p) }
func writeNow(fd uintptr, p []byte) (int, error) { return syscall.Write(int(fd), p) }
