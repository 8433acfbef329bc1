package explain

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"

	ber "github.com/go-asn1-ber/asn1-ber"
)

// The operations that answer a request (RFC 4511, section 4.2 on), and their result codes.
const (
	searchEntry      ber.Tag = 4
	searchDone       ber.Tag = 5
	searchReference  ber.Tag = 19
	extendedResponse ber.Tag = 24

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

// The library copies a packet's bytes at each level, and LDAP's replies have five.
func init() { ber.MaxNestingDepth = 16 }

// askLDAP returns the result code in the message whose operation is last. It
// reads no further, since TLS may follow.
func askLDAP(conn io.ReadWriter, request string, last ber.Tag) (code int, err error) {
	if _, err := io.WriteString(conn, request); err != nil {
		return 0, err
	}
	for in := (&replyReader{LimitedReader: io.LimitedReader{R: conn, N: maxLDAPReply}}); in.N > 0; {
		operation, err := in.next()
		switch {
		case err != nil:
			return 0, err
		case operation.Tag == searchEntry, operation.Tag == searchReference:
			continue
		case len(operation.Children) == 0 || operation.Children[0].Tag != ber.TagEnumerated:
			return 0, errNotLDAP
		}
		switch result, ok := operation.Children[0].Value.(int64); {
		case !ok || result < 0 || result > math.MaxInt32:
		case operation.Tag == last:
			return int(result), nil
		case operation.Tag == extendedResponse:
			return 0, fmt.Errorf("%w: it gave notice of disconnection, with LDAP result %d", errNotServing, result)
		}
		break
	}
	return 0, errNotLDAP
}

// replyReader tells a connection that failed from bytes that do not parse.
type replyReader struct {
	io.LimitedReader
	err error
}

func (r *replyReader) Read(p []byte) (n int, err error) {
	n, r.err = r.LimitedReader.Read(p)
	return n, r.err
}

// next returns a message's operation.
func (r *replyReader) next() (*ber.Packet, error) {
	// Most text is a valid start of some other element, whose rest would be waited for.
	const sequence = 0x30
	first := make([]byte, 1)
	if _, err := io.ReadFull(r, first); err != nil {
		return nil, err
	}
	if first[0] != sequence {
		return nil, errNotLDAP
	}
	message, err := ber.ReadPacket(io.MultiReader(bytes.NewReader(first), r))
	switch {
	case err != nil && r.err != nil && r.N > 0:
		return nil, err
	case err != nil || len(message.Children) < 2 || message.Children[0].Tag != ber.TagInteger || message.Children[1].ClassType != ber.ClassApplication:
		return nil, errNotLDAP
	}
	return message.Children[1], nil
}
