// Package socks5 reads and writes the server's side of RFC 1928. The parsers
// take what has arrived so far and say how much of it they used, so bytes that
// a client sends ahead are never lost.
package socks5

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
)

// Version opens every message.
const Version = 5

// Code is a reply code (RFC 1928, section 6).
type Code byte

// The reply codes.
const (
	Succeeded Code = iota
	GeneralFailure
	NotAllowed
	NetworkUnreachable
	HostUnreachable
	ConnectionRefused
	TTLExpired
	CommandNotSupported
	AddressNotSupported
)

// The parsers' errors.
var (
	ErrShort   = errors.New("the SOCKS5 message is incomplete")
	ErrVersion = errors.New("the request is not SOCKS version 5")
	ErrMethod  = errors.New(`the SOCKS5 client does not offer "no authentication"`)
	ErrCommand = errors.New("only the SOCKS5 command CONNECT is supported")
	ErrAddress = errors.New("the SOCKS5 address type is unknown")
)

// The answers to a greeting.
var (
	MethodAccepted = []byte{Version, 0}
	MethodRefused  = []byte{Version, 0xff}
)

// ParseGreeting reads the method selection and returns its length.
//
//	VER(5) NMETHODS METHODS...
func ParseGreeting(b []byte) (int, error) {
	switch {
	case len(b) > 0 && b[0] != Version:
		return 0, ErrVersion
	case len(b) < 2 || len(b) < 2+int(b[1]):
		return 0, ErrShort
	}
	n := 2 + int(b[1])
	if bytes.IndexByte(b[2:n], 0) < 0 {
		return 0, ErrMethod
	}
	return n, nil
}

// Request is a CONNECT. Host is the client's text, unchecked.
type Request struct {
	Host string
	Port uint16
}

// ParseRequest reads a request and returns its length.
//
//	VER(5) CMD RSV ATYP ADDR PORT(2)
//	ADDR: ATYP 1 four bytes, 3 a length and a name, 4 sixteen bytes
func ParseRequest(b []byte) (Request, int, error) {
	switch {
	case len(b) > 0 && b[0] != Version:
		return Request{}, 0, ErrVersion
	case len(b) < 5:
		return Request{}, 0, ErrShort
	}
	const ipv4, name, ipv6 = 1, 3, 4
	var end int
	switch b[3] {
	case ipv4:
		end = 4 + 4
	case name:
		end = 5 + int(b[4])
	case ipv6:
		end = 4 + 16
	default:
		return Request{}, 0, ErrAddress
	}
	switch {
	case len(b) < end+2:
		return Request{}, 0, ErrShort
	case b[1] != 1:
		return Request{}, 0, ErrCommand
	}
	r := Request{Port: binary.BigEndian.Uint16(b[end:])}
	if b[3] == name {
		r.Host = string(b[5:end])
	} else {
		addr, _ := netip.AddrFromSlice(b[4:end])
		r.Host = addr.String()
	}
	return r, end + 2, nil
}

// Reply encodes an answer. The bound address is zero: a tunnel does not tell it.
func Reply(code Code) []byte { return []byte{Version, byte(code), 0, 1, 0, 0, 0, 0, 0, 0} }
