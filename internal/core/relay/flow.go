package relay

import (
	"net"
	"sync/atomic"

	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/core/fault"
)

var errNoMemory = fault.Newf(fault.Kegress, fault.Overloaded, "memory ran short, and this stream's reader had stopped")

// direction follows the writes to one of a stream's two ends.
type direction struct {
	steps atomic.Int64 // odd during a write, or the wait for room
	bulk  atomic.Bool  // it has moved more than a login does
	// The writer's own: all bytes, those since it was last paced, and whether none has come since it asked for room.
	total, unpaced int64
	silent         bool
}

func (d *direction) waiting() bool { return d.steps.Load()%2 == 1 }

// proven is more than the sockets of a reader that has paused take.
const proven = 1 << 20

// add counts bytes that are about to be written. Until the reader has proven to read, it keeps the socket that they came from small.
func (d *direction) add(n int, from func() net.Conn) {
	before := d.total
	d.total, d.unpaced, d.silent = d.total+int64(n), d.unpaced+int64(n), false
	if before < sock.Sip/2 && d.total >= sock.Sip/2 || before < proven && d.total >= proven {
		d.bulk.Store(true)
		sock.HoldWindow(from(), d.total < proven)
	}
}

// room is [sock.Roomy]'s. A stream of the gateway's tells it. Any other moves in sips until its reader has proven to read.
func (d *direction) room(account *memory.Account, conn net.Conn) int {
	if d.silent {
		account.Wake()
	}
	d.silent = true
	full, behind := account.Pace(&d.unpaced, conn)
	window, ok := sock.Unwrap(conn).(sock.Roomy)
	switch {
	case ok:
		d.steps.Add(1)
		defer d.steps.Add(1)
		return window.Room()
	case behind, full && d.total < proven:
		return sock.Sip / 8
	case d.total < proven:
		return sock.Sip
	}
	return 0
}

// HoldWindow keeps far's socket small until the client has proven to read. It is for the one who writes to the client.
func (c *Client) HoldWindow(far net.Conn) {
	if c.in.total < proven {
		sock.HoldWindow(far, true)
	}
}

// Room implements [sock.Roomy].
func (c *Client) Room() int { return c.in.room(c.account, c.Conn) }

// Send writes the client's bytes to the far end.
func (c *Client) Send(far net.Conn, p []byte) (int, error) {
	c.out.add(len(p), c.NetConn)
	c.out.steps.Add(1)
	defer c.out.steps.Add(1)
	return far.Write(p)
}

// SendRoom is Room for those.
func (c *Client) SendRoom(far net.Conn) int { return c.out.room(c.account, far) }

// progress changes when the client takes a byte. TCP alone shows a slow reader's only in steps of 64 KB or more.
func (c *Client) progress() int64 {
	return c.in.steps.Load()<<40 + int64(sock.Undelivered(c.Conn))<<20 + int64(c.Peer().Unread)
}

// ChargeTo has guard follow the client's stream until Discharge, or its end. It is called before any data moves.
func (c *Client) ChargeTo(guard *memory.Guard) { c.account = guard.Account(buffers{c}) }

// Discharge undoes that.
func (c *Client) Discharge() { c.account.Close() }

// buffers is a client's [memory.Stream].
type buffers struct{ *Client }

// far is nil while kegress itself answers.
func (b buffers) far() net.Conn {
	b.stall.mu.Lock()
	defer b.stall.mu.Unlock()
	return b.stall.far.Conn
}

func (b buffers) Waiting(slowed bool) (held, mark int64) {
	forClient := b.in.waiting() || slowed && b.in.bulk.Load() && b.Peer().Unread >= sock.Sip/2
	if !forClient && !b.out.waiting() {
		return 0, 0
	}
	far := b.far()
	if forClient {
		mark = b.progress()
	} else {
		mark = b.out.steps.Load()<<40 + int64(sock.Undelivered(far))
	}
	return int64(sock.MaxBuffer + sock.Held(b.Conn) + sock.Held(far)), mark
}

// Cut resets the far end too, or it would go on taking memory while it lingers.
func (b buffers) Cut() {
	b.Abort(errNoMemory)
	if far := b.far(); far != nil {
		sock.Reset(far)
	}
}
