package mux

import (
	"context"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
)

// Stream is a net.Conn with a half-close. Only an orderly close at the far end gives an EOF.
type Stream struct {
	session        *Session
	id             uint32
	begun          bool // the peer's first frame has come
	readEnded      bool // all of the peer's data has come
	writeEnded     bool
	closed         bool
	listed         bool          // in turns
	last           kind          // to send behind out, if not zero
	youngUntil     time.Duration // since the session began; see Hurry
	why            *Refusal      // the body of its kindCut
	err            error         // why the stream has left its session
	onCut          func(error)
	reader, writer side
	writeMu        sync.Mutex

	out               queue
	unread            int64 // written, and not reported as read
	peerWindow, spent int

	in                         queue
	read                       int64
	window, widest, unreported int
	// lap is what was read since lapStart. A window is judged once it has been read whole.
	lap                  int
	lapStart, reportedAt time.Time
}

// side is where reads, or writes, wait.
type side struct {
	wake     sync.Cond
	deadline time.Time
	timer    *time.Timer
}

func (d *side) expired() bool { return !d.deadline.IsZero() && !time.Now().Before(d.deadline) }

func (d *side) setDeadline(t time.Time) {
	if d.deadline = t; d.timer != nil {
		d.timer.Stop()
	}
	switch {
	case t.IsZero():
	case d.expired():
		d.wake.Broadcast()
	case d.timer == nil:
		d.timer = time.AfterFunc(time.Until(t), d.rouse)
	default:
		d.timer.Reset(time.Until(t))
	}
}

func (d *side) rouse() {
	d.wake.L.Lock()
	defer d.wake.L.Unlock()
	d.wake.Broadcast()
}

func (s *Session) newStream(id uint32) *Stream {
	st := &Stream{session: s, id: id, window: firstWindow, widest: firstWindow, peerWindow: firstWindow}
	st.reader.wake.L, st.writer.wake.L, s.streams[id] = &s.mu, &s.mu, st
	return st
}

// finish takes the stream out of its session. What has arrived can still be read.
func (st *Stream) finish(err error) {
	s := st.session
	if st.err != nil {
		return
	}
	st.err, st.last = err, 0
	if delete(s.streams, st.id); len(s.streams) == 0 {
		s.lastUse = time.Now()
	}
	st.out.clear(s.budget)
	st.resize(firstWindow)
	st.reader.wake.Broadcast()
	st.writer.wake.Broadcast()
	if st.onCut != nil && st.wasCut() {
		tell := st.onCut
		s.news = append(s.news, func() { tell(err) })
	}
	s.sayGoodbye()
}

func (st *Stream) wasCut() bool { return st.err != nil && st.err != errClosed } //nolint:errorlint // a wrapped one is the session's

// flushed sends what was to follow the data, if that has all gone to the log.
func (st *Stream) flushed() {
	last := st.last
	if last == 0 || st.out.len > 0 {
		return
	}
	st.last = 0
	if st.session.send(st, last, st.why.bytes()); last != kindEnd {
		st.finish(errClosed)
	}
}

// Await waits for the gateway's answer. If it could not connect, the error is a
// [*Refusal]. Await fails as soon as the session is not usable, and does not wait for it to resume.
func (st *Stream) Await(ctx context.Context) error {
	defer context.AfterFunc(ctx, st.reader.rouse)()
	s := st.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; !st.begun; st.reader.wake.Wait() {
		switch {
		case st.closed:
			return net.ErrClosed
		case st.err != nil:
			return st.err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case s.trouble != nil:
			return s.trouble
		}
	}
	return nil
}

// Grant answers that the gateway has connected.
func (st *Stream) Grant() {
	s := st.session
	s.mu.Lock()
	defer s.unlock()
	if st.err == nil {
		s.send(st, kindOpened, nil)
		st.headStart()
	}
}

// Refuse answers that it has not, and closes the stream.
func (st *Stream) Refuse(r Refusal) {
	s := st.session
	s.mu.Lock()
	defer s.unlock()
	if st.err == nil {
		s.send(st, kindRefused, r.bytes())
		st.finish(errClosed)
	}
	_ = st.close(kindClose)
}

// Hurry marks a stream that may be a login. If the session falls silent in its first seconds, it
// fails after as many more, so that its user can try again. Any other stream waits for [MaxPause].
func (st *Stream) Hurry() {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	st.youngUntil = time.Since(st.session.began) + loginPatience
}

// OnCut has f called once if the stream ends in any way but an orderly close. f must not wait.
func (st *Stream) OnCut(f func(error)) {
	s := st.session
	s.mu.Lock()
	defer s.unlock()
	if st.onCut = f; st.wasCut() {
		err := st.err
		s.news = append(s.news, func() { f(err) })
	}
}

// awaitData returns nil once there is data to read.
func (st *Stream) awaitData() error {
	for ; ; st.reader.wake.Wait() {
		switch {
		case st.closed:
			return net.ErrClosed
		case st.reader.expired():
			return os.ErrDeadlineExceeded
		case st.in.len > 0:
			return nil
		case st.readEnded:
			return io.EOF
		case st.err != nil:
			return st.err
		}
	}
}

func (st *Stream) Read(p []byte) (n int, err error) {
	s := st.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := st.awaitData(); err != nil {
		return 0, err
	}
	st.in.take(s.budget, min(len(p), st.in.len), func(data []byte) { n += copy(p[n:], data) })
	st.consumed(n)
	return n, nil
}

// WriteTo writes from the stream's own queue, so a writer that pauses holds no other buffer.
func (st *Stream) WriteTo(w io.Writer) (total int64, err error) {
	s := st.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for err == nil {
		if err = st.awaitData(); err != nil {
			return total, sock.IgnoreEOF(err)
		}
		c := st.in.pop()
		s.mu.Unlock()
		var n int
		n, err = w.Write(c.unread())
		s.budget.release(c)
		s.mu.Lock()
		total += int64(n)
		st.consumed(n)
	}
	return total, err
}

// awaitRoom returns how much may be written, once that is anything.
func (st *Stream) awaitRoom() (int, error) {
	for ; ; st.writer.wake.Wait() {
		switch {
		case st.closed:
			return 0, net.ErrClosed
		case st.writer.expired():
			return 0, os.ErrDeadlineExceeded
		case st.writeEnded:
			return 0, io.ErrClosedPipe
		case st.wasCut():
			return 0, st.err
		case st.err != nil:
			return 0, ErrCut
		}
		if room := st.room(); room > 0 {
			return room, nil
		}
	}
}

// Room waits until a write would not, and returns its size. It is 0 if a write would fail.
func (st *Stream) Room() int {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	room, _ := st.awaitRoom()
	return room
}

func (st *Stream) Write(p []byte) (written int, err error) {
	st.writeMu.Lock()
	defer st.writeMu.Unlock()
	s := st.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		n, err := st.awaitRoom()
		n = min(n, len(p)-written)
		st.out.put(s.budget, p[written:written+n], 0)
		st.unread += int64(n)
		s.turns.add(st)
		if written += n; err != nil || written == len(p) {
			return written, err
		}
	}
}

// CloseWrite gives the far end an EOF, and leaves its reply open.
func (st *Stream) CloseWrite() error {
	s := st.session
	s.mu.Lock()
	defer s.unlock()
	switch {
	case st.closed:
		return net.ErrClosed
	case st.wasCut():
		return st.err
	case st.err != nil:
		return ErrCut
	case !st.writeEnded:
		st.writeEnded, st.last = true, kindEnd
		st.writer.wake.Broadcast()
		st.flushed()
	}
	return nil
}

// Close delivers what was written, and fails the far end's writes. It does not wait.
func (st *Stream) Close() error {
	st.session.mu.Lock()
	defer st.session.unlock()
	return st.close(kindClose)
}

// Reset shows the far end an error. The gateway's comes behind what the target had sent.
func (st *Stream) Reset() { st.Cut(nil) }

// Cut is Reset for a reason of the gateway's own, if why is set.
func (st *Stream) Cut(why *Refusal) {
	s := st.session
	s.mu.Lock()
	defer s.unlock()
	if !st.closed {
		st.why = why
	}
	if s.server == nil && !st.closed {
		st.out.clear(s.budget)
	}
	_ = st.close(kindCut)
}

func (st *Stream) close(last kind) error {
	if st.closed {
		return net.ErrClosed
	}
	st.closed, st.onCut = true, nil
	st.in.clear(st.session.budget)
	for _, d := range []*side{&st.reader, &st.writer} {
		d.setDeadline(time.Time{})
		d.wake.Broadcast()
	}
	if st.err == nil {
		st.last = last
		st.flushed()
	}
	return nil
}

// Peer tells a far end that has closed from one that has half-closed.
func (st *Stream) Peer() sock.Peer {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	return sock.Peer{Known: true, Gone: st.err != nil}
}

// WasReset reports that the stream has ended in any way but an orderly close.
func (st *Stream) WasReset() bool {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	return st.wasCut()
}

// SetDeadline implements net.Conn.
func (st *Stream) SetDeadline(t time.Time) error { return st.setDeadline(t, &st.reader, &st.writer) }

// SetReadDeadline implements net.Conn.
func (st *Stream) SetReadDeadline(t time.Time) error { return st.setDeadline(t, &st.reader) }

// SetWriteDeadline implements net.Conn.
func (st *Stream) SetWriteDeadline(t time.Time) error { return st.setDeadline(t, &st.writer) }

func (st *Stream) setDeadline(t time.Time, sides ...*side) error {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	if st.closed {
		return net.ErrClosed
	}
	for _, d := range sides {
		d.setDeadline(t)
	}
	return nil
}

// LocalAddr implements net.Conn. It is that of the session's first transport.
func (st *Stream) LocalAddr() net.Addr { return st.session.local }

// RemoteAddr implements net.Conn, in the same way.
func (st *Stream) RemoteAddr() net.Addr { return st.session.remote }
