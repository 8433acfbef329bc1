// Package sniff tells a protocol from a client's first bytes.
package sniff

import (
	"bytes"

	ber "github.com/go-asn1-ber/asn1-ber"
	"golang.org/x/net/http/httpguts"
)

// Protocol is a verdict. Only NeedMore can change as bytes arrive.
type Protocol int

// The verdicts.
const (
	NeedMore Protocol = iota
	Unknown
	HTTP  // HTTP/1 in the clear
	HTTPS // TLS that offers an HTTP ALPN
	TLS   // any other TLS
	LDAP
)

// MaxBytes is the most that Classify looks at.
const MaxBytes = 32 << 10

// Classify judges the start of a stream.
func Classify(b []byte) Protocol {
	b = b[:min(len(b), MaxBytes)]
	var p Protocol
	switch {
	case len(b) == 0:
		p = NeedMore
	case b[0] == 0x30:
		p = ldap(b)
	case b[0] == recordHandshake:
		p, _ = clientHello(b)
	default:
		p = requestLine(b)
	}
	if p == NeedMore && len(b) == MaxBytes {
		return Unknown
	}
	return p
}

// Repeatable reports whether b is all of a first message that changes nothing at its target, and no
// more: a TLS ClientHello that announces no early data, or an LDAP StartTLS request.
func Repeatable(b []byte) bool {
	if len(b) == 0 || len(b) > MaxBytes {
		return false
	}
	_, alone := clientHello(b)
	return alone || isStartTLS(b)
}

// isStartTLS matches the extended request of RFC 4511, section 4.14.1.
func isStartTLS(b []byte) bool {
	const name, extendedRequest, withControls = "1.3.6.1.4.1.1466.20037", 23, 256
	if len(b) > withControls || ldap(b) != LDAP || !bytes.Contains(b, []byte(name)) {
		return false
	}
	rest := bytes.NewReader(b)
	message, err := ber.ReadPacket(rest)
	if err != nil || rest.Len() > 0 || len(message.Children) < 2 {
		return false
	}
	request := message.Children[1]
	return request.Tag == extendedRequest && len(request.Children) == 1 && request.Children[0].Data.String() == name
}

// ldap matches an LDAPMessage (RFC 4511, section 4.1.1).
//
//	30 <length> 02 <n> <n bytes of id> <operation>
//	length: one byte below 80, or 81 to 84 and that many bytes
func ldap(b []byte) Protocol {
	if len(b) < 2 {
		return NeedMore
	}
	at := 2
	if b[1] >= 0x80 {
		if b[1] == 0x80 || b[1] > 0x84 {
			return Unknown
		}
		at += int(b[1] & 0x7f)
	}
	if len(b) < at+2 {
		return NeedMore
	}
	if b[at] != 0x02 || b[at+1] < 1 || b[at+1] > 4 {
		return Unknown
	}
	if at += 2 + int(b[at+1]); len(b) <= at {
		return NeedMore
	}
	// Bind, unbind, search, modify, add, delete, rename, compare, abandon, extended.
	if bytes.IndexByte([]byte{0x60, 0x42, 0x63, 0x66, 0x68, 0x4a, 0x6c, 0x6e, 0x50, 0x77}, b[at]) < 0 {
		return Unknown
	}
	return LDAP
}

// requestLine matches "METHOD target HTTP/1.x".
func requestLine(b []byte) Protocol {
	const maxMethod = 20
	line, _, whole := bytes.Cut(b, []byte("\n"))
	method, rest, _ := bytes.Cut(line, []byte(" "))
	switch {
	case len(method) > maxMethod || !httpguts.ValidHeaderFieldName(string(method)):
		return Unknown
	case !whole:
		return NeedMore
	}
	_, version, _ := bytes.Cut(rest, []byte(" "))
	if bytes.HasPrefix(version, []byte("HTTP/1.")) {
		return HTTP
	}
	return Unknown
}
