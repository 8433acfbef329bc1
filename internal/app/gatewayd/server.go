// Package gatewayd is "kegress gateway": it runs beside a Konnectivity agent,
// and connects each stream of a sidecar's session to the address that it names.
package gatewayd

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/relay"
)

const (
	// dialTimeout is the agent's own, so that both ways fail alike.
	dialTimeout    = 5 * time.Second
	requestTimeout = 10 * time.Second
	// flushTimeout is how long a target has to take what a session left behind.
	flushTimeout = 30 * time.Second
)

var errStopped = fault.Newf(fault.Gateway, fault.Canceled, "the session has ended")

// Server decides nothing. Set the fields before Serve.
type Server struct {
	// Carrier reaches the targets.
	Carrier                 path.Carrier
	MaxSessions, MaxStreams int
	Log                     *slog.Logger
	Metrics                 *Metrics

	budget mux.Budget
	served sync.WaitGroup

	mu       sync.Mutex
	listener net.Listener
	sessions map[net.Conn]*mux.Session // nil during the hello
	streams  map[*relay.Client]*mux.Session
	draining bool
}

// Serve accepts sessions until Shutdown, and closes l.
func (s *Server) Serve(l net.Listener) {
	defer l.Close()
	s.mu.Lock()
	s.listener, s.sessions, s.streams = l, map[net.Conn]*mux.Session{}, map[*relay.Client]*mux.Session{}
	stopped := s.draining
	s.mu.Unlock()
	for !stopped {
		conn, err := l.Accept()
		switch stopped = errors.Is(err, net.ErrClosed); {
		case err != nil:
			time.Sleep(20 * time.Millisecond) // as when out of descriptors
		case !s.admit(conn):
			_ = conn.Close()
		}
	}
}

func (s *Server) admit(conn net.Conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining || len(s.sessions) >= s.MaxSessions {
		return false
	}
	s.sessions[conn] = nil
	s.served.Go(func() { s.serveSession(conn) })
	return true
}

func (s *Server) serveSession(conn net.Conn) {
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.sessions, conn)
	}()
	session, err := mux.Server(conn, &s.budget)
	if err != nil {
		if errors.Is(err, mux.ErrProtocol) { // anything else is a port check
			s.Log.Warn("refused a session", "client", conn.RemoteAddr().String(), "error", err)
		}
		return
	}
	s.mu.Lock()
	s.sessions[conn] = session
	s.mu.Unlock()
	s.Metrics.sessions.Inc()
	defer s.Metrics.sessions.Dec()
	var streams sync.WaitGroup
	for {
		stream, err := session.Accept()
		if err != nil {
			s.Log.Info("session ended", "client", conn.RemoteAddr().String(), "reason", err)
			break
		}
		streams.Add(1)
		go s.serveStream(session, stream, streams.Done)
	}
	giveUp := time.AfterFunc(flushTimeout, func() { s.abort(session) })
	defer giveUp.Stop()
	streams.Wait()
}

// abort resets the streams of a session, or of all if it is nil.
func (s *Server) abort(of *mux.Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for client, session := range s.streams {
		if of == nil || of == session {
			client.Abort(errStopped)
		}
	}
}

func (s *Server) add(client *relay.Client, session *mux.Session) *mux.Refusal {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.draining:
		return &mux.Refusal{Cause: mux.Draining, Text: "it is shutting down"}
	case len(s.streams) >= s.MaxStreams:
		return &mux.Refusal{Cause: mux.Busy, Text: "it has as many streams as --max-streams allows"}
	}
	s.streams[client] = session
	s.Metrics.streams.Inc()
	return nil
}

func (s *Server) remove(client *relay.Client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.streams[client]; ok {
		delete(s.streams, client)
		s.Metrics.streams.Dec()
	}
}

// Len returns the number of streams.
func (s *Server) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.streams)
}

func (s *Server) serveStream(session *mux.Session, stream *mux.Stream, done func()) {
	client := relay.NewClient(stream, 0)
	ended := func() {
		s.remove(client)
		done()
	}
	var far path.Conn
	refusal := s.add(client, session)
	if refusal == nil {
		far, refusal = s.dial(client.Context(), stream)
	}
	if s.Metrics.dialled(refusal); refusal != nil {
		stream.Refuse(*refusal)
		ended()
		return
	}
	_ = stream.Grant() // the relay reports a failure
	relay.Start(client, far, observer{s.Metrics, ended})
}

func (s *Server) dial(ctx context.Context, stream *mux.Stream) (path.Conn, *mux.Refusal) {
	address, err := stream.Request(requestTimeout)
	var to target.Target
	if err == nil {
		to, err = target.Parse(address)
	}
	if err != nil {
		return path.Conn{}, &mux.Refusal{Text: err.Error()}
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	far, err := s.Carrier.Connect(ctx, to.String(), fault.Target)
	if err != nil {
		return far, refusalOf(fault.Blame(err, fault.Target, fault.Unreachable))
	}
	return far, nil
}

func refusalOf(failure *fault.Error) *mux.Refusal {
	r := &mux.Refusal{Text: failure.Err.Error()}
	lookup, _ := errors.AsType[*net.DNSError](failure)
	switch {
	case lookup != nil && lookup.IsNotFound:
		r.Cause = mux.NoSuchHost
	case failure.Cause == fault.Timeout:
		r.Cause = mux.Timeout
	case failure.Cause == fault.Overloaded:
		r.Cause = mux.Busy
	case lookup == nil && errors.Is(failure, syscall.ECONNREFUSED):
		r.Cause = mux.Refused
	}
	return r
}

// Shutdown refuses new sessions and streams, and waits for the open streams
// until ctx ends. It resets the rest, and reports whether there were none.
func (s *Server) Shutdown(ctx context.Context) (drained bool) {
	s.mu.Lock()
	if s.draining = true; s.listener != nil {
		_ = s.listener.Close()
	}
	s.mu.Unlock()
	for s.Len() > 0 && ctx.Err() == nil {
		time.Sleep(20 * time.Millisecond)
	}
	drained = s.Len() == 0
	s.abort(nil)
	s.mu.Lock()
	for conn, session := range s.sessions {
		if session == nil {
			_ = conn.Close()
		} else {
			go session.Close()
		}
	}
	s.mu.Unlock()
	s.served.Wait()
	return drained
}
