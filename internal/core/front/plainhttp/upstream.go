package plainhttp

import (
	"errors"
	"io"
	"sync/atomic"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/httphead"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/policy"
	"github.com/kegress/kegress/internal/core/relay"
)

// upstream is a connection to an origin or a proxy.
type upstream struct {
	sock.Prefixed
	key    policy.Key
	conn   path.Conn
	client *relay.Client
	// used is set once it has carried a reply.
	used bool

	// Between requests a goroutine waits on it. Whoever comes first unsets resting.
	resting atomic.Bool
	read    chan error    // that goroutine's result, if a request came first; nil if it is not waiting
	closed  chan struct{} // closed if the far end came first, after err is set
	err     error
}

func newUpstream(key policy.Key, conn path.Conn, client *relay.Client) *upstream {
	relay.ResetIfKilled(conn)
	return &upstream{Prefixed: sock.Prefixed{Conn: conn.Conn}, key: key, conn: conn, client: client, closed: make(chan struct{})}
}

func (u *upstream) Write(p []byte) (int, error) { return u.client.Send(u.Conn, p) }
func (u *upstream) Room() int                   { return u.client.SendRoom(u.Conn) }

// rest closes u, and calls closed, if the far end closes or speaks unasked.
func (u *upstream) rest(closed func()) {
	read := make(chan error, 1)
	u.read = read
	u.resting.Store(true)
	go func() {
		err := u.Fill()
		if !u.resting.CompareAndSwap(true, false) {
			read <- err
			return
		}
		u.err = err
		_ = u.Close()
		close(u.closed)
		closed()
	}()
}

// claim takes a resting upstream for a request, unless it has closed.
func (u *upstream) claim() bool { return u.resting.CompareAndSwap(true, false) }

// broke reports whether it ended between requests, and not by an orderly close.
func (u *upstream) broke() bool {
	return deadline.IsClosed(u.closed) && u.err != nil && !errors.Is(u.err, io.EOF)
}

// Close keeps the client's place for as long as the connection lingers.
func (u *upstream) Close() error {
	u.client.CloseFar(u.Conn)
	return nil
}

// usualHead fits a stream's place, with what net/http makes of it.
const usualHead = 16 << 10

// awaitHead reads until a reply's whole head is pending. It calls makeRoom before it reads a long one.
func (u *upstream) awaitHead(makeRoom func() error) (httphead.Head, error) {
	if read := u.read; read != nil {
		u.read = nil
		if err := <-read; err != nil {
			return "", err
		}
	}
	for limit := usualHead; ; limit += usualHead {
		head, err := httphead.AwaitReply(&u.Prefixed, limit)
		if limit == path.MaxReplyHead || !errors.Is(err, httphead.ErrTooLong) {
			return head, err
		}
		u.client.Cover(u.Conn)
		if err := makeRoom(); err != nil {
			return "", err
		}
	}
}
