package lab

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/kegress/kegress/bench/internal/process"
)

// Server is a listener that can be killed and restarted, with all its connections.
type Server struct {
	Address string
	serve   func(net.Listener)
	watch   atomic.Pointer[Watch]

	mu       sync.Mutex
	listener *net.TCPListener // nil while stopped
	conns    map[*net.TCPConn]struct{}
	dropping bool
	accepted int
}

// listen starts a server. An empty address picks one that a restart can have again.
func (l *Lab) listen(address string, serve func(net.Listener)) (*Server, error) {
	if address == "" {
		port, err := process.FreePort()
		if err != nil {
			return nil, err
		}
		address = "127.0.0.1:" + port
	}
	s := &Server{Address: address, serve: serve, conns: map[*net.TCPConn]struct{}{}}
	l.OnClose(s.Stop)
	return s, s.Start()
}

// Start listens again after Stop.
func (s *Server) Start() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var config net.ListenConfig
	config.SetMultipathTCP(false) // it takes no socket filter
	l, err := config.Listen(context.Background(), "tcp", s.Address)
	if err != nil {
		return err
	}
	if s.listener, _ = l.(*net.TCPListener); s.Address != l.Addr().String() {
		s.Address = l.Addr().String()
	}
	go s.serve(trackingListener{s.listener, s})
	return nil
}

// Stop closes the listener and every connection, as the death of a process would.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener != nil {
		_ = s.listener.Close()
		s.listener = nil
	}
	for conn := range s.conns {
		_ = conn.Close()
	}
}

// Count returns how many connections are open, and how many there have been.
func (s *Server) Count() (open, total int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.conns), s.accepted
}

// DropPackets makes the server drop all that arrives, or stop doing so, unknown to its clients.
func (s *Server) DropPackets(drop bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropping = drop
	for conn := range s.conns {
		_ = process.DropPackets(conn, drop) // it may have just closed
	}
	return process.DropPackets(s.listener, drop)
}

// DropOpen is DropPackets for the connections that are open now, as when a NAT forgets them. New ones work.
func (s *Server) DropOpen() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for conn := range s.conns {
		err = cmp.Or(err, process.DropPackets(conn, true))
	}
	return err
}

type trackingListener struct {
	*net.TCPListener
	server *Server
}

func (l trackingListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	s := l.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dropping {
		_ = process.DropPackets(conn, true) // it was waiting to be accepted when that began
	}
	if s.listener != l.TCPListener {
		_ = conn.Close()
		return nil, net.ErrClosed
	}
	s.conns[conn] = struct{}{}
	s.accepted++
	if w := s.watch.Load(); w != nil {
		return w.add(trackedConn{conn, s}), nil
	}
	return trackedConn{conn, s}, nil
}

type trackedConn struct {
	*net.TCPConn
	server *Server
}

func (c trackedConn) Close() error {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	delete(c.server.conns, c.TCPConn)
	return c.TCPConn.Close()
}

// eachConn serves each connection with handle, and then closes it.
func eachConn(handle func(net.Conn)) func(net.Listener) {
	return func(l net.Listener) {
		for {
			conn, err := l.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				time.Sleep(10 * time.Millisecond)
				continue
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}
}

func eachRequest(handler http.HandlerFunc) func(net.Listener) {
	return func(l net.Listener) {
		_ = (&http.Server{Handler: handler, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}).Serve(l)
	}
}

func (l *Lab) withTLS(serve func(net.Listener)) func(net.Listener) {
	return func(listener net.Listener) { serve(tls.NewListener(listener, l.originTLS())) }
}

// resetOnClose has conn's Close send a reset.
func resetOnClose(conn net.Conn) {
	if tcp, ok := conn.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
}

// join copies both ways until either side ends.
func join(a, b net.Conn, fromA io.Reader) {
	go func() {
		_, _ = io.Copy(b, fromA)
		_ = b.Close()
	}()
	_, _ = io.Copy(a, b)
	_ = b.Close()
}

// reserveRefusingPort binds a port without listening, so that it refuses
// connections and no other program can take it.
func (l *Lab) reserveRefusingPort() error {
	syscall.ForkLock.RLock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return err
	}
	l.OnClose(func() { _ = syscall.Close(fd) })
	if err := syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		return err
	}
	bound, err := syscall.Getsockname(fd)
	if address, ok := bound.(*syscall.SockaddrInet4); ok {
		l.refused = fmt.Sprintf("127.0.0.1:%d", address.Port)
	}
	return err
}
