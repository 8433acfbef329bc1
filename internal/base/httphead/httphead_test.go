package httphead

import (
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/kegress/kegress/internal/base/sock"
)

type reading struct {
	net.Conn
	from io.Reader
}

func (r reading) Read(p []byte) (int, error) { return r.from.Read(p) }

func TestAwait(t *testing.T) {
	const limit = 12
	for _, c := range []struct {
		head, rest string
		err        error
	}{
		{"a\r\nbbbbb\r\n\r\n", "c\r\n\r\n", nil}, {"a\nb\n\n", "\n", nil}, {"a\n\r\n", "", nil}, {"a\r\n \r\n\n", "", nil},
		{"", "a\r\nbbbbbb\r\n\r\n", ErrTooLong}, {"", "a\r\n\r\r\n", io.EOF},
	} {
		for _, from := range []io.Reader{strings.NewReader(c.head + c.rest), iotest.OneByteReader(strings.NewReader(c.head + c.rest))} {
			conn := &sock.Prefixed{Conn: reading{from: from}}
			head, err := Await(conn, limit)
			if all, _ := io.ReadAll(conn); string(head) != c.head || !errors.Is(err, c.err) || string(all) != c.head+c.rest {
				t.Errorf("%q: got %q, %v, and then %q", c.head+c.rest, head, err, all)
			}
		}
	}
}

func TestStatus(t *testing.T) {
	for line, want := range map[Head]int{
		"HTTP/1.1 200 OK": 200, "HTTP/1.0  407": 407, "HTTP/1.1 099 x": 0, "HTTP/1.1 +99": 0, "HTTP/1.1 2000": 0, "HTTP/2.0 200": 0, "HTTP/1.1": 0,
	} {
		if got, err := (line + "\r\n\r\n").Status(); got != want || (err != nil) != (want == 0) {
			t.Errorf("%s: got %d, %v", line, got, err)
		}
	}
}

func TestFields(t *testing.T) {
	const head Head = "Via: start\r\nvia: a \r\nEmpty:\r\nX-Via: b\r\nVIA:c:d\n\n"
	if got := slices.Collect(head.Values("Via")); !slices.Equal(got, []string{"a", "c:d"}) || head.Get("Via") != "a" || !head.Has("empty") || head.Has("X") {
		t.Errorf("got %q", got)
	}
}
