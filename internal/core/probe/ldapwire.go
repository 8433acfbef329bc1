package probe

import (
	"bytes"
	"errors"
	"fmt"
	"io"
)

// The BER tags of a reply, with the operations that answer a request (RFC 4511, section 4.2 on), and their result codes.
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
	// maxNumberBytes bounds a length or a result code.
	maxNumberBytes = 4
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
	in := &io.LimitedReader{R: conn, N: maxLDAPReply}
	for {
		operation, body, err := readOperation(in)
		if err != nil {
			return 0, err
		}
		if operation == searchEntry || operation == searchReference {
			continue
		}
		code, ok := resultCode(body)
		switch {
		case ok && operation == last:
			return code, nil
		case ok && operation == extendedResponse:
			return 0, fmt.Errorf("%w: it gave notice of disconnection, with LDAP result %d", errNotServing, code)
		}
		return 0, errNotLDAP
	}
}

// readOperation reads one LDAPMessage (RFC 4511, section 4.1.1). A general BER
// parser would descend into all that the far end nests.
//
//	30 <length> 02 <length> <id> <operation> <length> <body>
func readOperation(in *io.LimitedReader) (operation byte, body []byte, err error) {
	tag, err := readBytes(in, 1)
	if err != nil {
		return 0, nil, err
	}
	// Most text is a valid start of some other element, whose rest would be waited for.
	if tag[0] != berSequence {
		return 0, nil, errNotLDAP
	}
	message, err := readContents(in)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return 0, nil, err
	}
	idTag, _, rest, ok := cutElement(message)
	if !ok || idTag != berInteger {
		return 0, nil, errNotLDAP
	}
	operation, body, _, ok = cutElement(rest)
	if !ok {
		return 0, nil, errNotLDAP
	}
	return operation, body, nil
}

// resultCode reads the start of an LDAPResult (RFC 4511, section 4.1.9).
//
//	0a <length> <code>
func resultCode(body []byte) (code int, ok bool) {
	const signBit = 0x80
	tag, value, _, ok := cutElement(body)
	if !ok || tag != berEnumerated || len(value) == 0 || len(value) > maxNumberBytes || value[0]&signBit != 0 {
		return 0, false
	}
	return int(bigEndian(value)), true
}

// cutElement splits off the first element of b.
func cutElement(b []byte) (tag byte, contents, rest []byte, ok bool) {
	if len(b) == 0 {
		return 0, nil, nil, false
	}
	in := &io.LimitedReader{R: bytes.NewReader(b[1:]), N: int64(len(b) - 1)}
	contents, err := readContents(in)
	return b[0], contents, b[len(b)-int(in.N):], err == nil
}

// readContents reads what follows a tag. The length is one byte below 80, or 81
// to 84 and that many bytes. LDAP has no indefinite one (RFC 4511, section 5.1).
func readContents(in *io.LimitedReader) ([]byte, error) {
	const longForm = 0x80
	length, err := readBytes(in, 1)
	if err != nil {
		return nil, err
	}
	if length[0] >= longForm {
		size := int64(length[0] - longForm)
		if size == 0 || size > maxNumberBytes {
			return nil, errNotLDAP
		}
		length, err = readBytes(in, size)
		if err != nil {
			return nil, err
		}
	}
	return readBytes(in, bigEndian(length))
}

func readBytes(in *io.LimitedReader, n int64) ([]byte, error) {
	if n > in.N {
		return nil, errNotLDAP
	}
	b := make([]byte, n)
	_, err := io.ReadFull(in, b)
	return b, err
}

func bigEndian(b []byte) (n int64) {
	for _, digit := range b {
		n = n<<8 | int64(digit)
	}
	return n
}
