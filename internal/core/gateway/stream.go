package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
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

// attempt asks s to connect to one of a goal's addresses.
func (c *Carrier) attempt(s *session, goal path.Goal, address string) dial.Attempt {
	open := func(context.Context, bool) (net.Conn, error) {
		opened, err := s.Open(address, goal.Name)
		if err != nil {
			return nil, err
		}
		return &stream{Stream: opened, carrier: c, session: s, address: address, hop: goal.Hop}, nil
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
	carrier *Carrier
	session *session
	address string
	hop     fault.Hop
	// spoke is set once the first message to the target has been written, and isTLS if that is a ClientHello.
	spoke, isTLS atomic.Bool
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
	if err == nil || byTarget {
		s.carrier.Observer.Answered()
		s.carrier.Runner.Link.Measure(s.session.LatestRoundTrip())
		s.carrier.Pool.answered(s.session)
	}
	if err == nil || byTarget || errors.Is(err, context.DeadlineExceeded) {
		trace.Add(ctx, trace.Step{Stage: trace.Agent, Subject: s.address, Took: time.Since(start), Err: err, Gateway: s.session})
	}
	return err
}

// Session implements path.GatewayStream.
func (s *stream) Session() trace.Session { return s.session }

func (s *stream) Write(p []byte) (int, error) {
	if !s.spoke.Load() {
		s.noteFirst(p)
	}
	return s.Stream.Write(p)
}

func (s *stream) noteFirst(p []byte) {
	protocol := sniff.Classify(p)
	forProxy := bytes.HasPrefix(p, []byte("CONNECT ")) // the target's protocol follows it
	s.spoke.Store(!forProxy)
	s.isTLS.Store(protocol == sniff.TLS || protocol == sniff.HTTPS)
	if forProxy || protocol != sniff.Unknown {
		s.Hurry()
	}
}

func (s *stream) Close() error {
	waited := s.Unanswered()
	err := s.Stream.Close()
	if s.isTLS.Swap(false) && waited > unansweredAfter && s.session.Paused() == nil {
		s.carrier.Runner.History.Fail(s.session.key(s.address), errUnanswered, waited)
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
		return fault.New(s.hop, fault.Broken, err)
	}
	return err
}
