package attach

import (
	"io"
	"net"
	"slices"
	"sync"
	"syscall"

	"github.com/kegress/kegress/internal/base/packets"
	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/base/sock"
)

// conn is one connection on a link. It reads from a pipe, and writes to the link itself.
type conn struct {
	net.Conn
	link   *link
	id     int64
	closed sync.Once
	inbound
}

func (c *conn) Write(p []byte) (n int, err error) {
	for data := range slices.Chunk(p, packets.MaxData) {
		if sock.PeerOf(c.Conn).Gone {
			return n, syscall.EPIPE
		}
		if err := c.link.send(packets.Data(c.id, data)); err != nil {
			return n, err
		}
		n += len(data)
	}
	return n, nil
}

func (c *conn) Close() error {
	c.closed.Do(func() { go c.link.release(c.id) })
	return c.Conn.Close()
}

// NetConn lets package sock ask whether the client has gone.
func (c *conn) NetConn() net.Conn { return c.Conn }

func (c *conn) RemoteAddr() net.Addr { return name("server " + c.link.server.id) }

// inbound takes what the link receives for a connection.
type inbound struct {
	inner *pipe.Conn

	mu     sync.Mutex
	direct io.Writer // takes the pipe's place
}

func (in *inbound) Write(p []byte) (int, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.direct != nil {
		return in.direct.Write(p)
	}
	return in.inner.Write(p)
}

// transport is a connection whose reader never waits. So the link can hand it each packet, which saves a copy and a goroutine's waking.
type transport struct{ *conn }

func (c transport) WriteTo(w io.Writer) (int64, error) {
	return sock.Copy(bypass{&c.inbound, w}, c.Conn)
}

// bypass takes the pipe out of the way once that is empty.
type bypass struct {
	*inbound
	to io.Writer
}

func (b bypass) Write(p []byte) (int, error) {
	n, err := b.to.Write(p)
	if b.mu.TryLock() {
		defer b.mu.Unlock()
		if b.inner.Peer().Unread == 0 {
			b.direct = b.to
		}
	}
	return n, err
}
