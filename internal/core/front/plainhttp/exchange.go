package plainhttp

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/kegress/kegress/internal/base/httphead"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/policy"
	"github.com/kegress/kegress/internal/core/record"
	"github.com/kegress/kegress/internal/core/relay"
)

// exchange is one request and its reply.
type exchange struct {
	conn *conn
	rec  *record.Record
	// ctx ends, with a *fault.Error as its cause, if the client has failed or left.
	ctx    context.Context
	cancel context.CancelCauseFunc

	request   *request
	upload    *message
	uploaded  chan struct{} // closed once the upload has ended, and the next three are set
	whole     bool          // the far end was sent all of it
	uploadEnd time.Time
	unwatch   func() // ends the watch on the client

	plan     policy.Plan
	upstream *upstream // nil if kegress itself answers
	reply
	// failure came before any reply.
	failure *fault.Error
}

// serve reports whether the connection can take another request. If not, it has ended the session.
func (x *exchange) serve(head httphead.Head) bool {
	c := x.conn
	x.rec = c.Begin()
	x.upload = newMessage(&c.Client.Prefixed, nil)
	defer x.upload.release()
	var err error
	if x.request, err = parseRequest(head, x.upload.in, c.stream); err != nil {
		failure := fault.New(fault.Client, fault.BadRequest, err)
		method, _, _ := strings.Cut(string(head), " ")
		c.Fail(failure, failure.HTTPReply(method))
		return false
	}
	x.upload.unread()
	x.ctx, x.cancel = context.WithCancelCause(c.Client.Context())
	defer x.cancel(nil)
	x.download = newMessage(nil, c.Client)
	defer x.download.release()
	defer x.repayForHead()
	x.watchClient()
	x.failure = x.fetch()
	if x.failure != nil {
		return x.conclude(x.failure)
	}
	x.rec.Answered(x.resp.StatusCode)
	if x.resp.StatusCode == http.StatusSwitchingProtocols {
		x.switchProtocols()
		return false
	}
	return x.conclude(x.sendReply())
}

func (x *exchange) watchClient() {
	x.unwatch = x.conn.Client.Watch(func() { x.cancel(relay.ErrClientGone) })
}

// fetch gets the reply's head.
func (x *exchange) fetch() *fault.Error {
	if x.request.forKegress {
		x.resp, x.reason = x.request.ownReply(), "OK"
		return nil
	}
	if failure := x.connect(); failure != nil {
		return failure
	}
	x.send()
	return x.awaitReply()
}

// connect finds or dials the upstream.
func (x *exchange) connect() (failure *fault.Error) {
	c, r := x.conn, x.request
	var p *policy.Policy
	if c.stream != nil {
		p = c.stream.Policy
	} else if p, failure = c.Policy(); failure != nil {
		return failure
	}
	if failure = p.CheckLoop(r.Header["Via"]); failure != nil {
		return failure
	}
	if x.plan, failure = p.Plan(x.ctx, r.target, r.class, x.rec); failure != nil {
		return failure
	}
	if x.upstream = c.take(x.plan.Key()); x.upstream != nil {
		if x.plan.Reuse(x.upstream.conn) {
			return nil
		}
		_ = x.upstream.Close()
		x.upstream = nil
	}
	conn, failure := x.plan.DialHTTP(x.ctx, path.Request{Via: r.Header["Via"], UserAgent: r.UserAgent()})
	if failure == nil {
		x.upstream = newUpstream(x.plan.Key(), conn, c.Client)
	}
	return failure
}

// send writes the request. A body goes on beside the wait for the reply, which may come first.
func (x *exchange) send() {
	r, u, proxy := x.request, x.upstream, x.plan.Proxy()
	x.keepUpstream = context.AfterFunc(x.ctx, func() { _ = u.Close() })
	x.conn.Client.HoldsUp(u.conn)
	start := r.outbound(proxy != nil)
	if proxy != nil {
		proxy.Address(r.Header)
	}
	x.upload.writeTo(u)
	x.upload.writeHead(start, r.Header)
	if r.Body == http.NoBody {
		x.whole = x.upload.out.Flush() == nil
		return
	}
	x.unwatch()
	x.unwatch, x.uploaded, x.upload.chunked = func() {}, make(chan struct{}), r.ContentLength < 0
	go x.sendBody()
}

// blame names a failure of the upstream, unless the client's has caused it.
func (x *exchange) blame(err error, otherwise fault.Cause) *fault.Error {
	if cause, ok := errors.AsType[*fault.Error](context.Cause(x.ctx)); ok {
		return cause
	}
	return fault.Blame(err, x.plan.Peer(), otherwise)
}

// conclude keeps or closes both connections, after a reply or in place of one.
func (x *exchange) conclude(failure *fault.Error) (again bool) {
	c, u := x.conn, x.upstream
	again = failure == nil && !x.lastReply
	needed := again || failure == nil && !x.resp.Close && x.uploading()
	if u != nil && needed && len(u.Pending) == 0 && x.keepUpstream() {
		u.used = true
		c.keep(u)
		c.setLast(u)
		if x.lastReply {
			sock.CloseWrite(c.Client.Conn) // the reply may end only with that
		}
		failure = x.awaitUpload()
	} else if u != nil {
		again = false
		_ = u.Close()
	}
	x.stopUpload()
	c.EndRecord(failure)
	switch {
	case again && failure == nil && (u == nil || x.whole):
		return true
	case x.failure != nil && !x.unanswered:
		c.Refuse(failure.HTTPReply(x.request.Method))
	case failure == nil || x.unanswered && errors.Is(failure, io.EOF) || x.framed():
		c.Refuse(nil)
	default:
		c.Reset()
	}
	return false
}

func (x *exchange) switchProtocols() {
	c, u := x.conn, x.upstream
	_ = x.awaitUpload() // the relay reports a failure
	x.stopUpload()
	x.keepUpstream()
	x.resp.Header.Set("Connection", "Upgrade")
	x.download.writeHead(x.statusLine(), x.resp.Header)
	n, _ := x.download.out.Write(u.Pending)
	x.rec.Received(n)
	_ = x.download.out.Flush() // the relay reports a failure
	c.Relay(u.conn)
}
