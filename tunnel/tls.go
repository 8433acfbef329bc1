package tunnel

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"

	"github.com/kegress/kegress/internal/base/sock"
)

// tlsConn is a TLS client that passes on all records already received in one
// write. Konnectivity sends 4 KiB records, and a read and a write for each
// would be most of what a download costs.
type tlsConn struct {
	*tls.Conn
	wire wire
	// strict makes an EOF without close_notify an error.
	strict bool
	first  [1]byte
}

// wire feeds crypto/tls from one large read, in a buffer held only until it is used up.
type wire struct {
	net.Conn
	source *sock.Source // nil if Conn is not a plain socket
	buf    *sock.Buffer
	rest   []byte
	// drained makes Read time out rather than wait, which crypto/tls survives.
	drained bool
	sawEOF  bool

	// following counts the records to hold back, since another of the same Write follows each.
	following atomic.Int64
	held      *sock.Buffer // under crypto/tls's lock for writing
	heldBytes int
}

// handshake starts TLS on conn, and closes conn if that fails.
func handshake(ctx context.Context, conn net.Conn, config *tls.Config) (*tlsConn, error) {
	c := &tlsConn{wire: wire{Conn: conn, source: sock.NewSource(conn)}}
	c.Conn = tls.Client(&c.wire, config)
	if err := c.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return c, nil
}

// isRejection tells a peer that would not have us, or we it, from a broken link.
func isRejection(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op == "remote error" || op.Op == "local error"
	}
	_, system := errors.AsType[*os.SyscallError](err)
	return !system && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) &&
		!errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded)
}

func (w *wire) NetConn() net.Conn { return w.Conn }

func (w *wire) Read(p []byte) (n int, err error) {
	if len(w.rest) == 0 {
		switch {
		case w.drained:
			return 0, os.ErrDeadlineExceeded
		case w.source == nil:
			n, err = w.Conn.Read(p)
		default:
			w.buf, n, err = w.source.Next()
		}
		if err != nil || w.source == nil {
			w.sawEOF = errors.Is(err, io.EOF)
			return n, err
		}
		w.rest = w.buf[:n]
	}
	n = copy(p, w.rest)
	if w.rest = w.rest[n:]; len(w.rest) == 0 {
		w.buf.Release()
		w.buf, w.rest = nil, nil
	}
	return n, nil
}

func (w *wire) Write(record []byte) (int, error) {
	if w.following.Load() > 0 {
		if w.following.Add(-1); w.held == nil {
			w.held = sock.Borrow()
		}
		if w.heldBytes+len(record) <= len(w.held) {
			w.heldBytes += copy(w.held[w.heldBytes:], record)
			return len(record), nil
		}
	}
	if w.held == nil {
		return w.Conn.Write(record)
	}
	_, err := (&net.Buffers{w.held[:w.heldBytes], record}).WriteTo(w.Conn)
	w.held.Release()
	if w.held, w.heldBytes = nil, 0; err != nil {
		return 0, err
	}
	return len(record), nil
}

// Write sends several records in one system call. After an error, the count may include some that never left.
func (c *tlsConn) Write(p []byte) (int, error) {
	const maxRecord = 16 << 10
	c.wire.following.Add(int64((len(p) - 1) / maxRecord))
	return c.Conn.Write(p)
}

func (c *tlsConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.strict && errors.Is(err, io.EOF) && c.wire.sawEOF {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// WriteTo waits for one byte, and only then borrows a buffer for the rest.
func (c *tlsConn) WriteTo(w io.Writer) (total int64, err error) {
	for err == nil {
		var n int
		if n, err = c.Read(c.first[:]); n == 0 {
			continue
		}
		buf := sock.Borrow()
		buf[0] = c.first[0]
		if err == nil {
			n, err = c.readReceived(buf[:], n)
		}
		n, werr := w.Write(buf[:n])
		buf.Release()
		total += int64(n)
		if werr != nil {
			return total, werr
		}
	}
	return total, sock.IgnoreEOF(err)
}

// readReceived fills p from offset n on with what can be had without waiting.
func (c *tlsConn) readReceived(p []byte, n int) (int, error) {
	c.wire.drained = true
	defer func() { c.wire.drained = false }()
	for n < len(p) {
		more, err := c.Read(p[n:])
		n += more
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil {
			return n, err
		}
	}
	return n, nil
}
