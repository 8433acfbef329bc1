package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kegress/kegress/internal/base/httphead"
	"github.com/kegress/kegress/internal/base/sock"
)

const (
	maxReplyHead = 32 << 10
	// MaxReplyBody is as much of a refusal as is read.
	MaxReplyBody = 512
)

// ErrNotHTTP is a reply that does not start as HTTP.
var ErrNotHTTP = fmt.Errorf("%w: it is not HTTP", ErrBadReply)

// ProbeAddress makes an agent answer "invalid port", before it resolves or dials anything.
func ProbeAddress(host string) string { return net.JoinHostPort(host, "99999") }

// Reply is the answer to a CONNECT, as far as it has been read.
type Reply struct {
	Head   httphead.Head
	Status int
	// Rest is what came after the head: a greeting, or the start of a body.
	Rest []byte
	// seen counts the bytes read, and searched those of Rest that hold no whole head.
	seen, searched int
}

// OK reports a 2xx.
func (r *Reply) OK() bool { return r.Status/100 == 2 }

// read reads up to the end of the final head. After a timeout it can be called again.
func (r *Reply) read(conn io.Reader) error {
	for {
		if n := min(len(r.Rest), len("HTTP/")); string(r.Rest[:n]) != "HTTP/"[:n] {
			return ErrNotHTTP
		}
		head, whole := httphead.Cut(r.Rest, r.searched)
		if !whole {
			if r.searched = len(r.Rest); r.seen >= maxReplyHead {
				return fmt.Errorf("%w: its head is longer than %d bytes", ErrBadReply, maxReplyHead)
			}
			if err := r.fill(conn); err != nil {
				return err
			}
			continue
		}
		status, err := head.Status()
		if rest, ok := strings.CutPrefix(string(head), "HTTP/0.1 5"); ok { // a failed dial, in Konnectivity v0.34
			status, err = httphead.Head("HTTP/1.1 5" + rest).Status()
		}
		if err != nil {
			return fmt.Errorf("%w: %w", ErrBadReply, err)
		}
		r.Head, r.Status, r.Rest, r.searched = head, status, r.Rest[len(head):], 0
		if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
			return nil
		}
	}
}

// Empty reports that not a byte has come.
func (r *Reply) Empty() bool { return r.seen == 0 }

// More appends to Rest, beyond the bound on a head. The caller bounds it.
func (r *Reply) More(conn io.Reader) error {
	r.seen = 0
	return r.fill(conn)
}

func (r *Reply) fill(conn io.Reader) error {
	have := len(r.Rest)
	r.Rest = slices.Grow(r.Rest, max(128, have))
	n, err := conn.Read(r.Rest[have:min(cap(r.Rest), have+maxReplyHead-r.seen)])
	r.Rest, r.seen = r.Rest[:have+n], r.seen+n
	if n > 0 {
		return nil
	}
	return err
}

// Body returns the start of a refusal's body, as far as it comes at once.
func (r *Reply) Body(conn net.Conn) string {
	want, err := strconv.Atoi(r.Head.Get("Content-Length"))
	if err != nil || want > MaxReplyBody {
		want = MaxReplyBody
	}
	_ = conn.SetReadDeadline(time.Now().Add(time.Second))
	for len(r.Rest) < want && r.seen < maxReplyHead {
		if r.fill(conn) != nil {
			break
		}
	}
	return string(r.Rest)
}

// Stream returns conn with the bytes that came with the reply put back.
func (r *Reply) Stream(conn net.Conn) net.Conn {
	c := &sock.Prefixed{Conn: conn}
	if len(r.Rest) > 0 {
		c.Pending = r.Rest
	}
	return c
}

// Connect sends a CONNECT on conn and reads the reply. While that is overdue
// it asks waiting, once a second, whether to go on. The caller closes conn.
func Connect(ctx context.Context, conn net.Conn, address, fields string, waiting func(time.Duration) error) (*Reply, error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	r := new(Reply)
	// If this fails, the read does too, and may bring a TLS alert that says why.
	_, _ = io.WriteString(conn, "CONNECT "+address+" HTTP/1.1\r\nHost: "+address+"\r\n"+fields+"\r\n")
	var err error
	for start := time.Now(); err == nil; {
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		if err = r.read(conn); !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		err = waiting(time.Since(start))
	}
	if !stop() {
		err = ctx.Err()
	}
	_ = conn.SetReadDeadline(time.Time{})
	return r, err
}
