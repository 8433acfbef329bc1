package mux

// turn is how much a stream sends before the others do. It is a frame's most too.
const turn = 16<<10 - 128

// turns decides whose data goes next. A stream is fresh until it has sent one
// turn's worth, in however many pieces, so a login does not wait for downloads.
// It then goes behind the busy ones, and is fresh again if it has nothing to send by then.
type turns struct {
	fresh, busy []*Stream
}

func (t *turns) add(st *Stream) {
	if !st.listed && st.out.len > 0 {
		st.listed = true
		t.fresh = append(t.fresh, st)
		st.session.wakeWriter()
	}
}

func (t *turns) waiting() bool { return len(t.fresh)+len(t.busy) > 0 }

// takeTurns moves data to the log, as much as c can send at once.
func (s *Session) takeTurns(c *transport) {
	t := &s.turns
	for t.waiting() {
		list := &t.fresh
		if len(t.fresh) == 0 {
			list = &t.busy
		}
		st := (*list)[0]
		size := min(st.out.len, turn-st.spent)
		if size > 0 && !s.maySend(c, size) {
			return
		}
		(*list)[0] = nil
		*list = (*list)[1:]
		if size > 0 {
			s.sendData(st, size)
		}
		st.spent += size
		if st.spent == turn {
			st.spent = 0
			t.busy = append(t.busy, st)
		} else {
			st.listed = false
		}
	}
}

// maySend reports whether the log takes so much more data. If not, a write or an acknowledgement is due, and will make room.
func (s *Session) maySend(c *transport, size int) bool {
	switch {
	case s.log.len >= c.flight.limit:
		c.flight.limited = true
		return false
	case s.log.len >= s.credit, int(s.logEnd()-c.sent)+size > maxSegment:
		return false
	case s.log.len < ownFlight:
		return true
	case !s.budget.lendFlight(frameHead + size):
		return false
	}
	s.flightLoan += frameHead + size
	return true
}

func (s *Session) sendData(st *Stream, size int) {
	room := max(s.log.len, frameHead+size)
	s.log.put(s.budget, s.head(st.id, kindData, size), room)
	st.out.take(s.budget, size, func(p []byte) { s.log.put(s.budget, p, room) })
	st.settle()
	s.owed = s.logEnd()
	if st.out.len <= maxQueued/2 {
		st.writer.wake.Broadcast()
	}
	st.flushed()
}
