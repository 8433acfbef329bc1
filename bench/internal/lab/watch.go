package lab

import (
	"io"
	"slices"
	"sync"
	"time"
)

// watchedHead is how much of each connection a Watch keeps.
const watchedHead = 16 << 10

// Watch records the connections that some servers accept from its start on. It is
// the target's own count of what a proxy sent; the journal's Arrivals count the requests.
type Watch struct {
	slow time.Duration

	mu          sync.Mutex
	connections []*Connection
}

// Connection is what a server has read from one client, before any TLS is taken off.
type Connection struct {
	Bytes int64
	// Head is the first 16 KiB of them.
	Head []byte
	// Closed says that the server has closed it, as it does once the client has.
	Closed bool
}

// Watch starts to watch the server, in place of any earlier Watch. The server
// then takes slow to act on each connection's first bytes.
func (s *Server) Watch(slow time.Duration) *Watch {
	w := &Watch{slow: slow}
	s.watch.Store(w)
	return w
}

// Watch is [Server.Watch] for a service, at all its ports and by every way.
func (l *Lab) Watch(service Service, slow time.Duration) *Watch {
	w := &Watch{slow: slow}
	for _, s := range l.originServers[service] {
		s.watch.Store(w)
	}
	return w
}

// Connections returns them as they are now, in the order in which they were accepted.
func (w *Watch) Connections() (all []Connection) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range w.connections {
		all = append(all, Connection{c.Bytes, slices.Clone(c.Head), c.Closed})
	}
	return all
}

// watchedConn is a connection of a server that is watched.
type watchedConn struct {
	trackedConn
	watch *Watch
	seen  *Connection
}

func (w *Watch) add(conn trackedConn) watchedConn {
	w.mu.Lock()
	defer w.mu.Unlock()
	seen := new(Connection)
	w.connections = append(w.connections, seen)
	return watchedConn{conn, w, seen}
}

func (c watchedConn) Read(p []byte) (int, error) {
	n, err := c.trackedConn.Read(p)
	c.watch.mu.Lock()
	first := c.seen.Bytes == 0 && n > 0
	c.seen.Bytes += int64(n)
	c.seen.Head = append(c.seen.Head, p[:min(n, watchedHead-len(c.seen.Head))]...)
	c.watch.mu.Unlock()
	if first {
		time.Sleep(c.watch.slow)
	}
	return n, err
}

// WriteTo keeps io.Copy from going round Read.
func (c watchedConn) WriteTo(w io.Writer) (int64, error) { return io.Copy(w, struct{ io.Reader }{c}) }

func (c watchedConn) Close() error {
	c.watch.mu.Lock()
	c.seen.Closed = true
	c.watch.mu.Unlock()
	return c.trackedConn.Close()
}
