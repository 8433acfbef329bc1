package gateway

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/relay"
)

// dialTimeout is the agent's own, so that both ways fail alike.
const dialTimeout = 5 * time.Second

var errStopped = fault.Newf(fault.Gateway, fault.Broken, "it was shutting down, and its drain was over")

// isOwn reports whether the gateway has cut a stream, for want of memory or of time.
func isOwn(failure *fault.Error) bool {
	return failure == errStopped || failure != nil && failure.Cause == fault.Overloaded
}

// telling is a stream that tells the sidecar when a cut is the gateway's, so that the target is not blamed.
type telling struct {
	*mux.Stream
	client *relay.Client
}

func (t *telling) Reset() {
	switch reason := t.client.Blame(relay.ErrClientGone); {
	case reason == errStopped:
		t.Cut(&mux.Refusal{Cause: mux.Draining, Text: reason.Err.Error()})
	case isOwn(reason):
		t.Cut(&mux.Refusal{Cause: mux.Busy, Text: reason.Err.Error()})
	default:
		t.Stream.Reset()
	}
}

// accept runs in a transport's reader.
func (s *Server) accept(stream *mux.Stream, address string) {
	conn := &telling{Stream: stream}
	client := relay.NewClient(conn, 0)
	conn.client = client
	if refusal := s.add(client, false); refusal != nil {
		s.Metrics.dialled(refusal)
		stream.Refuse(*refusal)
		return
	}
	client.ChargeTo(s.Memory)
	stream.OnCut(func(err error) {
		if errors.Is(err, mux.ErrFull) {
			client.Abort(fault.New(fault.Gateway, fault.Overloaded, err))
		} else {
			client.Abort(relay.ErrClientGone)
		}
	})
	go s.serve(stream, client, address)
}

func (s *Server) serve(stream *mux.Stream, client *relay.Client, address string) {
	far, refusal := s.dial(client.Context(), address)
	if s.Metrics.dialled(refusal); refusal != nil {
		stream.Refuse(*refusal)
		s.remove(client)
		return
	}
	stream.Grant()
	relay.Start(client, far, observer{s, client})
}

// Foreign serves another client of a Konnectivity server, whose dial an agent should have had. It cannot go another way, so a drain does not refuse it.
func (s *Server) Foreign(ctx context.Context, address string) (serve func(net.Conn), _ error) {
	far, refusal := s.dial(ctx, address)
	if s.Metrics.dialled(refusal); refusal != nil {
		return nil, errors.New(refusal.Text)
	}
	return func(conn net.Conn) {
		client := relay.NewClient(conn, 0)
		_ = s.add(client, true) // it refuses none of these
		client.ChargeTo(s.Memory)
		relay.Start(client, far, observer{s, client})
	}, nil
}

func (s *Server) dial(ctx context.Context, address string) (path.Conn, *mux.Refusal) {
	to, err := target.Parse(address)
	if err != nil {
		return path.Conn{}, &mux.Refusal{Text: err.Error()}
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if err := s.Memory.Reserve(ctx); err != nil {
		return path.Conn{}, refusalOf(fault.Blame(err, fault.Kegress, fault.Overloaded))
	}
	defer s.Memory.Release()
	if address = to.String(); s.Translate != nil {
		address = s.Translate(address)
	}
	far, err := path.TCP{}.Connect(ctx, address, fault.Target)
	if err != nil {
		return far, refusalOf(fault.Blame(err, fault.Target, fault.Unreachable))
	}
	return far, nil
}

func refusalOf(failure *fault.Error) *mux.Refusal {
	r := &mux.Refusal{Text: failure.Err.Error()}
	lookup, _ := errors.AsType[*net.DNSError](failure)
	switch {
	case lookup != nil && lookup.IsNotFound:
		r.Cause = mux.NoSuchHost
	case failure.Cause == fault.Timeout:
		r.Cause = mux.Timeout
	case failure.Cause == fault.Overloaded:
		r.Cause = mux.Busy
	case lookup == nil && errors.Is(failure, syscall.ECONNREFUSED):
		r.Cause = mux.Refused
	}
	return r
}

func (s *Server) add(client *relay.Client, foreign bool) *mux.Refusal {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case foreign:
	case s.draining:
		return &mux.Refusal{Cause: mux.Draining, Text: "it is shutting down"}
	case len(s.streams) >= s.MaxStreams:
		return &mux.Refusal{Cause: mux.Busy, Text: "it has as many streams as --max-streams allows"}
	}
	if s.streams == nil {
		s.streams = map[*relay.Client]struct{}{}
	}
	s.streams[client] = struct{}{}
	s.Metrics.streams.Inc()
	return nil
}

func (s *Server) remove(client *relay.Client) {
	client.Discharge()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.streams, client)
	s.Metrics.streams.Dec()
}

// Len returns the number of streams.
func (s *Server) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.streams)
}

func (s *Server) abortStreams() {
	s.mu.Lock()
	clients := slices.Collect(maps.Keys(s.streams))
	s.mu.Unlock()
	for _, client := range clients {
		client.Abort(errStopped)
	}
}
