package relay

import (
	"net"
	"sync/atomic"

	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/base/sock"
)

// largeReads is what reads of sock.MaxBuffer hold while their reader pauses, with the copies that TLS makes of them.
const largeReads = sock.MaxBuffer + int64(len(sock.Batch{}))

// direction follows the writes to one of a stream's two ends, and keeps their buffers within what its place has.
type direction struct {
	steps atomic.Int64 // odd during a write, or the wait for room

	// The rest is the writer's own.
	total int64
	// received and sending are what the place has borrowed for the socket that is read, and for the one that is written.
	received, sending int64
	readsLarge        bool
	// busy is set if much was waiting at the last read.
	busy bool
}

func (d *direction) waiting() bool { return d.steps.Load()%2 == 1 }

// room is [sock.Roomy]'s, and so comes before each read.
func (d *direction) room(place *memory.Place, from func() net.Conn, to net.Conn) int {
	size := d.readSize(place, to)
	if d.mayGrow(place) {
		return size
	}
	// A small read of a quiet socket grows nothing. Once fixed, it might drop a segment in a pause, and its sender back off.
	if !d.busy {
		return min(size, sock.Piece)
	}
	d.endGrowth(from())
	return size
}

// mayGrow reports whether all that the kernel might add to the socket that is read could be borrowed.
// One read can grow it by megabytes, and its sender can fill those before coverReceiving looks.
func (d *direction) mayGrow(place *memory.Place) bool {
	return !place.Limited() || place.Budget().Sockets.Affords(memory.MaxReceiveBuffer-d.receiveBuffer())
}

// receiveBuffer is the size that the place has paid for.
func (d *direction) receiveBuffer() int64 { return memory.ReceiveBuffer + d.received }

func (d *direction) endGrowth(from net.Conn) { sock.FixReceiveBuffer(from, int(d.receiveBuffer())) }

// readSize is what a stream of the gateway's has room for. Any other is written in small pieces, unless it is bulk and is lent more.
func (d *direction) readSize(place *memory.Place, to net.Conn) int {
	if window, ok := sock.Unwrap(to).(sock.Roomy); ok {
		d.steps.Add(1)
		defer d.steps.Add(1)
		return window.Room()
	}
	if !d.readsLarge && d.total >= sock.MaxBuffer {
		d.readsLarge = !place.Limited() || place.Borrow(&place.Budget().Buffers, largeReads)
	}
	if d.readsLarge {
		return sock.MaxBuffer
	}
	return sock.Piece
}

// write passes on what was read from one connection to the other.
func (d *direction) write(place *memory.Place, from func() net.Conn, to net.Conn, p []byte) (int, error) {
	d.total += int64(len(p))
	d.busy = len(p) >= sock.Piece/2
	if d.total >= sock.Piece && place.Limited() { // less makes no socket grow
		d.coverReceiving(place, from())
		d.coverSending(place, to, len(p))
	}
	d.steps.Add(1)
	defer d.steps.Add(1)
	return sock.Write(to, p)
}

// coverReceiving borrows what the kernel has grown a socket by as it was read. With nothing to borrow, it ends that growth.
func (d *direction) coverReceiving(place *memory.Place, from net.Conn) {
	growth := int64(sock.ReceiveBuffer(from)) - d.receiveBuffer()
	switch {
	case growth <= 0:
	case place.Borrow(&place.Budget().Sockets, growth):
		d.received += growth
	default:
		d.endGrowth(from)
	}
}

// coverSending does the same for n bytes that a socket is about to take. It goes by what is queued, since that buffer is seldom full.
func (d *direction) coverSending(place *memory.Place, to net.Conn, n int) {
	covered := memory.SendBuffer + d.sending
	excess := int64(sock.Undelivered(to)+n) - covered
	switch {
	case excess <= 0 || int64(sock.SendBuffer(to)) <= covered:
	case place.Borrow(&place.Budget().Sockets, excess):
		d.sending += excess
	default:
		sock.FixSendBuffer(to, int(covered))
	}
}

// Place is the client's admission. It is nil if none is needed.
func (c *Client) Place() *memory.Place { return c.place }

// Cover is for one who reads much from far before it writes any to the client.
func (c *Client) Cover(far net.Conn) {
	if c.place.Limited() {
		c.in.coverReceiving(c.place, far)
	}
	if !c.in.mayGrow(c.place) {
		c.in.endGrowth(far)
	}
}

// Room implements [sock.Roomy].
func (c *Client) Room() int { return c.in.room(c.place, c.far, c.Conn) }

// Write is for what comes from the far end, or from kegress itself.
func (c *Client) Write(p []byte) (int, error) {
	c.asked.Store(false)
	c.watchForStall()
	if last := c.last.Load(); last != nil {
		return c.writeHolding(last, p)
	}
	return c.in.write(c.place, c.far, c.Conn, p)
}

// Send writes the client's bytes to the far end.
func (c *Client) Send(far net.Conn, p []byte) (int, error) {
	c.asked.Store(true)
	return c.out.write(c.place, c.NetConn, far, p)
}

// SendRoom is Room for those.
func (c *Client) SendRoom(far net.Conn) int { return c.out.room(c.place, c.NetConn, far) }

// CloseFar closes a far end. One that lingers keeps the client's place for so long.
func (c *Client) CloseFar(far net.Conn) {
	release := c.place.Hold()
	sock.CloseInOrder(far)
	sock.WhenGone(far, release)
}
