package httpconnect

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/kegress/kegress/internal/tunnel/wire"
)

// Around v0.34, the server's 200 and the target's bytes are written by two
// goroutines. A greeting can overtake the 200, and a close can take its place.
const (
	established = "HTTP/1.1 200 Connection Established\r\n\r\n"
	// maxOvertaking bounds the bytes that may come ahead of the 200.
	maxOvertaking = 4 << 20
)

// errNoReply is a connection that ended in good order without any reply.
var errNoReply = errors.New("it ended without a reply")

// findEstablished takes the 200 out of a reply that does not start as HTTP.
// What is left is the target's. Without a 200 it may be anybody's.
func findEstablished(r *wire.Reply, conn net.Conn) error {
	_ = conn.SetReadDeadline(time.Now().Add(time.Second))
	defer conn.SetReadDeadline(time.Time{}) //nolint:errcheck // the next read reports a failure
	for searched := 0; len(r.Rest) < maxOvertaking; {
		if at := bytes.Index(r.Rest[searched:], []byte(established)); at >= 0 {
			r.Rest, r.Status = slices.Delete(r.Rest, searched+at, searched+at+len(established)), http.StatusOK
			return nil
		}
		searched = max(0, len(r.Rest)-len(established))
		if err := r.More(conn); errors.Is(err, io.EOF) {
			return errNoReply
		} else if err != nil {
			break
		}
	}
	return wire.ErrNotHTTP
}
