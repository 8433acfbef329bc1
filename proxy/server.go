package proxy

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// ErrServerClosed is what [Server.Serve] returns after Shutdown.
var ErrServerClosed = errors.New("the proxy server is closed")

// maxRefusals bounds the clients beyond MaxConnections that are being told so.
const maxRefusals = 256

// Server serves SOCKS5, HTTP CONNECT and plain HTTP proxy requests on one
// port. It asks for no credentials. Set the fields before Serve.
type Server struct {
	// Dialer is required. The Server does not close it.
	Dialer *Dialer
	// MaxConnections bounds the open client connections. Zero is 16384.
	MaxConnections int
	// MaxHeaderBytes bounds a request's head. Zero is 64 KiB.
	MaxHeaderBytes int
	// HandshakeTimeout is how long a client has to say where it wants to go. Zero is 10 s.
	HandshakeTimeout time.Duration
	// StallTimeout is how long a client may take no byte while data waits. Zero is 10 s.
	StallTimeout time.Duration

	setup     sync.Once
	forwarder *forwarder
	// dials ends when Shutdown runs out of time.
	dials      context.Context
	abortDials context.CancelFunc

	mu        sync.Mutex
	listeners []net.Listener
	sessions  map[*session]struct{}
	refusals  int
	drained   chan struct{} // non-nil from Shutdown on; closed with the last session
}

func (s *Server) init() {
	s.setup.Do(func() {
		s.MaxConnections = cmp.Or(s.MaxConnections, 16384)
		s.MaxHeaderBytes = cmp.Or(s.MaxHeaderBytes, 64<<10)
		s.HandshakeTimeout = cmp.Or(s.HandshakeTimeout, 10*time.Second)
		s.StallTimeout = cmp.Or(s.StallTimeout, 10*time.Second)
		s.sessions = map[*session]struct{}{}
		s.dials, s.abortDials = context.WithCancel(context.Background())
		s.forwarder = newForwarder(s)
	})
}

// Serve accepts clients until Shutdown, or until l is closed. It closes l.
// It outlasts other errors, such as running out of descriptors.
func (s *Server) Serve(l net.Listener) error {
	s.init()
	defer l.Close()
	s.mu.Lock()
	s.listeners = append(s.listeners, l)
	s.mu.Unlock()
	complain := rate.Sometimes{Interval: 10 * time.Second}
	for !s.closing() {
		conn, err := l.Accept()
		switch {
		case err == nil:
			if c := s.admit(conn); c != nil {
				go c.serve()
			}
		case !errors.Is(err, net.ErrClosed):
			complain.Do(func() { s.Dialer.log.Error("cannot accept connections; retrying", "error", err) })
			time.Sleep(20 * time.Millisecond)
		case !s.closing():
			return err
		}
	}
	return ErrServerClosed
}

func (s *Server) closing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.drained != nil
}

// admit starts a session, or closes conn and returns nil.
func (s *Server) admit(conn net.Conn) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	full := len(s.sessions)-s.refusals >= s.MaxConnections
	if s.drained != nil || full && s.refusals >= maxRefusals {
		_ = conn.Close()
		return nil
	}
	if full {
		s.refusals++
	}
	c := newSession(s, conn, full)
	s.sessions[c] = struct{}{}
	return c
}

func (s *Server) dismiss(c *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sessions, c)
	if c.surplus {
		s.refusals--
	}
	if s.drained != nil && len(s.sessions) == 0 {
		close(s.drained)
	}
}

// servePinned serves a library caller's stream of class http.
func (s *Server) servePinned(conn net.Conn, decision Decision) {
	s.init()
	if c := s.admit(conn); c != nil {
		c.front = frontLibrary
		c.carry(decision.target(), decision.Class, true, nil)
	}
}

// Shutdown stops accepting, closes idle HTTP connections, and waits for the
// rest to end. If ctx ends first, it resets them and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.init()
	s.mu.Lock()
	if s.drained == nil {
		if s.drained = make(chan struct{}); len(s.sessions) == 0 {
			close(s.drained)
		}
	}
	drained := s.drained
	for _, l := range s.listeners {
		_ = l.Close()
	}
	s.mu.Unlock()
	s.forwarder.http.SetKeepAlivesEnabled(false)
	select {
	case <-drained:
		return nil
	case <-ctx.Done():
	}
	s.abortDials()
	for _, c := range s.snapshot() {
		c.client.Reset()
	}
	// Time for their records to be written.
	select {
	case <-drained:
	case <-time.After(time.Second):
	}
	return ctx.Err()
}

func (s *Server) snapshot() []*session {
	s.mu.Lock()
	defer s.mu.Unlock()
	sessions := make([]*session, 0, len(s.sessions))
	for c := range s.sessions {
		sessions = append(sessions, c)
	}
	return sessions
}

// Len returns the number of client connections.
func (s *Server) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.sessions)
}

// Connections lists the streams and requests in progress, oldest first.
func (s *Server) Connections() []Connection {
	list := []Connection{}
	for _, c := range s.snapshot() {
		if rec := c.record.Load(); rec != nil {
			list = append(list, rec.snapshot())
		}
	}
	slices.SortFunc(list, func(a, b Connection) int { return a.Started.Compare(b.Started) })
	return list
}
