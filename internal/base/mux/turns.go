package mux

const (
	// turn is how much a stream sends before the others do. It is a frame's most too.
	turn = 16<<10 - 128
	// trickle is how much a stream may have unread at a peer that gives no credit.
	trickle = 4 << 10
)

// turns decides whose data goes next. A stream is fresh until it has sent one
// turn's worth, in however many pieces, so a login does not wait for downloads.
// It then goes behind the busy ones, and is fresh again if it has nothing to send by then.
type turns struct {
	fresh, busy []*Stream
	// held is set if a stream was passed over for want of the session's credit.
	held bool
}

func (t *turns) add(st *Stream) {
	if !st.listed && st.out.len > 0 {
		st.listed, t.fresh = true, append(t.fresh, st)
		st.session.wakeWriter()
	}
}

// resume lists again the streams that were passed over, once there is credit.
func (t *turns) resume(s *Session) {
	if t.held && s.log.len < s.credit {
		t.held = false
		for _, st := range s.streams {
			t.add(st)
		}
	}
}

// takeTurns moves data to the log, as much as c can send at once.
func (s *Session) takeTurns(c *transport) {
	for t := &s.turns; len(t.fresh)+len(t.busy) > 0; {
		list := &t.fresh
		if len(t.fresh) == 0 {
			list = &t.busy
		}
		st := (*list)[0]
		size := min(st.out.len, turn-st.spent)
		switch {
		case size == 0:
		case s.log.len >= c.flight.limit:
			c.flight.limited = true
			return
		case int(s.logEnd()-c.sent)+size > maxSegment:
			return
		case s.log.len >= s.credit && s.credit >= minFlight, s.log.len >= maxInbound && s.budget.flying.Load() >= maxFlying:
			return // an acknowledgement will bring more
		case s.log.len >= s.credit:
			size = min(size, int(max(0, trickle-st.unread+int64(st.out.len))))
			t.held = t.held || size < st.out.len
		}
		(*list)[0], *list = nil, (*list)[1:]
		if size > 0 {
			s.sendData(st, size)
		}
		if st.spent += size; st.spent == turn {
			st.spent, t.busy = 0, append(t.busy, st)
		} else {
			st.listed = false
		}
	}
}

func (s *Session) sendData(st *Stream, size int) {
	room := max(s.log.len, frameHead+size)
	s.log.put(s.budget, s.head(st.id, kindData, size), room)
	st.out.take(s.budget, size, func(p []byte) { s.log.put(s.budget, p, room) })
	s.owed = s.logEnd()
	if st.out.len <= maxQueued/2 {
		st.writer.wake.Broadcast()
	}
	st.flushed()
}
