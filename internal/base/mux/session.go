package mux

import (
	"context"
	"errors"
	"math"
	"net"
	"sync"
	"time"
)

// Session is what a sidecar and a gateway know of their streams.
type Session struct {
	// Set before the session is shared. One of client and server is nil.
	client               *Client
	server               *Server
	budget               *Budget
	id                   sessionID
	key                  key
	place                Place
	number               int
	maxCredit, maxFlight int
	local, remote        net.Addr
	done                 chan struct{}
	began                time.Time
	release              func() // of what [Server.Admit] has taken

	mu         sync.Mutex
	name       string // the peer's
	nextTarget string // from a note
	streams    map[uint32]*Stream
	grown      map[*Stream]struct{} // whose window is not the first
	nextID     uint32
	turns      turns
	requests   []request
	news       []func() // to call once mu is released
	scratch    []byte
	// frame is the head of the one being read, and its body unless that is data.
	frame     []byte
	frameLeft int

	// log holds the frames from offset acked on. Those before owed matter to some stream.
	log                   queue
	acked, owed, received uint64
	credit                int // the peer's, beyond acked
	flightLoan            int // covers what log has beyond ownFlight

	transport  *transport // nil while there is none
	transports uint64     // the last claim's number
	attached   time.Time
	roundTrip  time.Duration
	health

	closing, leaving bool // Close was called; the goodbye is in the log
	err              error
	harmful          bool // err has cut streams, or is the peer's fault
}

// request is a stream that the gateway has yet to be told of.
type request struct {
	stream *Stream
	Request
}

func newSession(conn net.Conn, budget *Budget, wide bool) *Session {
	most := maxFlight
	if wide {
		most = wideFlight
	}
	return &Session{
		budget: budget, maxCredit: most, maxFlight: most, credit: firstFlight,
		local: conn.LocalAddr(), remote: conn.RemoteAddr(), done: make(chan struct{}),
		streams: map[uint32]*Stream{}, grown: map[*Stream]struct{}{}, nextID: 1, began: time.Now(),
	}
}

// unlock releases mu, and then makes the calls that must not be made under it.
func (s *Session) unlock() {
	requests, news := s.requests, s.news
	s.requests, s.news = nil, nil
	s.mu.Unlock()
	for _, r := range requests {
		s.server.Accept(r.stream, r.Request)
	}
	for _, tell := range news {
		tell()
	}
}

func (s *Session) logEnd() uint64 { return s.acked + uint64(s.log.len) }

// idle reports that no stream would notice if the session ended.
func (s *Session) idle() bool { return len(s.streams) == 0 && s.acked >= s.owed }

// Open asks the gateway to connect to address. It does not wait: [Stream.Await]
// does, and what is written before that travels with the request. target, if set, is the name that led to address.
func (s *Session) Open(address, target string) (*Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.unusable(); err != nil {
		return nil, err
	}
	st := s.newStream(s.nextID)
	s.nextID += 2
	s.sendNote(topicTarget, target)
	s.send(st, kindOpen, []byte(address))
	st.introduced = true
	st.headStart()
	s.tickWithin(slowAnswer)
	return st, nil
}

// Usable reports whether the session takes new streams.
func (s *Session) Usable() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unusable() == nil
}

// InUse reports whether any stream has yet to be closed at this end.
func (s *Session) InUse() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, st := range s.streams {
		if !st.closed {
			return true
		}
	}
	return false
}

func (s *Session) unusable() error {
	switch {
	case s.err != nil:
		return lost(s.err)
	case s.closing || s.nextID == math.MaxUint32:
		return lost(errClosed)
	}
	return s.trouble
}

// Name returns what the peer calls itself. A sidecar may have no name.
func (s *Session) Name() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.name
}

// Place returns the gateway's.
func (s *Session) Place() Place { return s.place }

// Number counts a gateway's sessions from 1, for its log.
func (s *Session) Number() int { return s.number }

// RoundTrip returns about how long the peer takes to answer.
func (s *Session) RoundTrip() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.roundTrip
}

// LatestRoundTrip is RoundTrip with the time that was last spent in queues.
func (s *Session) LatestRoundTrip() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.transport == nil {
		return s.roundTrip
	}
	return s.transport.flight.latest
}

// Done is closed when the session has ended.
func (s *Session) Done() <-chan struct{} { return s.done }

// Close ends the session once its streams have, and all that they sent has arrived. It does not wait.
func (s *Session) Close() {
	s.mu.Lock()
	defer s.unlock()
	s.close()
}

func (s *Session) close() {
	s.tickWithin(restingBeat)
	s.closing = true
	if s.transport == nil && s.idle() {
		s.end(errClosed)
	} else if s.transport != nil {
		s.transport.ask(time.Now())
	}
}

// sayGoodbye has the peer end the session. Konnectivity loses no byte, and
// cannot deadlock, if the agent's side closes first.
func (s *Session) sayGoodbye() {
	if s.closing && !s.leaving && s.idle() && s.transport != nil {
		s.leaving = true
		s.record(s.head(0, kindGoodbye, 0))
	}
}

// Shutdown is Close, and cuts the streams that are left when ctx ends. It returns when the session has ended.
func (s *Session) Shutdown(ctx context.Context) {
	s.Close()
	select {
	case <-s.done:
	case <-ctx.Done():
		s.Abort()
	}
}

// Abort ends the session at once, and cuts its streams. The peer learns it when it tries to resume, or gives up.
func (s *Session) Abort() {
	s.mu.Lock()
	defer s.unlock()
	s.end(errClosed)
}

func (s *Session) end(cause error) {
	if s.err != nil {
		return
	}
	s.err = cause
	s.harmful = errors.Is(cause, ErrProtocol)
	s.detach()
	s.stopWatching()
	for _, st := range s.streams {
		s.harmful = s.harmful || st.begun && (!st.closed || st.out.len > 0) // one that has not begun goes another way
		st.finish(lost(cause))
	}
	if stranded := int64(s.flightLoan); stranded > 0 && s.server != nil && errors.Is(cause, ErrSilent) {
		s.budget.stranded.Add(stranded)
		time.AfterFunc(strandedFor, func() { s.budget.stranded.Add(-stranded) })
	}
	s.log.clear(s.budget)
	s.settleFlight()
	s.turns = turns{}
	if s.server != nil {
		s.news = append(s.news, func() { s.server.forget(s) })
	}
	close(s.done)
}

// Err returns why the session has ended, if that cut a stream or the peer broke the protocol.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.harmful {
		return nil
	}
	return s.err
}
