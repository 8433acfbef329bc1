package mux

import (
	"fmt"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
)

// transport is one connection under a session.
type transport struct {
	session *Session
	conn    net.Conn
	wake    sync.Cond // the writer's
	flight  flight

	// sent is the offset in the log to go on from. Before backlog it is what an earlier transport left.
	sent, backlog uint64
	// askedAt is the offset at which an answer was last asked for.
	askedAt                   uint64
	askDue, answerDue, ackDue bool
	// told is what was last acknowledged, and toldAt when.
	told   uint64
	toldAt time.Time
	// waiting is since when an answer has been due without progress. It is zero if none is.
	waiting time.Time

	// The reader's place in a segment.
	head []byte
	at   uint64
	left int
}

// attach moves the session to conn, and sends first there.
func (s *Session) attach(conn net.Conn, first []byte, roundTrip time.Duration) {
	s.detach()
	c := &transport{session: s, conn: conn, sent: s.acked, askedAt: s.acked, backlog: s.logEnd()}
	c.flight = flight{limit: firstFlight, most: s.maxFlight, latest: roundTrip}
	c.wake.L = &s.mu
	s.transport = c
	s.attached = time.Now()
	c.ask(s.attached)
	s.tickWithin(s.patience())
	go c.write(first)
	go c.read()
}

func (s *Session) detach() {
	if c := s.transport; c != nil {
		s.transport = nil
		c.wake.Signal()
		go c.conn.Close() // TLS may wait to say goodbye
	}
}

func (s *Session) wakeWriter() {
	if s.transport != nil {
		s.transport.wake.Signal()
	}
}

// ask has the peer acknowledge what it has, and so show that it lives.
func (c *transport) ask(now time.Time) {
	c.askDue = true
	if c.waiting.IsZero() {
		c.waiting = now
	}
	c.wake.Signal()
}

// write runs until the transport is replaced or breaks.
func (c *transport) write(first []byte) {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.transport == c {
		seg, due := c.nextSegment()
		if !due {
			c.wake.Wait()
			// Each write becomes a Konnectivity packet, so let those about to write join this one.
			s.mu.Unlock()
			runtime.Gosched()
			s.mu.Lock()
			continue
		}
		buf := sock.BorrowBatch()
		batch := s.log.appendRange(seg.appendHead(append(buf[:0], first...)), int(seg.offset-s.acked), seg.length)
		s.mu.Unlock()
		_, err := c.conn.Write(batch)
		buf.Release()
		s.mu.Lock()
		first = nil
		if err != nil {
			// The reader may yet find the peer's last frames.
			_ = c.conn.SetReadDeadline(time.Now().Add(minPatience))
			return
		}
	}
}

const (
	// maxSegment leaves room in a batch for what goes around it, and for two layers of TLS.
	maxSegment = len(sock.Batch{}) - 4<<10
	// spareLog is room beyond a flight, for the frames that are not data and so never wait.
	spareLog = 3 * maxFlight
	// Data is acknowledged unasked once ackBytes have waited for ackAfter, so that a link that slows down is seen to live.
	ackBytes = 8 << 10
	ackAfter = minPatience / 4
)

// nextSegment returns what to send now, if anything.
func (c *transport) nextSegment() (seg segment, due bool) {
	s := c.session
	seg = segment{offset: c.sent, received: s.received, credit: s.maxCredit, answer: c.answerDue}
	if c.sent < c.backlog {
		seg.length = max(0, min(int(s.logEnd()-c.sent), maxSegment, c.flight.limit-int(c.sent-s.acked)))
		c.flight.limited = c.flight.limited || seg.length == 0
	} else {
		s.takeTurns(c)
		seg.length = int(s.logEnd() - c.sent)
	}
	c.sent += uint64(seg.length)
	// Eight answers for each flight keep it nearly full.
	if c.askDue || c.sent-c.askedAt > uint64(min(c.flight.limit, s.credit)/8) {
		now := time.Now()
		c.ask(now)
		c.flight.asked(now, c.sent, int(c.sent-s.acked))
		seg.ask, c.askedAt = true, c.sent
	}
	due = seg.length > 0 || seg.ask || seg.answer || c.ackDue
	if due {
		c.told, c.toldAt = s.received, time.Now()
	}
	c.askDue, c.answerDue, c.ackDue = false, false, false
	return seg, due
}

// acknowledge drops the log up to offset, which the peer has received.
func (s *Session) acknowledge(c *transport, offset uint64, isAnswer bool) {
	progress := offset > s.acked
	if progress {
		s.log.take(s.budget, int(offset-s.acked), nil)
		s.acked, c.sent = offset, max(c.sent, offset)
		s.settleFlight()
	}
	if progress || isAnswer {
		now := time.Now()
		if isAnswer {
			c.flight.answered(now, offset)
		}
		if isAnswer && offset >= c.askedAt && !c.askDue {
			c.waiting = time.Time{}
		} else if !c.waiting.IsZero() {
			c.waiting = now
		}
		s.heard(now)
	}
	if s.turns.waiting() || c.sent < s.logEnd() {
		c.wake.Signal()
	}
	s.sayGoodbye()
}

// read runs until the transport is replaced or breaks.
func (c *transport) read() {
	_, err := sock.Copy(c, c.conn)
	s := c.session
	s.mu.Lock()
	defer s.unlock()
	if s.transport != c {
		return
	}
	// Not wrapped: an EOF in it must not pass for a stream's.
	cause := fmt.Errorf("its transport broke: %v", err) //nolint:errorlint // see above
	if err == nil {
		cause = errTransportClosed
	}
	s.detach()
	s.callOffResuming() // it starts afresh, since the next attempt may have been far off
	s.stall(time.Now(), cause)
}

// Write takes what the transport has received.
func (c *transport) Write(p []byte) (int, error) {
	s := c.session
	s.mu.Lock()
	defer s.unlock()
	if s.transport != c {
		return 0, net.ErrClosed
	}
	before := s.received
	err := c.receive(p)
	if err == nil && s.received > before && s.transport == c {
		c.noteData(time.Now())
	}
	if err == nil && s.log.len > ownFlight+s.flightLoan+min(spareLog, int(s.budget.flights.Size())) {
		err = breach("it asks for more, and leaves %d bytes unacknowledged", s.log.len)
	}
	if err != nil {
		s.end(err)
	}
	return len(p), err
}

// noteData takes new data for a sign of life. An answer may be far behind it on a slow link.
func (c *transport) noteData(now time.Time) {
	if !c.waiting.IsZero() {
		c.waiting = now
	}
	c.session.heard(now)
	if c.session.received-c.told >= ackBytes && now.Sub(c.toldAt) > ackAfter {
		c.ackDue = true
		c.wake.Signal()
	}
}

// settleFlight returns the loan for what has left the log.
func (s *Session) settleFlight() { repay(s.budget.flights, &s.flightLoan, s.log.len-ownFlight) }
