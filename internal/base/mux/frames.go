package mux

import "encoding/binary"

// kind is what a frame says about its stream.
//
//	STREAM(4) KIND(1) LENGTH(2) BODY
type kind byte

const (
	kindOpen    kind = 1 // the sidecar's first: "host:port". Data may follow at once
	kindOpened  kind = 2 // the gateway's first, if it has connected
	kindRefused kind = 3 // if it has not: a Cause, and text. The stream is over. Of stream 0: a note
	kindData    kind = 4 // with no body: all that follows keeps to a window that has shrunk
	kindEnd     kind = 5 // a half-close
	kindCut     kind = 6 // the stream is over, and broke. If that is the sender's doing: a Cause, and text
	kindClose   kind = 7 // the stream is over, in good order
	kindWindow  kind = 8 // READ(4) WINDOW(4): so much more was read, and so much may be unread
	kindGoodbye kind = 9 // of stream 0: the session is over

	frameHead = 7
	// maxText bounds the body of all but data.
	maxText = 1024
)

var be = binary.BigEndian

// gather moves bytes from p to *buf until that has size, and reports whether it has.
func gather(buf *[]byte, size int, p *[]byte) bool {
	n := min(max(0, size-len(*buf)), len(*p))
	*buf, *p = append(*buf, (*p)[:n]...), (*p)[n:]
	return len(*buf) >= size
}

// feed splits the peer's log, which comes in any pieces, into frames. Data is handled piece by piece.
func (s *Session) feed(p []byte) (err error) {
	for len(p) > 0 && err == nil {
		begins := len(s.frame) < frameHead
		if !gather(&s.frame, frameHead, &p) {
			break
		}
		id, k, length := be.Uint32(s.frame), kind(s.frame[4]), int(be.Uint16(s.frame[5:]))
		switch {
		case k == kindData && length == 0:
			if st := s.streams[id]; st != nil {
				st.shrinkConfirmed()
			}
			s.frame = s.frame[:0]
		case k == kindData:
			if begins {
				s.frameLeft = length
			}
			n := min(s.frameLeft, len(p))
			err = s.handle(id, k, p[:n])
			p = p[n:]
			s.frameLeft -= n
			if s.frameLeft == 0 {
				s.frame = s.frame[:0]
			}
		case length > maxText:
			err = breach("a frame of %d bytes that is not data", length)
		case gather(&s.frame, frameHead+length, &p):
			err = s.handle(id, k, s.frame[frameHead:])
			s.frame = s.frame[:0]
		}
	}
	return err
}

// head returns the start of a frame, in scratch.
func (s *Session) head(id uint32, k kind, size int) []byte {
	s.scratch = be.AppendUint16(append(be.AppendUint32(s.scratch[:0], id), byte(k)), uint16(size))
	return s.scratch
}

// send appends a frame other than data to the log. It so goes ahead of all data that waits for its turn.
func (s *Session) send(st *Stream, k kind, body []byte) {
	body = body[:min(len(body), maxText)]
	s.record(append(s.head(st.id, k, len(body)), body...))
	s.owed = s.logEnd()
}

func (s *Session) record(frame []byte) {
	if s.err == nil {
		s.log.put(s.budget, frame, s.log.len/4)
		s.wakeWriter()
	}
}

// handle takes a frame from the peer.
func (s *Session) handle(id uint32, k kind, body []byte) error {
	switch st := s.streams[id]; {
	case k == kindGoodbye:
		return errClosed
	case k == kindRefused && id == 0 && s.server != nil && len(body) > 0:
		s.takeNote(topic(body[0]), body[1:])
	case k == kindOpen && s.server != nil && st == nil:
		st = s.newStream(id)
		st.begun = true
		s.requests = append(s.requests, request{st, Request{Address: string(body), Target: s.nextTarget, Sidecar: s.name}})
		s.nextTarget = ""
		s.tickWithin(restingBeat)
	case k == kindOpen:
		return breach("it opened stream %d", int(id))
	case k < kindOpen || k > kindWindow:
		return breach("a frame of kind %d", int(k))
	case st == nil: // it is over
	case k == kindWindow && len(body) == 8:
		st.granted(int64(be.Uint32(body)), int(min(be.Uint32(body[4:]), 1<<30)))
	case k == kindCut && len(body) > 0:
		st.finish(&Refusal{Cause(body[0]), string(body[1:])})
	case k == kindCut:
		st.finish(ErrCut)
	case !st.begun && k == kindOpened:
		st.begun = true
		st.reader.wake.Broadcast()
	case !st.begun && k == kindRefused && len(body) > 0:
		st.finish(&Refusal{Cause(body[0]), string(body[1:])})
	case !st.begun:
		return breach("a stream that begins with a frame of kind %d", int(k))
	case k == kindData && !st.readEnded:
		return st.arrive(body)
	case k == kindEnd:
		st.readEnded = true
		st.settle()
		st.reader.wake.Broadcast()
	case k == kindClose:
		st.readEnded = true
		st.finish(errClosed)
	default:
		return breach("a frame of kind %d in the middle of a stream", int(k))
	}
	return nil
}
