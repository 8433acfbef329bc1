package explain

import (
	"errors"
	"fmt"
	"io"

	"golang.org/x/crypto/cryptobyte"
)

// An LDAP message (RFC 4511, section 4.1.1), and the result that ends a request:
//
//	30 length
//	   02 length message ID
//	   operation's tag, length
//	      0a length result code
//	      ...
const (
	berInteger    = 0x02
	berEnumerated = 0x0a
	berSequence   = 0x30

	searchEntry      = 0x64
	searchDone       = 0x65
	searchReference  = 0x73
	extendedResponse = 0x78

	ldapSuccess     = 0
	ldapBusy        = 51
	ldapUnavailable = 52

	// maxLDAPReply bounds all the messages that answer one request.
	maxLDAPReply = 64 << 10
)

const (
	rootDSESearch = "\x30\x2a\x02\x01\x01\x63\x25" +
		"\x04\x00\x0a\x01\x00\x0a\x01\x00" + // the empty DN, itself alone, no aliases
		"\x02\x01\x00\x02\x01\x00\x01\x01\x00" + // no limits
		"\x87\x0bobjectClass" + // (objectClass=*)
		"\x30\x05\x04\x031.1" // no attributes
	startTLSRequest = "\x30\x1d\x02\x01\x02\x77\x18\x80\x161.3.6.1.4.1.1466.20037"
)

var (
	errNotLDAP    = errors.New("the reply is not LDAP")
	errNotServing = errors.New("the directory does not serve")
)

// askLDAP returns the result code in the message whose operation is last. It
// reads no further, since TLS may follow.
func askLDAP(conn io.ReadWriter, request string, last byte) (code int, err error) {
	if _, err := io.WriteString(conn, request); err != nil {
		return 0, err
	}
	for in := (&io.LimitedReader{R: conn, N: maxLDAPReply}); in.N > 0; {
		message, err := readMessage(in)
		if err != nil {
			return 0, err
		}
		idTag, _ := cutElement(&message)
		operation, fields := cutElement(&message)
		codeTag, digits := cutElement(&fields)
		switch {
		case idTag != berInteger:
			return 0, errNotLDAP
		case operation == searchEntry, operation == searchReference:
			continue
		case codeTag != berEnumerated || len(digits) == 0 || len(digits) > 3:
			return 0, errNotLDAP
		}
		switch code = bigEndian(digits); operation {
		case last:
			return code, nil
		case extendedResponse:
			return 0, fmt.Errorf("%w: it gave notice of disconnection, with LDAP result %d", errNotServing, code)
		}
		break
	}
	return 0, errNotLDAP
}

// readMessage returns a message's content.
func readMessage(in *io.LimitedReader) (cryptobyte.String, error) {
	var head [2]byte
	if _, err := io.ReadFull(in, head[:]); err != nil {
		return nil, err
	}
	if head[0] != berSequence {
		return nil, errNotLDAP
	}
	length, err := readLength(head[1], func(n int) ([]byte, error) {
		digits := make([]byte, n)
		_, err := io.ReadFull(in, digits)
		return digits, err
	})
	if err != nil {
		return nil, err
	}
	content := make([]byte, length)
	_, err = io.ReadFull(in, content)
	return content, err
}

// cutElement takes one element off s. Its tag is 0 if it is malformed.
func cutElement(s *cryptobyte.String) (tag byte, content cryptobyte.String) {
	var first byte
	if !s.ReadUint8(&tag) || !s.ReadUint8(&first) {
		return 0, nil
	}
	length, err := readLength(first, func(n int) (digits []byte, _ error) {
		if !s.ReadBytes(&digits, n) {
			return nil, errNotLDAP
		}
		return digits, nil
	})
	if err != nil || !s.ReadBytes((*[]byte)(&content), length) {
		return 0, nil
	}
	return tag, content
}

// readLength takes BER's padded lengths, which Active Directory sends and DER parsers refuse.
func readLength(first byte, next func(n int) ([]byte, error)) (int, error) {
	const long = 0x80
	if first < long {
		return int(first), nil
	}
	if first == long || first > long+4 {
		return 0, errNotLDAP
	}
	digits, err := next(int(first - long))
	if err != nil {
		return 0, err
	}
	if length := bigEndian(digits); length >= 0 && length <= maxLDAPReply {
		return length, nil
	}
	return 0, errNotLDAP
}

func bigEndian(digits []byte) (n int) {
	for _, digit := range digits {
		n = n<<8 | int(digit)
	}
	return n
}
