package httpconnect

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/sniff"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/tunnel/server"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

// stream is a connection to a target. A server that is told to stop ends it just as the target would.
// TLS and LDAP show their own truncation, so their EOF is passed on. Any other is checked by a search.
type stream struct {
	sock.Prefixed
	// classified is set once the first message to the target has been written, and selfDelimiting if it is of such a protocol.
	classified, selfDelimiting atomic.Bool
	// check returns io.EOF if the target has closed, and else what has cut the stream.
	check func() error
}

func (c *Client) newStream(ctx context.Context, conn net.Conn, r *wire.Reply, host string) *stream {
	ending := ending{replica: server.ReplicaOf(conn), host: host, opened: time.Now()}
	s := &stream{
		Prefixed: sock.Prefixed{Conn: c.closing.Wrap(r.Stream(conn))},
		check:    sync.OnceValue(func() error { return c.searches.explain(ending) }),
	}
	s.classified.Store(dial.IsDecrypted(ctx))
	return s
}

func (s *stream) Write(p []byte) (int, error) {
	// A CONNECT is for a proxy, and the target's protocol follows it.
	if !s.classified.Load() && !bytes.HasPrefix(p, []byte("CONNECT ")) {
		protocol := sniff.Classify(p)
		s.selfDelimiting.Store(protocol == sniff.TLS || protocol == sniff.HTTPS || protocol == sniff.LDAP)
		s.classified.Store(true)
	}
	return s.Conn.Write(p)
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.Prefixed.Read(p)
	if errors.Is(err, io.EOF) {
		err = s.explainEOF()
	}
	return n, err
}

func (s *stream) WriteTo(w io.Writer) (int64, error) {
	n, err := s.Prefixed.WriteTo(w)
	if err == nil {
		err = sock.IgnoreEOF(s.explainEOF())
	}
	return n, err
}

func (s *stream) explainEOF() error {
	if s.selfDelimiting.Load() {
		return io.EOF
	}
	return s.check()
}
