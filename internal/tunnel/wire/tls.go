package wire

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"

	"github.com/kegress/kegress/internal/base/sock"
)

// TLSConn is a TLS client that passes on all records already received in one
// write. Konnectivity sends 4 KiB records, and a read and a write for each
// would be most of what a download costs.
type TLSConn struct {
	*tls.Conn
	wire   feed
	corked sock.Corked
	// Strict makes an EOF without close_notify an error.
	Strict bool
	first  [1]byte
}

// bulk is worth larger buffers.
const bulk = 1 << 20

// feed gives crypto/tls its bytes from one large read, in a buffer held only until it is used up.
type feed struct {
	net.Conn
	source *sock.Source // nil if Conn is not a plain socket
	limit  int          // of a read, unless it is 0
	buf    *sock.Buffer
	rest   []byte
	// drained makes Read time out rather than wait, which crypto/tls survives.
	drained bool
	sawEOF  bool
	// The place in a record: its header so far, and what is left of its body.
	header []byte
	body   int
	fed    int64
}

// Handshake starts TLS on conn, and closes conn if that fails.
func Handshake(ctx context.Context, conn net.Conn, config *tls.Config) (*TLSConn, error) {
	c := &TLSConn{wire: feed{Conn: conn, source: sock.NewSource(conn)}}
	c.corked.Conn = &c.wire
	c.Conn = tls.Client(&c.corked, config)
	if err := c.corked.Handshake(ctx, c.Conn); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return c, nil
}

// IsRejection tells a peer that would not have us, or we it, from a broken link.
func IsRejection(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op == "remote error" || op.Op == "local error"
	}
	_, system := errors.AsType[*os.SyscallError](err)
	return !system && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) &&
		!errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded)
}

func (w *feed) NetConn() net.Conn { return w.Conn }

func (w *feed) Write(p []byte) (int, error) { return sock.Write(w.Conn, p) }

func (w *feed) Read(p []byte) (n int, err error) {
	if len(w.rest) == 0 {
		switch {
		case w.drained:
			return 0, os.ErrDeadlineExceeded
		case w.source == nil:
			n, err = w.Conn.Read(p)
		default:
			n, err = w.fill()
		}
		if err != nil || w.source == nil {
			w.sawEOF = errors.Is(err, io.EOF)
			return n, err
		}
		w.rest = (*w.buf)[:n]
	}
	n = min(len(p), len(w.rest))
	if w.fed < bulk {
		n = w.advance(w.rest[:n])
		w.fed += int64(n)
	}
	copy(p, w.rest[:n])
	w.rest = w.rest[n:]
	if len(w.rest) == 0 {
		w.buf.Release()
		w.buf, w.rest = nil, nil
	}
	return n, nil
}

// fill reads little more than one record of a first reply, since the rest would hold a buffer until the caller comes for it.
func (w *feed) fill() (n int, err error) {
	const record = 6 << 10
	w.source.Limit = cmp.Or(w.limit, sock.Piece)
	if w.limit == 0 && w.fed < sock.Piece {
		w.source.Limit = record
	}
	w.buf, n, err = w.source.Next()
	return n, err
}

// advance returns how much of p belongs to one record. Given more, crypto/tls would double its buffer, for good.
func (w *feed) advance(p []byte) int {
	const headerSize = 5 // TYPE(1) VERSION(2) LENGTH(2), RFC 8446 section 5.1
	n := 0
	if w.body == 0 {
		n = min(len(p), headerSize-len(w.header))
		w.header = append(w.header, p[:n]...)
		if len(w.header) == headerSize {
			w.body = int(binary.BigEndian.Uint16(w.header[3:]))
			w.header = w.header[:0]
		}
	}
	body := min(len(p)-n, w.body)
	w.body -= body
	return n + body
}

func (c *TLSConn) Write(p []byte) (int, error) { return c.corked.WriteThrough(c.Conn, p) }

// Close ends a write that waits, as crypto/tls does with its own.
func (c *TLSConn) Close() error { return c.corked.CloseThrough(c.Conn) }

func (c *TLSConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.Strict && errors.Is(err, io.EOF) && c.wire.sawEOF {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// WriteTo waits for one byte, and only then borrows a buffer for the rest.
func (c *TLSConn) WriteTo(w io.Writer) (total int64, err error) {
	for err == nil {
		var n int
		c.wire.limit = cmp.Or(sock.Room(w), sock.MaxBuffer)
		n, err = c.Read(c.first[:])
		if n == 0 {
			continue
		}
		buf := sock.Borrow(c.wire.limit + 4<<10) // and the rest of a record of Konnectivity's
		(*buf)[0] = c.first[0]
		if err == nil {
			n, err = c.readReceived(*buf, n)
		}
		n, werr := buf.Pass(w, n)
		total += int64(n)
		if werr != nil {
			return total, werr
		}
	}
	return total, sock.IgnoreEOF(err)
}

// readReceived fills p from offset n on with what can be had without waiting.
func (c *TLSConn) readReceived(p []byte, n int) (int, error) {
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
