package mux

import (
	"cmp"
	"time"
)

const (
	// firstWindow is what a new stream may send unread. It holds a login's longest flight.
	firstWindow = 4 * trickle
	// maxQueued bounds what a stream has written that waits for its turn.
	maxQueued = 512 << 10
	// provenAfter is more than the socket of a reader that has paused takes.
	provenAfter = 1 << 20
	// reportEvery lets a sender tell a slow reader from one that has stopped.
	reportEvery = 250 * time.Millisecond
)

// room returns how much may be written now.
func (st *Stream) room() int {
	s, queued := st.session, maxQueued
	switch {
	case s.budget.left(forData) < trickle:
		s.starved = true
		return 0
	case s.budget.left(forBulk) < maxChunk:
		queued = trickle
	}
	return int(max(0, min(int64(st.peerWindow)-st.unread, int64(queued-st.out.len))))
}

// granted takes the peer's word that it has read more, and has room for window.
func (st *Stream) granted(read int64, window int) {
	st.unread, st.peerWindow = max(st.unread-read, -1<<40), window
	st.session.turns.add(st)
	st.writer.wake.Broadcast()
}

// arrive keeps data until it is read. Rather than exceed the budget, it cuts the stream.
func (st *Stream) arrive(p []byte) error {
	s, level := st.session, forData
	if st.in.len > 0 {
		level = forBacklog
	}
	// Bulk is passed on in few writes, and a few bytes hold no large chunk.
	room := min(st.window/4, 4*(st.in.len+len(p)))
	switch {
	case st.in.len+len(p) > st.widest:
		return breach("more data than a window of %d bytes", st.widest)
	case st.closed || len(p) == 0:
	case s.budget.left(level) < 2*max(len(p), room):
		st.in.clear(s.budget)
		s.send(st, kindCut, (&Refusal{Busy, ErrFull.Error()}).bytes())
		st.finish(ErrFull)
	default:
		st.in.put(s.budget, p, room)
		st.reader.wake.Broadcast()
	}
	return nil
}

// consumed gives the peer credit for n bytes that were read. The window grows sixteenfold
// if it was read within a few round trips, and halves if it took many.
func (st *Stream) consumed(n int) {
	st.read += int64(n)
	if st.unreported += n; st.unreported < trickle || st.err != nil || st.readEnded {
		return
	}
	s, now, window := st.session, time.Now(), st.window
	if st.unreported < min(window/4, maxFlight/2, window-st.lap) && now.Sub(st.reportedAt) < reportEvery {
		return // each report costs the server and the agent as much as a packet of data
	}
	st.reportedAt = now
	if st.lap += st.unreported; st.lapStart.IsZero() {
		st.lapStart = now
	}
	if st.lap >= min(window, maxFlight) && st.read < 4*provenAfter || st.lap >= window {
		switch took, trip := now.Sub(st.lapStart), s.roundTrip+slack/2; {
		case took < 3*trip:
			// Two flights keep a full one on its way while the reader has as much to catch up on.
			window += s.budget.promise(min(15*window, 2*s.maxFlight-window), st.read > provenAfter)
		case took > 12*trip:
			window = max(window/2, firstWindow)
		}
		st.lap, st.lapStart = 0, now
	}
	st.report(window)
}

// headStart spares a new stream two of the round trips in which its window would grow.
// Through an agent it is the flight that holds a stream back.
func (st *Stream) headStart() {
	if s := st.session; s.maxFlight == wideFlight && s.budget.barelyPromised() {
		st.reportedAt = time.Now()
		st.report(st.window + s.budget.promise(2*s.maxFlight-st.window, false))
	}
}

// report tells the peer what was read, and the window from now on. A growth has been promised.
func (st *Stream) report(window int) {
	st.resize(window)
	st.session.record(be.AppendUint32(be.AppendUint32(st.session.head(st.id, kindWindow, 8), uint32(st.unreported)), uint32(window)))
	st.unreported = 0
}

func (st *Stream) resize(window int) {
	s := st.session
	if window < st.window {
		s.budget.promised.Add(int64(window - st.window))
	}
	if window == firstWindow {
		delete(s.grown, st)
	} else if window > st.window {
		s.grown[st] = struct{}{}
	}
	st.window, st.widest = window, max(st.widest, window)
}

// trimWindows takes back what idle streams have grown by.
func (s *Session) trimWindows(now time.Time) {
	for st := range s.grown {
		if st.in.len == 0 && now.Sub(cmp.Or(st.lapStart, st.reportedAt)) > heartbeat+12*s.roundTrip {
			st.lap, st.lapStart = 0, time.Time{}
			st.report(firstWindow)
		}
	}
}
