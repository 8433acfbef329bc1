package attach

import (
	"context"
	"sync/atomic"
	"time"

	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"

	"github.com/kegress/kegress/internal/base/sock"
)

// A server that has sent nothing for quietFor is asked for a sign of life, and has as long again to give it.
const quietFor = 4 * time.Second

// heardConn notes that bytes have come.
type heardConn struct {
	sock.Prefixed
	heard atomic.Bool
}

func (c *heardConn) Read(p []byte) (int, error) {
	n, err := c.Prefixed.Read(p)
	if n > 0 {
		c.heard.Store(true)
	}
	return n, err
}

// watch tells, until ctx ends, whether the connection still works. One that is silent is kept until a look finds that server again.
func (s *server) watch(ctx context.Context) {
	ticker := time.NewTicker(quietFor)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		if !s.below.heard.Load() {
			s.ping(ctx)
		}
		if ctx.Err() == nil {
			s.setSilent(!s.below.heard.Swap(false))
		}
	}
}

// ping calls a method that no server has. gRPC itself answers that, and logs nothing. Its own pings must be 30 s apart.
func (s *server) ping(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, quietFor)
	defer cancel()
	_ = s.conn.Invoke(ctx, "/kegress.Gateway/Ping", new(client.Packet), new(client.Packet)) // any answer will do
}

func (s *server) setSilent(silent bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if silent && !s.silent {
		s.Log.Warn("a server does not answer", "server", s.id)
		s.noteLoss()
	}
	s.silent = silent
}
