package gateway

import (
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
	"github.com/kegress/kegress/tunnel"
)

var causes = map[mux.Cause]error{mux.Refused: tunnel.ErrRefused, mux.NoSuchHost: tunnel.ErrNoSuchHost, mux.Timeout: tunnel.ErrTimeout}

// attempt asks s to connect to address.
func (r *request) attempt(s *session, address string) dial.Attempt {
	key := dial.Key{Carrier: "gateway", Address: address}
	open := func(ctx context.Context, _ bool) (net.Conn, error) {
		opened, err := s.Open(address)
		if err != nil {
			return nil, err
		}
		stream := &stream{Stream: opened, session: s, hop: r.hop}
		asked := &unanswered{stream: stream, carrier: r.Carrier, address: address, began: time.Now()}
		// Repeatable bytes save a round trip by not waiting for the answer. That keeps
		// a name's other addresses from racing this one, so it must have worked before.
		if dial.IsRepeatable(ctx) && r.dial.History().Of(key).Works() {
			return asked, nil
		}
		if err := asked.Await(ctx, nil); err != nil {
			return nil, err
		}
		return stream, nil
	}
	return dial.Attempt{Key: key, Open: open, Link: r.Link, Explain: func(err error) (dial.Scope, error) { return r.explain(s, err) }}
}

// unanswered is a stream that the gateway has yet to connect. It is a [dial.Unconfirmed].
type unanswered struct {
	*stream
	carrier   *Carrier
	address   string
	began     time.Time
	connected atomic.Bool
}

func (u *unanswered) Hold(context.Context, time.Duration) error { return nil }

func (u *unanswered) Confirmed() bool { return u.connected.Load() }

func (u *unanswered) Await(ctx context.Context, _ func() dial.Sent) error {
	err := u.Stream.Await(ctx)
	u.connected.Store(err == nil)
	if err != nil {
		u.Reset()
	}
	refusal, refused := errors.AsType[*mux.Refusal](err)
	byTarget := refused && refusal.Cause != mux.Busy && refusal.Cause != mux.Draining
	if byTarget {
		err = fmt.Errorf("%w: %w", cmp.Or(causes[refusal.Cause], tunnel.ErrNoRoute), err)
	}
	if err == nil || byTarget {
		u.carrier.Answered()
		u.carrier.Link.Measure(u.session.LatestRoundTrip())
		u.carrier.Pool.report(u.session.name, nil)
	}
	if err == nil || byTarget || ctx.Err() != nil {
		trace.Add(ctx, trace.Step{Stage: trace.Agent, Subject: u.address, Took: time.Since(u.began), Err: err, Gateway: u.session})
	}
	return err
}

// stream names the hop of a cut.
type stream struct {
	*mux.Stream
	session *session
	hop     fault.Hop
	spoke   atomic.Bool
}

// Session implements path.GatewayStream.
func (s *stream) Session() trace.Session { return s.session }

func (s *stream) Write(p []byte) (int, error) {
	if !s.spoke.Load() && !s.spoke.Swap(true) && sniff.Classify(p) != sniff.Unknown {
		s.Hurry()
	}
	return s.Stream.Write(p)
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
