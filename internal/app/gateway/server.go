// Package gateway is "kegress gateway": it runs in the data plane, and connects
// each stream of a sidecar's session to the address that it names.
package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/kegress/kegress/internal/app/gateway/attach"
	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/core/relay"
)

const (
	// maxGreeting bounds the connections that are not yet transports. The oldest gives way,
	// so that strangers who say nothing cannot keep a sidecar out.
	maxGreeting = 256
	// goodbyeTimeout is how long sidecars have to take the last frames.
	goodbyeTimeout = 2 * time.Second
	// idleDrain ends a drain in which no stream has moved a byte for so long. A pool would keep its own for ever.
	idleDrain = 45 * time.Second
)

// Server decides nothing. Set the fields before Serve.
type Server struct {
	// Translate, if set, changes the address that is dialled.
	Translate               func(address string) string
	MaxSessions, MaxStreams int
	// Name is shown to sidecars.
	Name  string
	Place mux.Place
	// TLS returns the settings for a new connection. Nil is no TLS.
	TLS     func() *tls.Config
	Budget  *mux.Budget
	Memory  *memory.Budget
	Log     *slog.Logger
	Metrics *Metrics

	sessions mux.Server
	// Set by Run: both bound the lines of the log.
	refusals, cuts rate.Sometimes
	moved          atomic.Bool // a byte has, since the drain last looked
	greeters       sync.WaitGroup

	mu       sync.Mutex
	listener net.Listener
	greeting []net.Conn // oldest first
	streams  map[*relay.Client]struct{}
	// A gateway that is draining still listens, since its sessions may have to resume.
	draining, stopped bool
	standingBy        bool
}

// Start accepts transports until Shutdown has ended, and closes l.
func (s *Server) Start(l net.Listener) {
	s.listener = l
	_, attached := l.(*attach.Listener)
	s.sessions = mux.Server{
		Budget: s.Budget, Wide: attached, MaxSessions: s.MaxSessions, Name: s.Name, Place: s.Place,
		Accept: s.accept, Admit: s.admitSession, Ended: s.ended,
	}
	s.greeters.Go(func() {
		for {
			conn, err := l.Accept()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				time.Sleep(20 * time.Millisecond) // as when out of descriptors
			default:
				s.admit(conn)
			}
		}
	})
}

func (s *Server) admit(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped || sock.AmongLast(conn, sock.ForProbes) {
		_ = conn.Close()
		return
	}
	s.greeting = append(s.greeting, conn)
	if len(s.greeting) > maxGreeting {
		_ = s.greeting[0].Close()
		s.greeting = slices.Delete(s.greeting, 0, 1)
	}
	s.greeters.Go(func() {
		s.greet(conn)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.greeting = slices.DeleteFunc(s.greeting, func(c net.Conn) bool { return c == conn })
	})
}

func (s *Server) greet(conn net.Conn) {
	log := s.Log.With("client", conn.RemoteAddr().String())
	var err error
	if s.TLS != nil {
		conn, err = mux.Secure(context.Background(), conn, tls.Server, s.TLS())
	}
	var session *mux.Session
	var resumed bool
	if err == nil {
		session, resumed, err = s.sessions.Attach(conn)
	}
	switch {
	case resumed:
		s.Metrics.resumptions.Inc()
		log.Debug("session resumed", "session", session.Number())
	case err == nil:
		s.Metrics.sessions.Inc()
		log.Debug("session began", "session", session.Number())
	case !mux.IsAbandoned(err):
		s.refusals.Do(func() { log.Warn("refused a session", "error", err) })
	}
}

// admitSession takes two streams' places, for what a session has on its way without a loan.
func (s *Server) admitSession() (release func(), _ error) {
	if s.Len() >= s.MaxStreams {
		return nil, errMaxStreams
	}
	first, err := s.Memory.Admit()
	if err != nil {
		return nil, err
	}
	second, err := s.Memory.Admit()
	if err != nil {
		first.Release()
		return nil, err
	}
	return func() {
		first.Release()
		second.Release()
	}, nil
}

func (s *Server) ended(session *mux.Session) {
	s.Metrics.sessions.Dec()
	if err := session.Err(); err != nil {
		s.Log.Warn("session ended", "session", session.Number(), "sidecar", session.Name(), "reason", err)
	} else {
		s.Log.Debug("session ended", "session", session.Number())
	}
}

// Shutdown refuses new sessions and streams, and waits for the open streams
// until ctx ends or all are idle. It resets the rest, and reports whether there were none.
func (s *Server) Shutdown(ctx context.Context) (drained bool) {
	s.mu.Lock()
	s.draining = true
	s.offer()
	s.mu.Unlock()
	s.sessions.Drain()
	defer relay.EndBetweenCalls(ctx, s.clients, errStopped)()
	for lastMoved := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if s.moved.Swap(false) {
			lastMoved = time.Now()
		}
		drained = s.isDrained()
		if drained || ctx.Err() != nil || time.Since(lastMoved) > idleDrain {
			break
		}
	}
	s.abortStreams()
	goodbye, cancel := context.WithTimeout(context.Background(), goodbyeTimeout)
	defer cancel()
	s.sessions.Shutdown(goodbye)
	s.mu.Lock()
	s.stopped = true
	for _, conn := range s.greeting {
		_ = conn.Close()
	}
	s.mu.Unlock()
	_ = s.listener.Close()
	s.greeters.Wait()
	return drained
}

// isDrained also waits for the last bytes of streams that are over here, which may need a new transport.
func (s *Server) isDrained() bool { return s.Len() == 0 && s.sessions.Idle() }
