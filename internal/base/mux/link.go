package mux

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A yamux frame's header. Only a data frame has a body.
//
//	VERSION(1) TYPE(1) FLAGS(2) STREAM(4) LENGTH(4)
type header [12]byte

const (
	typeData, typeWindow, typePing = 0, 1, 2
	flagSYN, flagACK               = 1, 2
)

func (h *header) flags() uint16  { return binary.BigEndian.Uint16(h[2:]) }
func (h *header) stream() uint32 { return binary.BigEndian.Uint32(h[4:]) }
func (h *header) length() uint32 { return binary.BigEndian.Uint32(h[8:]) }

const (
	// linkWindow bounds what is on its way to a peer. If that peer hangs, this much
	// fits the buffers of Konnectivity; more would freeze the agent.
	linkWindow = 4 << 20
	ackEvery   = 256 << 10
	// ownPing marks a ping's value as the link's. The rest counts the bytes sent before it.
	ownPing = 1 << 31
	// maxQueued bounds what waits to be written.
	maxQueued = 128 << 10
	// schedulingDelay holds back the ping by which yamux sizes windows. On a short link,
	// a busy stream waits longer for the CPUs along its way than an idle ping shows.
	schedulingDelay = 2 * time.Millisecond
)

// link is the connection below yamux. It joins frames into one write, since each
// write becomes a Konnectivity packet. And it has the pings for itself, to learn
// that the peer lives and how much it has read.
type link struct {
	net.Conn
	// refuseStreams makes a stream from the peer a breach of the protocol.
	refuseStreams bool
	// frames counts those received, pings included.
	frames atomic.Uint64
	credit credit

	// The reader's.
	in     *bufio.Reader
	header header
	unread []byte // of header
	body   uint32 // bytes left of the frame's

	mu                  sync.Mutex
	changed             sync.Cond
	queued              []byte
	wake                chan struct{}
	sent, pinged, acked uint32 // bytes of frames other than pings, modulo ownPing
	closed              bool
}

func newLink(conn net.Conn, refuseStreams bool) *link {
	l := &link{Conn: conn, refuseStreams: refuseStreams, in: bufio.NewReaderSize(conn, 64<<10), wake: make(chan struct{}, 1)}
	l.changed.L = &l.mu
	go l.flush()
	return l
}

func since(now, then uint32) uint32 { return (now - then) &^ ownPing }

// Write takes one whole frame, as yamux gives it.
func (l *link) Write(frame []byte) (int, error) {
	switch h := header(frame); {
	case h[1] == typePing:
		flag, value := byte(h.flags()), h.length()
		time.AfterFunc(schedulingDelay, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.queuePing(flag, value)
		})
		return len(frame), nil
	case h[1] == typeWindow && h.flags() == 0:
		binary.BigEndian.PutUint32(h[8:], l.credit.mend(h.stream(), h.length()))
		frame = h[:]
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.closed && (len(l.queued) >= maxQueued || since(l.sent, l.acked) >= linkWindow) {
		l.changed.Wait()
	}
	if l.closed {
		return 0, net.ErrClosed
	}
	l.queue(frame)
	if l.sent += uint32(len(frame)); since(l.sent, l.pinged) >= ackEvery {
		l.pinged = l.sent
		l.queuePing(flagSYN, l.sent|ownPing)
	}
	return len(frame), nil
}

// ping has the peer send a frame.
func (l *link) ping() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queuePing(flagSYN, l.sent|ownPing)
}

// queuePing and queue run with mu held.
func (l *link) queuePing(flag byte, value uint32) {
	if len(l.queued) < 2*maxQueued { // or a peer that pings and never reads would fill memory
		h := header{1: typePing, 3: flag}
		binary.BigEndian.PutUint32(h[8:], value)
		l.queue(h[:])
	}
}

func (l *link) queue(frame []byte) {
	if len(l.queued) == 0 && !l.closed {
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
	l.queued = append(l.queued, frame...)
}

func (l *link) flush() {
	var batch []byte
	for range l.wake {
		runtime.Gosched() // those about to write join this batch
		l.mu.Lock()
		batch, l.queued = l.queued, batch[:0]
		l.changed.Broadcast()
		l.mu.Unlock()
		if _, err := l.Conn.Write(batch); err != nil {
			_ = l.Close()
		}
	}
}

// Read gives yamux every frame but the link's own pings.
func (l *link) Read(p []byte) (n int, err error) {
	for len(l.unread) == 0 && l.body == 0 {
		if err := l.readHeader(); err != nil {
			return 0, err
		}
	}
	if len(l.unread) > 0 {
		n = copy(p, l.unread)
		l.unread = l.unread[n:]
		return n, nil
	}
	n, err = l.in.Read(p[:min(uint32(len(p)), l.body)])
	l.body -= uint32(n)
	return n, err
}

func (l *link) readHeader() error {
	h := &l.header
	if _, err := io.ReadFull(l.in, h[:]); err != nil {
		return err
	}
	l.frames.Add(1)
	switch kind := h[1]; {
	case kind == typePing && (h.flags()&flagSYN != 0 || h.length()&ownPing != 0):
		l.onPing(h)
		return nil
	case h.flags()&flagSYN != 0 && l.refuseStreams:
		return fmt.Errorf("%w: it opened a stream", ErrProtocol)
	case kind == typeData && h.length() > maxFrame:
		return fmt.Errorf("%w: a frame of %d bytes", ErrProtocol, h.length())
	case kind == typeData:
		l.body = h.length()
	}
	l.unread = h[:]
	return nil
}

func (l *link) onPing(h *header) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if h.flags()&flagSYN != 0 {
		l.queuePing(flagACK, h.length())
	} else if since(l.sent, h.length()) < since(l.sent, l.acked) {
		l.acked = h.length()
		l.changed.Broadcast()
	}
}

// SetWriteDeadline does nothing: a session is judged by what it receives.
func (l *link) SetWriteDeadline(time.Time) error { return nil }

func (l *link) Close() error {
	l.mu.Lock()
	if !l.closed {
		l.closed = true
		close(l.wake)
		l.changed.Broadcast()
	}
	l.mu.Unlock()
	return l.Conn.Close()
}
