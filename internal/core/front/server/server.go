// Package server accepts clients and reads their handshakes: SOCKS5, HTTP
// CONNECT and plain HTTP proxy requests, all on one port.
package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/front/session"
	"github.com/kegress/kegress/internal/core/front/stream"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/record"
	"github.com/kegress/kegress/internal/core/relay"
	"github.com/kegress/kegress/internal/core/route"
)

// maxRefusals bounds the clients beyond the limit that are being told so.
const maxRefusals = 256

var errDrained = fault.Newf(fault.Kegress, fault.Canceled, "the time to drain ran out")

// Server serves any number of listeners.
type Server struct {
	config         session.Config
	memory         *memory.Budget
	maxConnections int
	drain          context.CancelFunc
	refusing       chan struct{} // has an element for each refusal under way

	mu        sync.Mutex
	listeners []net.Listener
	sessions  map[*session.Session]bool // false for one that is only being refused
	admitted  int
	drained   chan struct{} // non-nil from Shutdown on; closed with the last session
}

// New returns a server. It sets config's Draining.
func New(config session.Config, budget *memory.Budget, maxConnections int) *Server {
	s := &Server{
		config: config, memory: budget, maxConnections: maxConnections,
		refusing: make(chan struct{}, maxRefusals), sessions: map[*session.Session]bool{},
	}
	s.config.Draining, s.drain = context.WithCancel(context.Background())
	return s
}

// Serve accepts clients until l is closed, and closes l. It outlasts other
// errors, such as running out of descriptors. After Shutdown it returns nil.
func (s *Server) Serve(l net.Listener) error { return s.accept(l, nil) }

// Forward is Serve for clients that make no request, and all go to one target.
func (s *Server) Forward(l net.Listener, to target.Target, class route.Class) error {
	return s.accept(l, &stream.Request{Request: path.Request{Target: to}, Class: class})
}

func (s *Server) accept(l net.Listener, forward *stream.Request) error {
	defer l.Close()
	s.mu.Lock()
	s.listeners = append(s.listeners, l)
	s.mu.Unlock()
	complain := rate.Sometimes{Interval: 10 * time.Second}
	for s.config.Draining.Err() == nil {
		conn, err := l.Accept()
		switch {
		case err == nil:
			if h, ok := s.admit(conn); ok {
				go h.serve(forward)
			}
		case !errors.Is(err, net.ErrClosed):
			complain.Do(func() { s.config.Recorder.Log.Error("cannot accept connections; retrying", "error", err) })
			time.Sleep(20 * time.Millisecond)
		case s.config.Draining.Err() == nil:
			return err
		}
	}
	return nil
}

// admit starts a session, or closes conn. While it waits, later clients wait in the listener's queue, where they take nothing.
func (s *Server) admit(conn net.Conn) (h handshake, ok bool) {
	if sock.AmongLast(conn, sock.ForProbes) {
		_ = conn.Close()
		return h, false
	}
	place, full := s.findPlace(conn)
	if full != nil {
		h.overloaded = fault.New(fault.Kegress, fault.Overloaded, full)
		s.refusing <- struct{}{} // each refusal ends within seconds
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.drained != nil {
		s.leave(full == nil)
		place.Release()
		_ = conn.Close()
		return h, false
	}
	h.Session = session.New(&s.config, conn, place, s.dismiss)
	s.sessions[h.Session] = full == nil
	return h, true
}

// findPlace counts a client as admitted, or says why there is no room for it.
func (s *Server) findPlace(conn net.Conn) (*memory.Place, error) {
	if sock.AmongLast(conn, sock.ForRefusals) {
		return nil, syscall.EMFILE
	}
	place, err := s.memory.Await(s.config.Draining, func() time.Duration { return sock.Age(conn) })
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.admitted >= s.maxConnections {
		place.Release()
		return nil, fmt.Errorf("%d connections are open", s.maxConnections)
	}
	s.admitted++
	return place, nil
}

// leave runs with mu held.
func (s *Server) leave(admitted bool) {
	if admitted {
		s.admitted--
	} else {
		<-s.refusing
	}
}

func (s *Server) dismiss(c *session.Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leave(s.sessions[c])
	delete(s.sessions, c)
	if s.drained != nil && len(s.sessions) == 0 {
		close(s.drained)
	}
}

// Shutdown stops accepting, closes idle HTTP connections, and waits for the
// rest to end. If ctx ends first, it resets them and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.drain()
	s.mu.Lock()
	if s.drained == nil {
		s.drained = make(chan struct{})
		if len(s.sessions) == 0 {
			close(s.drained)
		}
	}
	drained := s.drained
	for _, l := range s.listeners {
		_ = l.Close()
	}
	s.mu.Unlock()
	defer relay.EndBetweenCalls(ctx, s.clients, errDrained)()
	select {
	case <-drained:
		return nil
	case <-ctx.Done():
	}
	for _, c := range s.clients() {
		c.Abort(errDrained)
	}
	// Time for their records to be written.
	select {
	case <-drained:
	case <-time.After(time.Second):
	}
	return ctx.Err()
}

func (s *Server) clients() (all []*relay.Client) {
	for _, c := range s.snapshot() {
		all = append(all, c.Client)
	}
	return all
}

func (s *Server) snapshot() []*session.Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.sessions))
}

// Len returns the number of client connections.
func (s *Server) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.sessions)
}

// Records lists the streams and requests in progress, oldest first.
func (s *Server) Records() []record.Snapshot {
	list := []record.Snapshot{}
	for _, c := range s.snapshot() {
		if rec := c.Current(); rec != nil {
			list = append(list, rec.Snapshot())
		}
	}
	slices.SortFunc(list, func(a, b record.Snapshot) int { return a.Started.Compare(b.Started) })
	return list
}
