package mux

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// serverHelloTimeout outlasts a sidecar's whole attempt.
const serverHelloTimeout = attemptTimeout + helloTimeout

var errLateClaim = errors.New("the session has moved on")

// IsAbandoned reports whether a connection has failed only because its other end
// left, as port checks do, and the attempts of a sidecar that another has overtaken.
func IsAbandoned(err error) bool {
	signs := []error{
		errLateClaim, errUnknown, io.EOF, syscall.ECONNRESET, syscall.EPIPE, net.ErrClosed, os.ErrDeadlineExceeded, context.DeadlineExceeded,
	}
	return slices.ContainsFunc(signs, func(left error) bool { return errors.Is(err, left) })
}

// Server is the gateway's end of all its sessions. Set the fields first. Its functions must not wait.
type Server struct {
	Budget      *Budget
	MaxSessions int
	// Wide is set if each transport has a link of its own.
	Wide bool
	// Name is shown to sidecars.
	Name  string
	Place Place
	// Accept is given each new stream. It answers with [Stream.Grant] or [Stream.Refuse].
	Accept func(*Stream, Request)
	// Admit takes the memory that a session needs, and fails if a new one would be of no use.
	Admit func() (release func(), err error)
	// Ended, if set, is told of the end of each session that has had a transport.
	Ended func(*Session)

	mu       sync.Mutex
	sessions map[sessionID]*Session
	begun    int
	draining bool
}

// Attach runs the hellos on conn, and makes it the transport of a new session or of
// one that is resumed. It owns conn, also if it fails.
func (srv *Server) Attach(conn net.Conn) (s *Session, resumed bool, err error) {
	_ = conn.SetDeadline(time.Now().Add(serverHelloTimeout))
	s, number, err := srv.greet(conn)
	if err == nil {
		_ = conn.SetDeadline(time.Time{})
		resumed, err = s.accede(conn, number)
	}
	if err != nil {
		_ = conn.Close()
		return nil, false, err
	}
	return s, resumed, nil
}

// accede moves the session to conn, unless a later transport has it.
func (s *Session) accede(conn net.Conn, number uint64) (resumed bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil || number <= s.transports {
		return false, errLateClaim
	}
	resumed, s.transports = s.transports > 0, number
	s.attach(conn, nil, 0)
	return resumed, nil
}

// greet returns the session that conn claims, and the transport's number.
func (srv *Server) greet(conn net.Conn) (s *Session, number uint64, err error) {
	if _, err := conn.Write(encode(nil, ownHello)); err != nil {
		return nil, 0, err
	}
	if err := readHello(conn); err != nil {
		return nil, 0, err
	}
	q, err := decode[query](conn)
	if err != nil {
		return nil, 0, err
	}
	s, a := srv.answer(conn, q)
	_, err = conn.Write(encode(nil, a))
	if s == nil {
		return nil, 0, cmp.Or(err, refusalOf(a.Status))
	}
	c, err := decode[claim](conn)
	if err == nil && (c.Transport == 0 || !s.key.verify(a.Challenge, c.Transport, c.Proof)) {
		err = fmt.Errorf("%w: it claimed a session without its key", ErrProtocol)
	}
	if err != nil && q.Session == (sessionID{}) {
		s.mu.Lock()
		defer s.unlock()
		if s.transports == 0 {
			s.end(err)
		}
	}
	return s, c.Transport, err
}

func (srv *Server) answer(conn net.Conn, q query) (s *Session, a answer) {
	a.Place = srv.Place
	copy(a.Name[:], srv.Name)
	_, _ = rand.Read(a.Challenge[:])
	if q.Session == (sessionID{}) {
		if s, a.Status = srv.add(conn); s != nil {
			a.Session, a.Key = s.id, s.key
		}
		return s, a
	}
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if s = srv.sessions[q.Session]; s == nil {
		a.Status = statusUnknown
	} else {
		a.Session, a.Key = s.id, s.key.prove(q.Challenge, 0)
	}
	return s, a
}

func (srv *Server) add(conn net.Conn) (*Session, byte) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if srv.draining {
		return nil, statusDraining
	}
	if len(srv.sessions) >= srv.MaxSessions {
		return nil, statusBusy
	}
	release, err := srv.Admit()
	if err != nil {
		return nil, statusBusy
	}
	s := newSession(conn, srv.Budget, srv.Wide)
	s.release = release
	srv.begun++
	s.server, s.number = srv, srv.begun
	_, _ = rand.Read(s.id[:])
	_, _ = rand.Read(s.key[:])
	if srv.sessions == nil {
		srv.sessions = map[sessionID]*Session{}
	}
	srv.sessions[s.id] = s
	return s, statusOK
}

func (srv *Server) forget(s *Session) {
	srv.mu.Lock()
	delete(srv.sessions, s.id)
	srv.mu.Unlock()
	s.release()
	if srv.Ended != nil && s.transports > 0 { // final, since the session has ended
		srv.Ended(s)
	}
}

// Drain refuses new sessions. Those that exist can still resume.
func (srv *Server) Drain() {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	srv.draining = true
}

func (srv *Server) all() []*Session {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	return slices.Collect(maps.Values(srv.sessions))
}

// Idle reports that no session has a stream, or bytes of one on their way.
func (srv *Server) Idle() bool {
	return !slices.ContainsFunc(srv.all(), func(s *Session) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.err == nil && !s.idle()
	})
}

// Shutdown drains, and ends each session as [Session.Shutdown] does.
func (srv *Server) Shutdown(ctx context.Context) {
	srv.Drain()
	var wg sync.WaitGroup
	for _, s := range srv.all() {
		wg.Go(func() { s.Shutdown(ctx) })
	}
	wg.Wait()
}
