package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/tunnel/wire"
)

// maxSearch connections miss one replica of three once in 400,000 searches.
const maxSearch = 32

// Replica is one of the servers behind the address. It is known by a session ticket, which no other can read.
type Replica struct {
	met    time.Time
	ticket atomic.Pointer[tls.ClientSessionState]
}

type replicaConn struct {
	*wire.TLSConn
	replica *Replica
}

// ReplicaOf returns nil for a connection without TLS.
func ReplicaOf(conn net.Conn) *Replica {
	if c, ok := conn.(*replicaConn); ok {
		return c.replica
	}
	return nil
}

// tickets is one connection's session cache. Its replica is the one that is offered, and then the one that has answered.
type tickets struct {
	server  *Server
	replica *Replica
}

func (t *tickets) config() *tls.Config {
	config := t.server.tls.Clone()
	config.ClientSessionCache = t
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if !state.DidResume {
			t.replica = &Replica{met: time.Now()}
		}
		if verify := t.server.tls.VerifyConnection; verify != nil {
			return verify(state)
		}
		return nil
	}
	return config
}

func (t *tickets) Get(string) (*tls.ClientSessionState, bool) {
	if t.replica == nil {
		return nil, false
	}
	ticket := t.replica.ticket.Load()
	return ticket, ticket != nil
}

func (t *tickets) Put(_ string, ticket *tls.ClientSessionState) {
	if ticket != nil && t.replica.ticket.CompareAndSwap(nil, ticket) {
		t.server.latest.Store(t.replica)
	}
}

// Find returns a new connection to r, or to any server if r cannot be told from the others.
func (s *Server) Find(ctx context.Context, r *Replica) (conn net.Conn, err error) {
	for try := 0; try < maxSearch && ctx.Err() == nil; try++ {
		bounded, cancel := context.WithTimeout(ctx, reconnectTimeout)
		conn, err = s.dial(bounded, r)
		cancel()
		if err != nil {
			continue
		}
		if r == nil || r.ticket.Load() == nil || ReplicaOf(conn) == r {
			return conn, nil
		}
		_ = conn.Close()
	}
	return nil, cmp.Or(err, errors.New("only other servers answer"))
}
