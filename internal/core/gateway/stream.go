package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/sniff"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/tunnel"
)

var causes = map[mux.Cause]error{mux.Refused: tunnel.ErrRefused, mux.NoSuchHost: tunnel.ErrNoSuchHost, mux.Timeout: tunnel.ErrTimeout}

// attempt asks the session to connect to one of a goal's addresses.
func (b bySession) attempt(goal path.Goal, address string) dial.Attempt {
	c, s := b.Carrier, b.session
	open := func(context.Context, bool) (net.Conn, error) {
		opened, err := s.Open(address, goal.Name)
		if err != nil {
			return nil, err
		}
		return &stream{Stream: opened, by: b, goal: goal, address: address}, nil
	}
	explain := func(err error) (dial.Scope, error) {
		if c.isTargets(s, err) {
			return dial.OfAddress, fault.Blame(err, goal.Hop, fault.Unreachable).At(address, s.name)
		}
		return dial.OfAll, fault.Blame(err, fault.Gateway, fault.Unreachable)
	}
	return dial.Attempt{Key: s.key(address), Open: open, Link: &c.Runner.Link, Explain: explain}
}

// isTargets tells a target's failure from a session's, and keeps new streams from a session that will not serve them.
// One that is paused needs nothing: it takes streams again when it gets through.
func (c *Carrier) isTargets(s *session, err error) bool {
	refusal, refused := errors.AsType[*mux.Refusal](err)
	switch {
	case refused && refusal.Cause == mux.Busy:
		c.Pool.spare(s)
		return false
	case refused && refusal.Cause == mux.Draining:
		c.Pool.retire(s)
		return false
	}
	return refused || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// stream names the hop of a cut. It is a [dial.Asked].
type stream struct {
	*mux.Stream
	by      bySession
	goal    path.Goal
	address string
	// spoke is set once the first message to the target has been written.
	spoke atomic.Bool
	// opening is what has been written, for as long as it is repeatable and waits for its answer.
	opening atomic.Pointer[unanswered]
}

func (s *stream) Answer(ctx context.Context) error {
	start := time.Now()
	err := s.Await(ctx)
	if err != nil {
		s.Reset()
	}
	refusal, refused := errors.AsType[*mux.Refusal](err)
	byTarget := refused && refusal.Cause != mux.Busy && refusal.Cause != mux.Draining
	if byTarget {
		err = fmt.Errorf("%w: %w", cmp.Or(causes[refusal.Cause], tunnel.ErrNoRoute), err)
	}
	if err == nil && s.by.connected != nil {
		s.by.connected.Store(true)
	}
	if err == nil || byTarget {
		s.by.Observer.Answered()
		s.by.Runner.Link.Measure(s.by.session.LatestRoundTrip())
		s.by.Pool.answered(s.by.session)
	}
	if err == nil || byTarget || errors.Is(err, context.DeadlineExceeded) {
		trace.Add(ctx, trace.Step{Stage: trace.Agent, Subject: s.address, Took: time.Since(start), Err: err, Gateway: s.by.session})
	}
	return err
}

// Session implements path.GatewayStream.
func (s *stream) Session() trace.Session { return s.by.session }

// Bypass implements path.GatewayStream.
func (s *stream) Bypass() (agents path.Carrier, detoured func(*fault.Error)) {
	return s.by.Plain, func(failure *fault.Error) {
		s.by.Observer.Detoured(s.goal.Name, asGateways(failure.At(s.address, s.by.session.name)))
	}
}

func (s *stream) Write(p []byte) (int, error) {
	switch {
	case !s.spoke.Load():
		s.noteFirst(p)
	case s.opening.Load() != nil && s.Unanswered() == 0:
		s.opening.Store(nil)
	}
	return s.Stream.Write(p)
}

func (s *stream) noteFirst(p []byte) {
	protocol := sniff.Classify(p)
	forProxy := bytes.HasPrefix(p, []byte("CONNECT ")) && s.goal.Hop == fault.CustomerProxy // the target's protocol follows it
	isHello := (protocol == sniff.TLS || protocol == sniff.HTTPS) && sniff.Repeatable(p)
	if forProxy || protocol != sniff.Unknown {
		s.Hurry()
	}
	before := cmp.Or(s.opening.Swap(nil), new(unanswered))
	s.spoke.Store(!forProxy || len(before.messages) > 0)
	if (forProxy || isHello) && len(p) <= maxMessage {
		s.opening.Store(&unanswered{append(before.messages, slices.Clone(p))})
	}
}

func (s *stream) Close() error {
	waited := s.Unanswered()
	err := s.Stream.Close()
	opening, session := s.opening.Swap(nil), s.by.session
	if opening != nil && s.spoke.Load() && waited > unansweredAfter && session.Paused() == nil {
		s.by.Runner.History.Fail(session.key(s.address), *opening, waited)
		s.by.recheck(session, s.goal, s.address)
	}
	return err
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.Stream.Read(p)
	return n, s.blame(err)
}

func (s *stream) WriteTo(w io.Writer) (int64, error) {
	n, err := s.Stream.WriteTo(w)
	return n, s.blame(err)
}

func (s *stream) blame(err error) error {
	own, byGateway := errors.AsType[*mux.Refusal](err)
	switch {
	case byGateway && own.Cause == mux.Busy:
		return fault.New(fault.Gateway, fault.Overloaded, err)
	case byGateway, errors.Is(err, mux.ErrSessionLost):
		return fault.New(fault.Gateway, fault.Broken, err)
	case errors.Is(err, mux.ErrCut):
		return fault.New(s.goal.Hop, fault.Broken, err)
	}
	return err
}
