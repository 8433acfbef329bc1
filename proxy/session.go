package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/sniff"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/relay"
)

// sniffWait is how long silence may last before a protocol is taken for one
// in which the server speaks first.
const sniffWait = 250 * time.Millisecond

// session is one client connection. One goroutine at a time owns it, and
// whoever closes the client calls end.
type session struct {
	server *Server
	client *relay.Client
	front  front
	// surplus marks a connection beyond the limit, admitted only to be told so.
	surplus bool
	// pinned is the one target of a stream that is served as plain HTTP requests.
	pinned *target.Target
	record atomic.Pointer[record] // the stream or request in progress
}

func newSession(s *Server, conn net.Conn, surplus bool) *session {
	return &session{server: s, client: relay.NewClient(conn, s.StallTimeout), front: frontHTTP, surplus: surplus}
}

func (c *session) end() { c.server.dismiss(c) }

func (c *session) begin() *record {
	rec := c.server.Dialer.newRecord(c.front, c.client.RemoteAddr().String())
	c.record.Store(rec)
	return rec
}

func (c *session) overloaded() *Error {
	return &Error{HopKegress, Overloaded, fmt.Errorf("%d connections are open", c.server.MaxConnections)}
}

// refuse ends a session that never got as far as a dial.
func (c *session) refuse(failure *Error) { c.finish(c.begin(), failure, c.refusal(failure)) }

// finish ends a session with a failure. With no answer to give, it resets the client.
func (c *session) finish(rec *record, failure *Error, answer []byte) {
	rec.end(c.orShutdown(failure))
	if answer == nil {
		c.client.Reset()
	} else {
		c.client.Refuse(answer)
	}
	c.end()
}

// orShutdown keeps the client from being blamed for a reset that was ours.
func (c *session) orShutdown(failure *Error) *Error {
	if failure != nil && c.server.dials.Err() != nil {
		return &Error{HopKegress, Canceled, errors.New("the time to drain ran out")}
	}
	return failure
}

// carry opens a stream to t and relays it. An empty class is taken from the
// port; answered says that the client has had its success already.
func (c *session) carry(t target.Target, class Class, answered bool, via []string) {
	d := c.server.Dialer
	p, failure := d.current()
	if c.surplus {
		failure = c.overloaded()
	}
	if failure != nil {
		c.refuse(failure)
		return
	}
	listed := true
	if class == "" {
		class, listed = p.classify(t.Port, c.front)
	}
	decision := p.decide(t, class)
	if decision.forwardsPlain() || p.Sniff && !listed && p.classMatters(t) {
		if !answered {
			_, _ = c.client.Write(c.success()) // the next read reports a failure
			answered = true
		}
		protocol := c.sniff()
		decision = p.decide(t, reclassify(class, listed, protocol))
		if decision.forwardsPlain() && (protocol == sniff.HTTP || protocol == sniff.NeedMore) {
			c.pinned = &t
			c.server.forwarder.serve(c)
			return
		}
	}
	_ = c.client.SetReadDeadline(time.Time{})

	rec := c.begin()
	ctx, cancel := context.WithCancel(withVia(c.server.dials, via))
	stopWatching := c.client.Watch(cancel)
	far, failure := d.open(ctx, p, decision, rec)
	stopWatching()
	cancel()
	switch {
	case failure != nil && answered:
		c.finish(rec, failure, nil)
	case failure != nil:
		c.finish(rec, failure, c.refusal(failure))
	default:
		if !answered {
			_, _ = c.client.Write(c.success()) // the relay reports a failure
		}
		c.relay(far, rec)
	}
}

// sniff waits for a verdict on the client's first bytes, or for silence.
func (c *session) sniff() sniff.Protocol {
	giveUp := time.Now().Add(c.server.HandshakeTimeout)
	for {
		protocol, now := sniff.Classify(c.client.Pending), time.Now()
		_ = c.client.SetReadDeadline(now.Add(sniffWait))
		if protocol != sniff.NeedMore || now.After(giveUp) || c.client.Fill() != nil {
			return protocol
		}
	}
}

// reclassify weighs first bytes against the class that the port gave.
func reclassify(class Class, listed bool, protocol sniff.Protocol) Class {
	switch {
	case protocol == sniff.LDAP:
		return LDAP
	case listed, protocol == sniff.TLS:
		return class
	case protocol == sniff.HTTP:
		return HTTP
	case protocol == sniff.HTTPS:
		return HTTPS
	}
	return Other
}

// relay hands the client and far over; the session ends with the stream.
func (c *session) relay(far io.ReadWriteCloser, rec *record) {
	c.client.Discard(0) // frees the handshake's buffer if nothing is left in it
	relay.Start(c.client, far, streamObserver{rec, c})
}

type streamObserver struct {
	*record
	session *session
}

func (o streamObserver) Ended(err error) {
	o.end(o.session.orShutdown(blame(err, o.farHop(), Broken)))
	o.session.end()
}
