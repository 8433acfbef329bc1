// Package sniff tells a protocol from a client's first bytes.
package sniff

import (
	"bytes"

	"golang.org/x/crypto/cryptobyte"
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
		p = clientHello(b)
	default:
		p = requestLine(b)
	}
	if p == NeedMore && len(b) == MaxBytes {
		return Unknown
	}
	return p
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

const recordHandshake = 22

// clientHello joins the records that carry a ClientHello (RFC 8446, 5.1).
//
//	record:    16 03 xx <length(2)> <fragment>
//	fragments: 01 <length(3)> <hello>
func clientHello(b []byte) Protocol {
	var message []byte
	for records := cryptobyte.String(b); ; {
		var header []byte
		var fragment cryptobyte.String
		if !records.ReadBytes(&header, 3) {
			return NeedMore
		}
		if header[0] != recordHandshake || header[1] != 3 {
			return Unknown
		}
		if !records.ReadUint16LengthPrefixed(&fragment) {
			return NeedMore
		}
		if message = append(message, fragment...); len(message) == 0 || message[0] != 1 {
			return Unknown
		}
		var hello cryptobyte.String
		if rest := cryptobyte.String(message[1:]); rest.ReadUint24LengthPrefixed(&hello) {
			if offersHTTP(hello) {
				return HTTPS
			}
			return TLS
		}
	}
}

func offersHTTP(hello cryptobyte.String) bool {
	const versionAndRandom, extensionALPN = 2 + 32, 16
	var session, suites, compression, extensions, body, names, name cryptobyte.String
	if !hello.Skip(versionAndRandom) || !hello.ReadUint8LengthPrefixed(&session) || !hello.ReadUint16LengthPrefixed(&suites) ||
		!hello.ReadUint8LengthPrefixed(&compression) || !hello.ReadUint16LengthPrefixed(&extensions) {
		return false
	}
	var kind uint16
	for extensions.ReadUint16(&kind) && extensions.ReadUint16LengthPrefixed(&body) {
		if kind != extensionALPN || !body.ReadUint16LengthPrefixed(&names) {
			continue
		}
		for names.ReadUint8LengthPrefixed(&name) {
			if string(name) == "h2" || bytes.HasPrefix(name, []byte("http/1.")) {
				return true
			}
		}
	}
	return false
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
