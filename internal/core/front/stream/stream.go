// Package stream serves a client that has named its target: it classifies the
// stream, has the policy dial it, and relays it.
package stream

import (
	"context"
	"time"

	"github.com/kegress/kegress/internal/base/sniff"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/front/plainhttp"
	"github.com/kegress/kegress/internal/core/front/session"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/policy"
	"github.com/kegress/kegress/internal/core/record"
	"github.com/kegress/kegress/internal/core/route"
)

// sniffWait is how long silence may last before a protocol is taken for one
// in which the server speaks first.
const sniffWait = 250 * time.Millisecond

// Request is what a front end has read from its client.
type Request struct {
	path.Request
	// Class is set if a scheme tells it.
	Class route.Class
	// Answer encodes the front end's answer: a failure, or success for nil. It
	// is nil if the client expects none, and is then shown a failure as a reset.
	Answer func(*fault.Error) []byte
}

func (r *Request) succeed(s *session.Session) {
	if r.Answer != nil {
		_, _ = s.Client.Write(r.Answer(nil)) // the next read reports a failure
		r.Answer = nil
	}
}

// Fail ends s with a failure.
func (r *Request) Fail(s *session.Session, failure *fault.Error) {
	var answer []byte
	if r.Answer != nil {
		answer = r.Answer(failure)
	}
	s.Fail(failure, answer)
}

// Serve carries the stream, and ends s.
func Serve(s *session.Session, r Request) {
	p, failure := s.Policy()
	if failure == nil {
		failure = p.CheckLoop(r.Via)
	}
	if failure != nil {
		r.Fail(s, failure)
		return
	}
	stated := r.Class != "" || !p.Sniffs(r.Target)
	if r.Class == "" {
		r.Class = p.Classify(r.Target.Port, s.Front == record.Connect)
	}
	if !stated || p.Decide(r.Target, r.Class).PerRequest() {
		r.succeed(s)
		ByFirstBytes(s, r, stated, &plainhttp.Stream{Policy: p, Target: r.Target})
		return
	}
	dial(s, p, r)
}

// ByFirstBytes carries a stream that has been answered, and ends s. Its first
// bytes decide between requests to a proxy and a relay.
func ByFirstBytes(s *session.Session, r Request, stated bool, requests *plainhttp.Stream) {
	p, protocol := requests.Policy, sniffClient(s)
	r.Class = route.Reclassify(r.Class, stated, protocol)
	if (protocol == sniff.HTTP || protocol == sniff.NeedMore) && p.Decide(r.Target, r.Class).PerRequest() {
		plainhttp.Serve(s, requests)
		return
	}
	if requests.Dialled.Conn != nil {
		_ = requests.Dialled.Close()
	}
	dial(s, p, r)
}

// sniffClient waits for a verdict on the client's first bytes, or for silence.
func sniffClient(s *session.Session) sniff.Protocol {
	giveUp := time.Now().Add(s.HandshakeTimeout)
	for {
		protocol, now := sniff.Classify(s.Client.Pending), time.Now()
		_ = s.Client.SetReadDeadline(now.Add(sniffWait))
		if protocol != sniff.NeedMore || now.After(giveUp) || s.Client.Fill() != nil {
			return protocol
		}
	}
}

func dial(s *session.Session, p *policy.Policy, r Request) {
	_ = s.Client.SetReadDeadline(time.Time{})
	ctx, cancel := context.WithCancel(s.Client.Context())
	stopWatching := s.Client.Watch(cancel)
	var far path.Conn
	plan, failure := p.Plan(ctx, r.Target, r.Class, s.Begin())
	if failure == nil {
		far, failure = plan.Dial(ctx, r.Request)
	}
	stopWatching()
	cancel()
	if failure != nil {
		r.Fail(s, failure)
		return
	}
	r.succeed(s)
	s.Relay(far)
}
