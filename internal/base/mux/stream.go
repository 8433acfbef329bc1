package mux

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
)

// Stream is a net.Conn with a half-close. Only an orderly close at the far end gives an EOF.
type Stream struct {
	session        *Session
	id             uint32
	begun          bool // the peer's first frame has come
	introduced     bool // this end has sent its own
	readEnded      bool // all of the peer's data has come
	writeEnded     bool
	closed         bool
	listed         bool          // in turns
	last           kind          // to send behind out, if not zero
	askedAt        time.Duration // since the session began; zero unless it waits for its first answer
	why            *Refusal      // the body of its kindCut
	err            error         // why the stream has left its session
	onCut          func(error)
	reader, writer side
	writeMu        sync.Mutex

	sending
	receiving
}

func (s *Session) newStream(id uint32) *Stream {
	st := &Stream{
		session: s, id: id,
		sending:   sending{peerWindow: firstWindow},
		receiving: receiving{window: firstWindow, widest: firstWindow},
	}
	st.reader.wake.L = &s.mu
	st.writer.wake.L = &s.mu
	s.streams[id] = st
	return st
}

// finish takes the stream out of its session. What has arrived can still be read.
func (st *Stream) finish(err error) {
	s := st.session
	if st.err != nil {
		return
	}
	st.err = err
	st.last = 0
	delete(s.streams, st.id)
	delete(s.grown, st)
	st.out.clear(s.budget)
	st.settle()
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
	if st.out.len > 0 {
		return
	}
	st.confirmShrinks()
	last := st.last
	if last == 0 {
		return
	}
	st.last = 0
	st.session.send(st, last, st.why.bytes())
	if last != kindEnd {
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
		st.introduced = true
		st.flushed()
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

// Hurry marks a stream whose client now waits for its first answer, as a login's does. If the session stops before
// that has come, the stream fails within seconds, so that its user can try again. Any other waits for [MaxPause].
func (st *Stream) Hurry() {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	st.askedAt = max(time.Since(st.session.began), 1)
}

// Unanswered returns for how long nothing has come since Hurry, or zero.
func (st *Stream) Unanswered() time.Duration {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	if st.askedAt == 0 {
		return 0
	}
	return time.Since(st.session.began) - st.askedAt
}

// OnCut has f called once if the stream ends in any way but an orderly close. f must not wait.
func (st *Stream) OnCut(f func(error)) {
	s := st.session
	s.mu.Lock()
	defer s.unlock()
	st.onCut = f
	if st.wasCut() {
		err := st.err
		s.news = append(s.news, func() { f(err) })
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
		st.writeEnded = true
		st.last = kindEnd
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
	st.closed = true
	st.onCut = nil
	st.in.clear(st.session.budget)
	st.settle()
	delete(st.session.grown, st)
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
