package mux

import "encoding/binary"

// wire2 is version 2. Each end's frames form one sequence of bytes, its log, which
// outlives the carriers. A carrier has segments, each with a piece of the log.
//
//	segment  OFFSET(8) RECEIVED(8) CREDIT(4) FLAGS(1) LENGTH(3), then LENGTH bytes of the log from OFFSET on
//	frame    STREAM(4) KIND(1) LENGTH(2) BODY
//
// RECEIVED acknowledges the peer's log, and CREDIT is how much more of it is
// welcome. A new carrier starts at the last offset acknowledged, and the
// receiver skips what it has. A segment may therefore end anywhere in a frame.
type wire2 struct {
	*Session
	frames frameReader
}

const (
	segmentHead = 24
	frameHead   = 7

	flagAsk    = 1 // for a segment with flagAnswer, at once
	flagAnswer = 2
)

var be = binary.BigEndian

func (*wire2) head(b []byte, st *Stream, k kind, size int) []byte {
	return be.AppendUint16(append(be.AppendUint32(b, st.id), byte(k)), uint16(size))
}

func (w *wire2) window(b []byte, st *Stream, read, _ int) []byte {
	return be.AppendUint32(be.AppendUint32(w.head(b, st, kindWindow, 8), uint32(read)), uint32(st.window))
}

func (*wire2) wrap(b []byte, seg segment, log *queue, skip int) []byte {
	last := uint32(seg.length)
	if seg.ask {
		last |= flagAsk << 24
	}
	if seg.answer {
		last |= flagAnswer << 24
	}
	b = be.AppendUint64(be.AppendUint64(b, seg.offset), seg.received)
	b = be.AppendUint32(be.AppendUint32(b, uint32(seg.credit)), last)
	return log.appendRange(b, skip, seg.length)
}

func (w *wire2) receive(c *carrier, p []byte) (err error) {
	for len(p) > 0 && err == nil {
		if len(c.head) < segmentHead {
			if !gather(&c.head, segmentHead, &p) {
				break
			}
			if err := w.beginSegment(c); err != nil {
				return err
			}
		}
		n := min(c.left, len(p))
		fresh := p[min(w.received-c.at, uint64(n)):n]
		p, c.left, c.at, w.received = p[n:], c.left-n, c.at+uint64(n), w.received+uint64(len(fresh))
		if err = w.frames.feed(fresh, frameHead, w.deliver); c.left == 0 {
			if c.head[20]&flagAsk != 0 {
				c.asked()
			}
			c.head = c.head[:0]
		}
	}
	return err
}

func (w *wire2) beginSegment(c *carrier) error {
	c.at, c.left = be.Uint64(c.head), int(be.Uint32(c.head[20:])&(1<<24-1))
	received := be.Uint64(c.head[8:])
	if c.at > w.received || received > w.logEnd() {
		return breach("a segment beyond the end of the log, of %d bytes", c.left)
	}
	w.credit = int(min(be.Uint32(c.head[16:]), maxFlight))
	w.acknowledge(c, received, c.head[20]&flagAnswer != 0)
	return nil
}

func (w *wire2) deliver(head []byte, k kind, body []byte) (err error) {
	id := be.Uint32(head)
	st := w.streams[id]
	switch k {
	case kindGoodbye:
		return errClosed
	case kindOpen:
		if st, err = w.admit(id); err != nil {
			return err
		}
	}
	return w.handle(st, k, body)
}
