package mux

// Each end's frames form one sequence of bytes, its log, which outlives the
// transports. A transport has segments, each with a piece of the log.
//
//	OFFSET(8) RECEIVED(8) CREDIT(4) FLAGS(1) LENGTH(3), then LENGTH bytes of the log from OFFSET on
//
// RECEIVED acknowledges the peer's log, and CREDIT is how much more of it is
// welcome. A new transport starts at the last offset acknowledged, and the
// receiver skips what it has. A segment may therefore end anywhere in a frame.
type segment struct {
	offset, received uint64
	credit, length   int
	ask, answer      bool
}

const (
	segmentHead = 24

	flagAsk    = 1 // for a segment with flagAnswer, at once
	flagAnswer = 2
)

func (seg segment) appendHead(b []byte) []byte {
	last := uint32(seg.length)
	if seg.ask {
		last |= flagAsk << 24
	}
	if seg.answer {
		last |= flagAnswer << 24
	}
	b = be.AppendUint64(be.AppendUint64(b, seg.offset), seg.received)
	return be.AppendUint32(be.AppendUint32(b, uint32(seg.credit)), last)
}

// receive takes the next bytes from the connection.
func (c *transport) receive(p []byte) (err error) {
	for s := c.session; len(p) > 0 && err == nil; {
		if len(c.head) < segmentHead {
			if !gather(&c.head, segmentHead, &p) {
				break
			}
			if err := c.beginSegment(); err != nil {
				return err
			}
		}
		n := min(c.left, len(p))
		fresh := p[min(s.received-c.at, uint64(n)):n]
		p = p[n:]
		c.left -= n
		c.at += uint64(n)
		s.received += uint64(len(fresh))
		err = s.feed(fresh)
		if c.left == 0 {
			if c.head[20]&flagAsk != 0 {
				c.answerDue = true
				c.wake.Signal()
			}
			c.head = c.head[:0]
		}
	}
	return err
}

func (c *transport) beginSegment() error {
	s, received := c.session, be.Uint64(c.head[8:])
	c.at, c.left = be.Uint64(c.head), int(be.Uint32(c.head[20:])&(1<<24-1))
	if c.at > s.received || received > s.logEnd() {
		return breach("a segment beyond the end of the log, of %d bytes", c.left)
	}
	s.credit = max(minFlight, int(min(be.Uint32(c.head[16:]), uint32(s.maxFlight))))
	s.acknowledge(c, received, c.head[20]&flagAnswer != 0)
	return nil
}
