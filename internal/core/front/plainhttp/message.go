package plainhttp

import (
	"bufio"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/kegress/kegress/internal/base/sock"
)

// message is a request or a reply on its way from one connection to another.
// It has buffers only for that long, so an idle connection holds none.
type message struct {
	src *sock.Prefixed
	dst io.Writer
	in  *bufio.Reader
	out *bufio.Writer
	// chunked frames what Write is given.
	chunked bool
}

var messages = sync.Pool{New: func() any { return &message{in: bufio.NewReader(nil), out: bufio.NewWriter(nil)} }}

func newMessage(src *sock.Prefixed, dst io.Writer) *message {
	m, _ := messages.Get().(*message)
	m.src, m.chunked = src, false
	m.in.Reset(m)
	m.writeTo(dst)
	return m
}

func (m *message) writeTo(dst io.Writer) {
	m.dst = dst
	m.out.Reset(dst)
}

// Room implements [sock.Roomy].
func (m *message) Room() int { return sock.Room(m.dst) }

func (m *message) release() {
	m.src = nil
	m.writeTo(nil)
	messages.Put(m)
}

// Read feeds in. What has been written goes out before it waits for more, so a
// head does not wait for its body, yet a short message leaves in one write.
func (m *message) Read(p []byte) (int, error) {
	if len(m.src.Pending) == 0 {
		_ = m.out.Flush() // the next write reports a failure
	}
	return m.src.Read(p)
}

// unread gives back what in has read ahead.
func (m *message) unread() {
	if ahead, _ := m.in.Peek(m.in.Buffered()); len(ahead) > 0 {
		m.src.Pending = slices.Concat(ahead, m.src.Pending)
		_, _ = m.in.Discard(len(ahead))
	}
}

// writeHead leaves a failure to the next write or flush.
func (m *message) writeHead(start string, header http.Header) {
	_, _ = m.out.WriteString(start)
	_, _ = m.out.WriteString("\r\n")
	_ = header.Write(m.out)
	_, _ = m.out.WriteString("\r\n")
}

// Write passes on a part of the body.
func (m *message) Write(p []byte) (int, error) {
	if !m.chunked || len(p) == 0 {
		return m.out.Write(p)
	}
	_, _ = m.out.Write(append(strconv.AppendInt(m.out.AvailableBuffer(), int64(len(p)), 16), "\r\n"...))
	n, _ := m.out.Write(p)
	_, err := m.out.WriteString("\r\n")
	return n, err
}

// finish ends a body that is whole.
func (m *message) finish(trailer http.Header) error {
	if m.chunked {
		// A recipient that merges these into the head would read another message (RFC 9110, 6.5.1).
		dropHopByHop(trailer, nil)
		delete(trailer, "Content-Length")
		delete(trailer, "Host")
		m.writeHead("0", trailer)
	}
	return m.out.Flush()
}

// dropHopByHop removes the fields that are for one connection (RFC 9110,
// 7.6.1). Content-Length stays even if Connection names it: it frames the body.
func dropHopByHop(h http.Header, connection []string) {
	for _, field := range connection {
		for name := range strings.SplitSeq(field, ",") {
			if name = http.CanonicalHeaderKey(strings.TrimSpace(name)); name != "Content-Length" {
				delete(h, name)
			}
		}
	}
	for _, name := range [...]string{"Connection", "Http2-Settings", "Keep-Alive", "Proxy-Connection", "Proxy-Authenticate", "Proxy-Authentication-Info", "Proxy-Authorization", "Te", "Transfer-Encoding", "Upgrade"} {
		delete(h, name)
	}
}
