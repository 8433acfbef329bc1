package sniff

import (
	"bytes"

	"golang.org/x/crypto/cryptobyte"
)

const recordHandshake = 22

// clientHello joins the records that carry a ClientHello (RFC 8446, 5.1).
// alone says that no early data is announced, and that nothing follows.
//
//	record:    16 03 xx <length(2)> <fragment>
//	fragments: 01 <length(3)> <hello>
func clientHello(b []byte) (p Protocol, alone bool) {
	var message []byte
	for records := cryptobyte.String(b); ; {
		var header []byte
		var fragment cryptobyte.String
		if !records.ReadBytes(&header, 3) {
			return NeedMore, false
		}
		if header[0] != recordHandshake || header[1] != 3 {
			return Unknown, false
		}
		if !records.ReadUint16LengthPrefixed(&fragment) {
			return NeedMore, false
		}
		if message = append(message, fragment...); len(message) == 0 || message[0] != 1 {
			return Unknown, false
		}
		var hello cryptobyte.String
		if rest := cryptobyte.String(message[1:]); rest.ReadUint24LengthPrefixed(&hello) {
			p, noEarlyData := readExtensions(hello)
			return p, noEarlyData && rest.Empty() && records.Empty()
		}
	}
}

func readExtensions(hello cryptobyte.String) (p Protocol, noEarlyData bool) {
	const versionAndRandom, extensionALPN, extensionEarlyData = 2 + 32, 16, 42
	var session, suites, compression, extensions, body, names, name cryptobyte.String
	if !hello.Skip(versionAndRandom) || !hello.ReadUint8LengthPrefixed(&session) || !hello.ReadUint16LengthPrefixed(&suites) ||
		!hello.ReadUint8LengthPrefixed(&compression) || !hello.Empty() && !hello.ReadUint16LengthPrefixed(&extensions) {
		return TLS, false
	}
	p, noEarlyData = TLS, true
	for !extensions.Empty() {
		var kind uint16
		if !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&body) {
			return p, false
		}
		noEarlyData = noEarlyData && kind != extensionEarlyData
		if kind != extensionALPN || !body.ReadUint16LengthPrefixed(&names) {
			continue
		}
		for names.ReadUint8LengthPrefixed(&name) {
			if string(name) == "h2" || bytes.HasPrefix(name, []byte("http/1.")) {
				p = HTTPS
			}
		}
	}
	return p, noEarlyData
}
