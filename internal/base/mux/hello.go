// Package mux is the protocol between a sidecar and the gateway: many streams on
// one connection, each with its own flow control and half-close. It is yamux,
// with a hello before it and records inside each stream. docs/gateway.md gives
// the format, which later releases keep.
package mux

import (
	"errors"
	"fmt"
	"io"
	"net"
)

// A hello names the versions that its sender speaks. The gateway speaks first,
// so a sidecar sends nothing to a stranger; the sidecar's names its choice twice.
//
//	"kegress\n" LOWEST(1) HIGHEST(1)
const (
	magic   = "kegress\n"
	version = 1
)

// ErrProtocol means that the peer does not speak this protocol, or broke it.
var ErrProtocol = errors.New("it does not speak the gateway's protocol")

func writeHello(conn net.Conn) error {
	_, err := conn.Write(append([]byte(magic), version, version))
	return err
}

func readHello(r io.Reader) error {
	var hello [len(magic) + 2]byte
	if _, err := io.ReadFull(r, hello[:]); err != nil {
		return err
	}
	if string(hello[:len(magic)]) != magic {
		return ErrProtocol
	}
	if lowest, highest := hello[len(magic)], hello[len(magic)+1]; version < lowest || version > highest {
		return fmt.Errorf("%w in version %d, only in %d to %d", ErrProtocol, version, lowest, highest)
	}
	return nil
}
