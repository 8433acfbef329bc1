package mux

import (
	"cmp"
	"time"
)

const (
	// firstWindow is what a new stream may send unread. It holds a login's longest flight.
	firstWindow = 16 << 10
	// maxQueued bounds what a stream has written that waits for its turn.
	maxQueued = 512 << 10
	// provenAfter is more than the socket of a reader that has paused takes.
	provenAfter = 1 << 20
	// reportEvery lets a sender tell a slow reader from one that has stopped.
	reportEvery = 250 * time.Millisecond
)

// sending is a stream's state toward its peer.
type sending struct {
	out queue
	// queueLoan covers what out has beyond firstWindow.
	queueLoan int
	// unread is what was written, and has not been reported as read.
	unread     int64
	peerWindow int
	// spent is how much of its turn the stream has had.
	spent int
	// shrinksSeen counts the peer's smaller windows that have yet to be confirmed.
	shrinksSeen int
}

// receiving is its state from the peer.
type receiving struct {
	in            queue
	arrived, read int64
	unreported    int
	// window is the last that the peer was told. It may go by widest until it has confirmed every shrink.
	window, widest, shrinksTold int
	// windowLoan covers all that may yet be unread, beyond firstWindow.
	windowLoan int
	// lap is what was read since lapStart. A window is judged once it has been read whole.
	lap                  int
	lapStart, reportedAt time.Time
}

// room returns how much may be written now.
func (st *Stream) room() int {
	queued := min(int64(firstWindow+st.queueLoan)+st.session.budget.queues.Left(), maxQueued)
	return int(max(0, min(int64(st.peerWindow)-st.unread, queued-int64(st.out.len))))
}

// enqueue takes as much of p as there is room for, and returns that.
func (st *Stream) enqueue(p []byte) int {
	s := st.session
	n := min(len(p), st.room())
	lacking := st.out.len + n - firstWindow - st.queueLoan
	st.queueLoan += int(s.budget.queues.BorrowUpTo(int64(lacking)))
	n = min(n, firstWindow+st.queueLoan-st.out.len)
	st.out.put(s.budget, p[:n], 0)
	st.unread += int64(n)
	s.turns.add(st)
	return n
}

// settle returns the loans that the stream no longer needs.
func (st *Stream) settle() {
	budget := st.session.budget
	repay(budget.queues, &st.queueLoan, st.out.len-firstWindow)
	need := int(st.arrived - st.read)
	switch {
	case st.closed:
		need = 0
	case !st.readEnded && st.err == nil:
		need = max(need, st.widest)
	}
	repay(budget.windows, &st.windowLoan, need-firstWindow)
}

// granted takes the peer's word that it has read more, and has room for window.
func (st *Stream) granted(read int64, window int) {
	if window < st.peerWindow {
		st.shrinksSeen++
	}
	st.unread = max(st.unread-read, -1<<40)
	st.peerWindow = window
	st.flushed()
	st.writer.wake.Broadcast()
}

// confirmShrinks sends an empty frame of data for each, behind all that was written under the wider window.
func (st *Stream) confirmShrinks() {
	for st.shrinksSeen > 0 && st.introduced && !st.writeEnded && st.err == nil {
		st.session.send(st, kindData, nil)
		st.shrinksSeen--
	}
}

// shrinkConfirmed takes such a frame.
func (st *Stream) shrinkConfirmed() {
	st.shrinksTold = max(st.shrinksTold-1, 0)
	if st.shrinksTold == 0 {
		st.widest = st.window
		st.settle()
	}
}

// arrive keeps data until it is read. Its window has paid for that.
func (st *Stream) arrive(p []byte) error {
	switch {
	case len(p) == 0 || st.closed:
		return nil
	case st.in.len+len(p) > st.widest:
		return breach("more data than a window of %d bytes", st.widest)
	}
	// Bulk is passed on in few writes, and a few bytes hold no large chunk.
	room := min(st.window/4, 4*(st.in.len+len(p)))
	st.in.put(st.session.budget, p, room)
	st.arrived += int64(len(p))
	st.askedAt = 0
	st.reader.wake.Broadcast()
	return nil
}

// consumed gives the peer credit for n bytes that were read.
func (st *Stream) consumed(n int) {
	st.read += int64(n)
	st.unreported += n
	st.settle()
	if st.unreported < firstWindow/4 || st.err != nil || st.readEnded || st.closed {
		return
	}
	// Each report costs the server and the agent as much as a packet of data.
	now := time.Now()
	worthReporting := min(st.window/4, maxFlight/2, st.window-st.lap)
	if st.unreported < worthReporting && now.Sub(st.reportedAt) < reportEvery {
		return
	}
	st.reportedAt = now
	st.lap += st.unreported
	if st.lapStart.IsZero() {
		st.lapStart = now
	}
	window := st.window
	if st.lap >= window || st.lap >= maxFlight && st.read < 4*provenAfter {
		window = st.nextWindow(now.Sub(st.lapStart))
		st.lap = 0
		st.lapStart = now
	}
	st.report(window)
}

// nextWindow grows sixteenfold if the last was read within a few round trips, and halves if it took many.
func (st *Stream) nextWindow(lapTook time.Duration) int {
	s := st.session
	trip := s.roundTrip + slack/2
	switch {
	case lapTook < 3*trip:
		return st.borrowWindow(16*st.window, st.read > provenAfter)
	case lapTook > 12*trip:
		return max(st.window/2, firstWindow)
	}
	return st.window
}

// borrowWindow returns as much of wanted as the stream has been lent.
func (st *Stream) borrowWindow(wanted int, proven bool) int {
	s := st.session
	// Two flights keep a full one on its way while the reader has as much to catch up on.
	wanted = min(wanted, 2*s.maxFlight)
	st.windowLoan += s.budget.lendWindow(wanted-firstWindow-st.windowLoan, proven)
	return min(wanted, firstWindow+st.windowLoan)
}

// headStart spares a new stream two of the round trips in which its window would grow.
// Through an agent it is the flight that holds a stream back.
func (st *Stream) headStart() {
	s := st.session
	if s.maxFlight == wideFlight && s.budget.windowsAreFree() {
		st.reportedAt = time.Now()
		st.report(st.borrowWindow(2*s.maxFlight, false))
	}
}

// report tells the peer what was read, and the window from now on.
func (st *Stream) report(window int) {
	s := st.session
	if window < st.window {
		st.shrinksTold++
	}
	if window == firstWindow {
		delete(s.grown, st)
	} else if window > st.window {
		s.grown[st] = struct{}{}
	}
	st.window = window
	st.widest = max(st.widest, window)

	frame := s.head(st.id, kindWindow, 8)
	frame = be.AppendUint32(frame, uint32(st.unreported))
	frame = be.AppendUint32(frame, uint32(window))
	s.record(frame)
	st.unreported = 0
}

// trimWindows takes back what idle streams have grown by.
func (s *Session) trimWindows(now time.Time) {
	for st := range s.grown {
		quiet := now.Sub(cmp.Or(st.lapStart, st.reportedAt))
		if st.in.len == 0 && quiet > heartbeat+12*s.roundTrip {
			st.lap = 0
			st.lapStart = time.Time{}
			st.report(firstWindow)
		}
	}
}
