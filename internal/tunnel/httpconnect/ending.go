package httpconnect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/tunnel/server"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

// A server that is told to stop ends its streams just as their targets would. So
// an EOF is believed only once that very server has been seen to go on.
const (
	// settle is how long a server that stops may still take connections. Streams that end within it share a search.
	settle = 25 * time.Millisecond
	// A search stands for young streams for so long: few are caught by a stop, and they end all the time.
	young       = time.Second
	searchLimit = 5 * time.Second
)

// stream is a connection to a target.
type stream struct {
	sock.Prefixed
	// end returns io.EOF if the target has closed, and else what has cut the stream.
	end func() error
}

func (c *Client) newStream(conn net.Conn, r *wire.Reply, host string) stream {
	replica, opened := server.ReplicaOf(conn), time.Now()
	return stream{sock.Prefixed{Conn: c.closing.Wrap(r.Stream(conn))}, sync.OnceValue(func() error { return c.explainEOF(replica, host, opened) })}
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.Prefixed.Read(p)
	if errors.Is(err, io.EOF) {
		err = s.end()
	}
	return n, err
}

func (s *stream) WriteTo(w io.Writer) (int64, error) {
	n, err := s.Prefixed.WriteTo(w)
	if err == nil {
		err = sock.IgnoreEOF(s.end())
	}
	return n, err
}

// search is one look for a server. done is closed once cut is set, or known to be nil.
type search struct {
	asked time.Time
	old   int // of the streams that share it; under the Client's mu
	done  chan struct{}
	cut   error
}

func (c *Client) explainEOF(replica *server.Replica, host string, opened time.Time) error {
	c.mu.Lock()
	s, isOld := c.search, time.Since(opened) > young
	recent := s != nil && time.Since(s.asked) < young
	cut := recent && deadline.IsClosed(s.done) && s.cut != nil
	switch {
	case recent && time.Since(s.asked) < settle, cut && opened.Before(s.asked):
	case recent && !cut && !isOld:
		c.mu.Unlock()
		return io.EOF
	default:
		s = &search{asked: time.Now(), done: make(chan struct{})}
		c.search = s
		time.AfterFunc(2*settle, func() {
			s.cut = c.lookFor(s, replica, host)
			close(s.done)
		})
	}
	if isOld {
		s.old++
	}
	c.mu.Unlock()
	<-s.done
	return cmp.Or(s.cut, io.EOF)
}

func (c *Client) lookFor(s *search, replica *server.Replica, host string) error {
	ctx, cancel := context.WithTimeout(context.Background(), searchLimit)
	defer cancel()
	conn, err := c.server.Find(ctx, replica)
	if errors.Is(err, wire.ErrTLS) || errors.Is(err, syscall.EMFILE) {
		return nil // that is this side's doing
	} else if err != nil {
		return fmt.Errorf("%w: its Konnectivity server has gone: %v", io.ErrUnexpectedEOF, err) //nolint:errorlint // an EOF in it must not pass for the stream's
	}
	defer conn.Close()
	c.mu.Lock()
	many := s.old > 1
	c.mu.Unlock()
	// An agent's end looks the same too. That shows only if it was the last, and is worth a probe only if several streams have ended.
	ctx, cancel = context.WithTimeout(ctx, young/2)
	defer cancel()
	if many && errors.Is(probe(ctx, conn, host), wire.ErrNoAgent) {
		return fmt.Errorf("%w: its Konnectivity agent has gone", io.ErrUnexpectedEOF)
	}
	return nil
}
