package proxy

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/core/front/server"
	"github.com/kegress/kegress/internal/core/route"
)

// ErrServerClosed is what [Server.Serve] returns after Shutdown.
var ErrServerClosed = errors.New("the proxy server is closed")

const (
	defaultMaxHeaderBytes = 64 << 10
	defaultTimeout        = 10 * time.Second
)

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
	// StallTimeout is how long a client may take no byte while data waits for it
	// in Konnectivity, where that holds up other streams. Zero is 10 s, and less is never.
	StallTimeout time.Duration

	setup  sync.Once
	server *server.Server
	_      [0]func() // not comparable, so that fields can be added
}

func (s *Server) running() *server.Server {
	s.setup.Do(func() {
		c := s.Dialer.sessions()
		c.MaxHeaderBytes, c.HandshakeTimeout = cmp.Or(s.MaxHeaderBytes, c.MaxHeaderBytes), cmp.Or(s.HandshakeTimeout, c.HandshakeTimeout)
		c.StallTimeout = max(0, cmp.Or(s.StallTimeout, defaultTimeout))
		s.server = server.New(c, s.Dialer.core().Memory(), cmp.Or(s.MaxConnections, 16384))
	})
	return s.server
}

// Serve accepts clients until Shutdown, or until l is closed. It closes l.
// It outlasts other errors, such as running out of descriptors. l may be a TLS listener.
func (s *Server) Serve(l net.Listener) error { return cmp.Or(s.running().Serve(l), ErrServerClosed) }

// Forward is Serve for clients that know no proxy. Each is carried to one
// target, a URL or "host:port", by its usual route, and sees a failure as a reset.
func (s *Server) Forward(l net.Listener, rawURL string) error {
	to, class, err := route.ParseURL(rawURL)
	if err != nil {
		return errors.Join(&Error{HopClient, BadRequest, err}, l.Close())
	}
	return cmp.Or(s.running().Forward(l, to, class), ErrServerClosed)
}

// Shutdown stops accepting, closes idle HTTP connections, and waits for the
// rest to end. If ctx ends first, it resets them and returns ctx's error. If its deadline is
// a minute or more away, the last 30 s end each TLS stream with its next answer.
func (s *Server) Shutdown(ctx context.Context) error { return s.running().Shutdown(ctx) }

// Len returns the number of client connections.
func (s *Server) Len() int { return s.running().Len() }

// Connection describes a stream or request in progress, as /connections shows it.
type Connection struct {
	// Front is "socks5", "connect", "http" or "forward".
	Front string `json:"front"`
	// Client is the client's address.
	Client string `json:"client"`
	// Target is the "host:port" that the client asked for.
	Target string `json:"target"`
	// Class and Route are as in its [Decision].
	Class Class `json:"class"`
	Route Route `json:"route"`
	// Address is what was dialled: the target's or its proxy's. It is empty during the dial.
	Address string `json:"address"`
	// Started is when it began.
	Started time.Time `json:"started"`
	// Sent and Received count the bytes to and from the target so far.
	Sent     int64 `json:"sent"`
	Received int64 `json:"received"`
}

// Connections lists the streams and requests in progress, oldest first.
func (s *Server) Connections() []Connection {
	records := s.running().Records()
	connections := make([]Connection, len(records))
	for i, r := range records {
		connections[i] = Connection(r)
	}
	return connections
}
