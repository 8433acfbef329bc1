package mux

// wire1 is version 1, whose session ends with its one carrier. It is yamux
// (github.com/libp2p/specs/tree/master/yamux), with records in each stream's data.
//
//	frame   VERSION(1) TYPE(1) FLAGS(2) STREAM(4) LENGTH(4), and a body if it is data
//	record  KIND(1) LENGTH(2) BODY
//
// A FIN between records is kindClose, and any other end is a cut. A ping's value
// is an offset in the log, so its answer acknowledges all before it.
type wire1 struct {
	*Session
	pongs []uint32
}

// stream1 is what version 1 keeps for a stream.
type stream1 struct {
	records frameReader
	// debt is credit to hold back, since a window cannot be told to shrink.
	debt int
}

const (
	yamuxHead  = 12
	recordHead = 3
	maxYamux   = 64 << 10

	typeData, typeWindow, typePing, typeGoAway = 0, 1, 2, 3
	flagSYN, flagACK, flagFIN, flagRST         = 1, 2, 4, 8

	firstWindow1 = 256 << 10
	// Records' heads count against a window. Writes leave this much of it for them.
	recordReserve = 2 << 10
	// ownPing marks a ping's value as an offset, modulo ownPing.
	ownPing = 1 << 31
)

func yamuxFrame(b []byte, kind, flags byte, stream, length uint32) []byte {
	return be.AppendUint32(be.AppendUint32(append(b, 0, kind, 0, flags), stream), length)
}

func (w *wire1) head(b []byte, st *Stream, k kind, size int) []byte {
	record := func() {
		b = be.AppendUint16(append(yamuxFrame(b, typeData, 0, st.id, uint32(recordHead+size)), byte(k)), uint16(size))
		if st.unread += recordHead; k != kindData {
			st.unread += int64(size)
		}
	}
	signal := func(flag byte) { b = yamuxFrame(b, typeWindow, flag, st.id, 0) }
	switch k {
	case kindOpen:
		signal(flagSYN)
		record()
	case kindCut:
		if w.server != nil { // a bare reset would drop what the sidecar has yet to read
			record()
			signal(flagFIN)
		}
		signal(flagRST)
	case kindClose:
		signal(flagFIN)
		signal(flagRST)
	case kindGoodbye:
		b = yamuxFrame(b, typeGoAway, 0, 0, 0)
	default:
		record()
	}
	return b
}

func (*wire1) window(b []byte, st *Stream, read, growth int) []byte {
	delta := read + growth - st.v1.debt
	if st.v1.debt = max(0, -delta); delta <= 0 {
		return b
	}
	return yamuxFrame(b, typeWindow, 0, st.id, uint32(delta))
}

// wrap relies on seg's ending with a frame, as it does where nothing is sent again.
func (w *wire1) wrap(b []byte, seg segment, log *queue, skip int) []byte {
	for _, value := range w.pongs {
		b = yamuxFrame(b, typePing, flagACK, 0, value)
	}
	w.pongs = w.pongs[:0]
	if b = log.appendRange(b, skip, seg.length); seg.ask {
		b = yamuxFrame(b, typePing, flagSYN, 0, uint32(seg.offset)+uint32(seg.length)|ownPing)
	}
	return b
}

func (w *wire1) receive(c *carrier, p []byte) (err error) {
	for len(p) > 0 && err == nil {
		if len(c.head) < yamuxHead {
			if !gather(&c.head, yamuxHead, &p) {
				break
			}
			if err := w.beginFrame(c); err != nil {
				return err
			}
		}
		n := min(c.left, len(p))
		st := w.streams[be.Uint32(c.head[4:])]
		if c.head[1] > typeWindow {
			st = nil
		}
		if st != nil {
			err = w.takeRecords(st, p[:n])
		}
		if p, c.left = p[n:], c.left-n; c.left == 0 {
			if st != nil && st.err == nil && err == nil {
				err = w.endFrame(st, c.head[3])
			}
			c.head = c.head[:0]
		}
	}
	return err
}

func (w *wire1) beginFrame(c *carrier) (err error) {
	version, kind, flags, id, length := c.head[0], c.head[1], c.head[3], be.Uint32(c.head[4:]), be.Uint32(c.head[8:])
	switch {
	case version != 0 || kind > typeGoAway:
		return breach("a frame of type %d", int(be.Uint16(c.head)))
	case kind == typeGoAway:
		return errClosed
	case kind == typePing:
		w.ping(c, flags, length)
		return nil
	case kind == typeData && length > maxYamux:
		return breach("a frame of %d bytes", int(length))
	case flags&flagSYN != 0:
		if _, err = w.admit(id); err == nil {
			w.record(yamuxFrame(nil, typeWindow, flagACK, id, 0))
		}
	}
	if st := w.streams[id]; kind == typeData {
		c.left = int(length)
	} else if st != nil {
		st.granted(int64(length), st.peerWindow)
	}
	return err
}

func (w *wire1) ping(c *carrier, flags byte, value uint32) {
	const maxPongs = 256
	if flags&flagSYN != 0 {
		if len(w.pongs) == maxPongs { // the latest says most
			w.pongs = w.pongs[:maxPongs-1]
		}
		w.pongs = append(w.pongs, value)
		c.asked()
	} else if behind := uint64((uint32(c.sent) - value) &^ ownPing); value&ownPing != 0 && behind <= c.sent-w.acked {
		w.acknowledge(c, c.sent-behind, true)
	}
}

func (w *wire1) takeRecords(st *Stream, p []byte) error {
	overhead := len(p)
	err := st.v1.records.feed(p, recordHead, func(_ []byte, k kind, body []byte) error {
		switch {
		case k > kindCut:
			return breach("a record of kind %d", int(k))
		case st.err != nil:
			return nil //nolint:nilerr // the stream is over, and the session goes on
		case k == kindData:
			overhead -= len(body)
		}
		return w.handle(st, k, body)
	})
	st.unreported += overhead
	return err
}

func (w *wire1) endFrame(st *Stream, flags byte) error {
	switch {
	case flags&flagFIN != 0 && st.begun && len(st.v1.records.buf) == 0:
		return w.handle(st, kindClose, nil)
	case flags&(flagFIN|flagRST) != 0:
		return w.handle(st, kindCut, nil)
	}
	return nil
}
