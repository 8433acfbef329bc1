package tunnel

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
	"github.com/kegress/kegress/internal/base/target"
)

const (
	maxReplyHead = 32 << 10
	maxReplyBody = 512
)

var errNotHTTP = fmt.Errorf("%w: it is not HTTP", ErrBadReply)

// checkAddress keeps anything but a host and port out of a request line.
func checkAddress(network, address string) (string, error) {
	if err := target.CheckNetwork(network); err != nil {
		return "", err
	}
	t, err := target.Parse(address)
	if err != nil {
		return "", fmt.Errorf("bad target: %w", err)
	}
	return t.String(), nil
}

// reply is the answer to a CONNECT, as far as it has been read.
type reply struct {
	head   httphead.Head
	status int
	// rest is what came after the head: a greeting, or the start of a body.
	rest []byte
	seen int
}

func (r *reply) ok() bool { return r.status/100 == 2 }

// read reads up to the end of the final head. After a timeout it can be called again.
func (r *reply) read(conn io.Reader) error {
	for {
		if n := min(len(r.rest), len("HTTP/")); string(r.rest[:n]) != "HTTP/"[:n] {
			return errNotHTTP
		}
		head, whole := httphead.Cut(r.rest)
		if !whole {
			if r.seen >= maxReplyHead {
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
		r.head, r.status, r.rest = head, status, r.rest[len(head):]
		if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
			return nil
		}
	}
}

func (r *reply) fill(conn io.Reader) error {
	have := len(r.rest)
	r.rest = slices.Grow(r.rest, max(128, have))
	n, err := conn.Read(r.rest[have:min(cap(r.rest), have+maxReplyHead-r.seen)])
	r.rest, r.seen = r.rest[:have+n], r.seen+n
	if n > 0 {
		return nil
	}
	return err
}

// body returns the start of a refusal's body, as far as it comes at once.
func (r *reply) body(conn net.Conn) string {
	want, err := strconv.Atoi(r.head.Get("Content-Length"))
	if err != nil || want > maxReplyBody {
		want = maxReplyBody
	}
	_ = conn.SetReadDeadline(time.Now().Add(time.Second))
	for len(r.rest) < want && r.seen < maxReplyHead {
		if r.fill(conn) != nil {
			break
		}
	}
	return string(r.rest)
}

// stream returns conn with the bytes that came with the reply put back.
func (r *reply) stream(conn net.Conn) net.Conn {
	c := &sock.Prefixed{Conn: conn}
	if len(r.rest) > 0 {
		c.Pending = r.rest
	}
	return c
}

// connect sends a CONNECT on conn and reads the reply. While that is overdue
// it asks waiting, once a second, whether to go on. The caller closes conn.
func connect(ctx context.Context, conn net.Conn, address, fields string, waiting func(time.Duration) error) (*reply, error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	r := new(reply)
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
