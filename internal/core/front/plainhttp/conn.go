// Package plainhttp serves plain HTTP requests.
//
// A client's connection owns its upstream connections, so no client can inherit
// another's login, and each sees what it would have seen without kegress: the
// far end's early reply, or its close. No request is ever sent twice.
//
// It runs without net/http's Server and Transport, which share and retry
// connections, and answer some requests on their own.
package plainhttp

import (
	"bytes"
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/front/session"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/policy"
)

const (
	// idleTimeout is longer than Go clients keep a connection to a proxy.
	idleTimeout = 2 * time.Minute
	// maxUpstreams bounds what one client keeps. Go sends all origins' requests on one connection.
	maxUpstreams = 8
	// restingCost is what each but the first takes. It has nothing in its socket.
	restingCost = 64 << 10
)

// Stream is a connection that was opened to one target, and so carries requests
// in origin form. They go to that target, whatever their Host fields say.
type Stream struct {
	Policy *policy.Policy
	Target target.Target
	// Dialled, if set, is a connection that a plan with that Key has made already.
	Dialled path.Conn
	Key     policy.Key
}

// conn is one client's connection.
type conn struct {
	*session.Session
	stream    *Stream     // nil for a client that knows it speaks to a proxy
	upstreams []*upstream // the last used is last
	// extra is how many more than one of them its place has borrowed for.
	extra int

	mu   sync.Mutex
	idle bool      // the client is being waited for
	last *upstream // carried the last request
}

// Serve serves requests and ends s. But if a proxy's client goes on to a
// CONNECT, it returns true, with that head pending and s still open.
func Serve(s *session.Session, stream *Stream) (connect bool) {
	c := &conn{Session: s, stream: stream}
	if stream != nil && stream.Dialled.Conn != nil {
		c.keep(newUpstream(stream.Key, stream.Dialled, s.Client))
	}
	defer context.AfterFunc(s.Draining, func() { c.interrupt(nil) })()
	defer s.Client.Place().Hold()() // the upstreams are closed after the session has ended
	defer c.closeUpstreams()
	for c.awaitRequest() {
		_ = s.Client.SetReadDeadline(time.Now().Add(s.HandshakeTimeout))
		head, failure := s.AwaitHead()
		if failure != nil {
			s.Fail(failure, failure.HTTPReply(""))
			return false
		}
		if stream == nil && strings.HasPrefix(string(head), http.MethodConnect+" ") {
			return true
		}
		_ = s.Client.SetReadDeadline(time.Time{})
		if !(&exchange{conn: c}).serve(head) {
			return false
		}
	}
	if c.last != nil && c.last.broke() {
		s.Reset()
	} else {
		s.Close()
	}
	return false
}

// awaitRequest waits for a request's first byte. It gives up when the far end
// of the last request closes, as the client's own connection would have.
func (c *conn) awaitRequest() bool {
	var limit time.Time // an open stream may be idle for any length of time
	if c.stream == nil {
		limit = time.Now().Add(idleTimeout)
	}
	for {
		// RFC 9112 has a server skip empty lines before a request.
		c.Client.Discard(len(c.Client.Pending) - len(bytes.TrimLeft(c.Client.Pending, "\r\n")))
		if len(c.Client.Pending) > 0 {
			return true
		}
		_ = c.Client.SetReadDeadline(limit)
		c.setIdle(true)
		over := c.Draining.Err() != nil || c.last != nil && deadline.IsClosed(c.last.closed) || c.Client.Fill() != nil
		c.setIdle(false)
		if over {
			return false
		}
	}
}

func (c *conn) setIdle(idle bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle = idle
}

// interrupt ends awaitRequest, if u is nil or carried the last request.
func (c *conn) interrupt(u *upstream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle && (u == nil || u == c.last) {
		_ = c.Client.SetReadDeadline(deadline.Past)
	}
}

func (c *conn) setLast(u *upstream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = u
}

// take returns the open upstream for key, or nil.
func (c *conn) take(key policy.Key) *upstream {
	i := slices.IndexFunc(c.upstreams, func(u *upstream) bool { return u.key == key })
	if i < 0 {
		return nil
	}
	u := c.upstreams[i]
	c.upstreams = slices.Delete(c.upstreams, i, i+1)
	if !u.claim() {
		return nil
	}
	return u
}

func (c *conn) keep(u *upstream) {
	if len(c.upstreams) > c.extra && !c.borrowForUpstream() {
		_ = c.upstreams[0].Close()
		c.upstreams = slices.Delete(c.upstreams, 0, 1)
	}
	c.upstreams = append(c.upstreams, u)
	u.rest(func() { c.interrupt(u) })
}

func (c *conn) borrowForUpstream() bool {
	place := c.Client.Place()
	if c.extra+1 == maxUpstreams || place.Limited() && !place.Borrow(&place.Budget().Buffers, restingCost) {
		return false
	}
	c.extra++
	return true
}

func (c *conn) closeUpstreams() {
	for _, u := range c.upstreams {
		_ = u.Close()
	}
}
