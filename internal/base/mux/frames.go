package mux

import "encoding/binary"

// kind is what a frame says about its stream. The first six are version 1's records too.
type kind byte

const (
	kindOpen    kind = 1 // the sidecar's first: "host:port". Data may follow at once
	kindOpened  kind = 2 // the gateway's first, if it has connected
	kindRefused kind = 3 // if it has not: a Cause, and text. The stream is over
	kindData    kind = 4
	kindEnd     kind = 5 // a half-close
	kindCut     kind = 6 // the stream is over, and broke
	kindClose   kind = 7 // the stream is over, in good order
	kindWindow  kind = 8 // READ(4) WINDOW(4): so much more was read, and so much may be unread
	kindGoodbye kind = 9 // of stream 0: the session is over

	// maxText bounds the body of all but data.
	maxText = 1024
)

// wire is one version's format.
type wire interface {
	// head appends all of a frame but its body, which has size bytes.
	head(b []byte, st *Stream, k kind, size int) []byte
	// window appends a frame that tells of bytes read, and of a window that has changed by growth.
	window(b []byte, st *Stream, read, growth int) []byte
	// wrap appends one write to a carrier: a piece of the log, and what goes around it.
	wrap(b []byte, seg segment, log *queue, skip int) []byte
	// receive takes the next bytes from a carrier.
	receive(c *carrier, p []byte) error
}

// segment is a piece of the log, and the news that goes with it.
type segment struct {
	offset, received uint64
	credit, length   int
	ask, answer      bool
}

// gather moves bytes from p to *buf until that has size, and reports whether it has.
func gather(buf *[]byte, size int, p *[]byte) bool {
	n := min(max(0, size-len(*buf)), len(*p))
	*buf, *p = append(*buf, (*p)[:n]...), (*p)[n:]
	return len(*buf) >= size
}

// frameReader splits bytes that come in any pieces into frames whose heads end in
//
//	KIND(1) LENGTH(2)
type frameReader struct {
	buf  []byte // the head, and the body unless that is data
	left int    // of a data frame's body
}

// feed calls deliver for each piece of data, and for each other frame once that is whole.
func (r *frameReader) feed(p []byte, headSize int, deliver func(head []byte, k kind, body []byte) error) (err error) {
	for len(p) > 0 && err == nil {
		begins := len(r.buf) < headSize
		if !gather(&r.buf, headSize, &p) {
			break
		}
		k, length := kind(r.buf[headSize-3]), int(binary.BigEndian.Uint16(r.buf[headSize-2:]))
		switch {
		case k == kindData:
			if begins {
				r.left = length
			}
			n := min(r.left, len(p))
			err = deliver(r.buf, k, p[:n])
			if p, r.left = p[n:], r.left-n; r.left == 0 {
				r.buf = r.buf[:0]
			}
		case length > maxText:
			err = breach("a frame of %d bytes that is not data", length)
		case gather(&r.buf, headSize+length, &p):
			err = deliver(r.buf, k, r.buf[headSize:])
			r.buf = r.buf[:0]
		}
	}
	return err
}

// send appends a frame other than data to the log. It so goes ahead of all data that waits for its turn.
func (s *Session) send(st *Stream, k kind, body []byte) {
	body = body[:min(len(body), maxText)]
	s.scratch = append(s.wire.head(s.scratch[:0], st, k, len(body)), body...)
	s.record(s.scratch)
	s.owed = s.logEnd()
}

func (s *Session) record(frame []byte) {
	if s.err == nil {
		s.log.put(s.budget, frame, s.log.len/4)
		s.wakeWriter()
	}
}

// handle takes a frame from the peer. st is nil for a stream that is over.
func (s *Session) handle(st *Stream, k kind, body []byte) error {
	switch {
	case k < kindOpen || k > kindWindow:
		return breach("a frame of kind %d", int(k))
	case st == nil:
		return nil
	case k == kindWindow && len(body) == 8:
		st.granted(int64(binary.BigEndian.Uint32(body)), int(min(binary.BigEndian.Uint32(body[4:]), 1<<30)))
	case k == kindCut:
		st.finish(ErrCut)
	case !st.begun:
		return s.begin(st, k, body)
	case k == kindData && !st.readEnded:
		return st.arrive(body)
	case k == kindEnd:
		st.readEnded = true
		st.reader.wake.Broadcast()
	case k == kindClose:
		st.readEnded = true
		st.finish(errClosed)
	default:
		return breach("a frame of kind %d in the middle of a stream", int(k))
	}
	return nil
}

// begin takes the peer's first frame of a stream.
func (s *Session) begin(st *Stream, k kind, body []byte) error {
	switch atGateway := s.server != nil; {
	case atGateway && k == kindOpen:
		s.requests = append(s.requests, request{st, string(body)})
	case !atGateway && k == kindOpened:
		st.reader.wake.Broadcast()
	case !atGateway && k == kindRefused && len(body) > 0:
		st.finish(&Refusal{Cause(body[0]), string(body[1:])})
		return nil
	default:
		return breach("a stream that begins with a frame of kind %d", int(k))
	}
	st.begun = true
	delete(s.unbegun, st)
	return nil
}

// admit makes a stream that the peer has opened.
func (s *Session) admit(id uint32) (*Stream, error) {
	// Version 1 names the address in a later frame, and a sidecar has at most 1,024 streams in between.
	const maxUnbegun = 1024
	if s.server == nil || s.streams[id] != nil || len(s.unbegun) > maxUnbegun {
		return nil, breach("it opened stream %d", int(id))
	}
	return s.newStream(id), nil
}
