package gateway

import (
	"cmp"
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

var (
	errStopped    = fault.Newf(fault.Gateway, fault.Broken, "it was shutting down, and its drain was over")
	errMaxStreams = errors.New("it has as many streams as --max-streams allows")
)

// telling is a stream that tells the sidecar when a cut is the gateway's, so that the target is not blamed.
type telling struct {
	*mux.Stream
	client *relay.Client
}

func (t *telling) Reset() {
	if t.client.Blame(relay.ErrClientGone) == errStopped {
		t.Cut(&mux.Refusal{Cause: mux.Draining, Text: errStopped.Err.Error()})
	} else {
		t.Stream.Reset()
	}
}

// accept runs in a transport's reader. A full gateway refuses at once, since the sidecar has other ways.
func (s *Server) accept(stream *mux.Stream, request mux.Request) {
	conn := &telling{Stream: stream}
	client, refusal := s.admitStream(conn)
	if refusal != nil {
		s.noteDial(context.Background(), request, refusal)
		stream.Refuse(*refusal)
		return
	}
	stream.OnCut(func(error) { client.Abort(relay.ErrClientGone) })
	go s.serve(stream, client, request)
}

func (s *Server) admitStream(conn *telling) (*relay.Client, *mux.Refusal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.draining:
		return nil, &mux.Refusal{Cause: mux.Draining, Text: "it is shutting down"}
	case s.standingBy:
		return nil, &mux.Refusal{Cause: mux.Draining, Text: "it only stands by"}
	case len(s.streams) >= s.MaxStreams:
		return nil, &mux.Refusal{Cause: mux.Busy, Text: errMaxStreams.Error()}
	}
	place, err := s.Memory.Admit()
	if err != nil {
		return nil, &mux.Refusal{Cause: mux.Busy, Text: err.Error()}
	}
	conn.client = relay.NewClient(conn, place, 0)
	s.add(conn.client)
	return conn.client, nil
}

func (s *Server) serve(stream *mux.Stream, client *relay.Client, request mux.Request) {
	far, refusal := s.dial(client.Context(), request.Address)
	s.noteDial(client.Context(), request, refusal)
	if refusal != nil {
		stream.Refuse(*refusal)
		s.remove(client)
		return
	}
	stream.Grant()
	relay.Start(client, far, observer{s, client})
}

// Foreign serves another client of a Konnectivity server, whose dial an agent should have had.
// It cannot go another way, so a drain does not refuse it.
func (s *Server) Foreign(ctx context.Context, address string) (serve func(net.Conn), _ error) {
	place, err := s.Memory.Admit()
	if err != nil {
		return nil, err
	}
	far, refusal := s.dial(ctx, address)
	s.noteDial(ctx, mux.Request{Address: address}, refusal)
	if refusal != nil {
		place.Release()
		return nil, errors.New(refusal.Text)
	}
	return func(conn net.Conn) {
		client := relay.NewClient(conn, place, 0)
		s.mu.Lock()
		s.add(client)
		s.mu.Unlock()
		relay.Start(client, far, observer{s, client})
	}, nil
}

// noteDial counts a dial, and logs it if it has failed. One that its sidecar has withdrawn, or takes elsewhere after a drain, has not.
func (s *Server) noteDial(ctx context.Context, request mux.Request, refusal *mux.Refusal) {
	switch {
	case refusal == nil:
		s.Metrics.ok.Inc()
		return
	case ctx.Err() != nil:
		s.Metrics.dials.WithLabelValues(canceled).Inc()
		return
	}
	result := results[refusal.Cause]
	s.Metrics.dials.WithLabelValues(result).Inc()
	if refusal.Cause != mux.Draining {
		s.Log.Warn("dial failed", "target", cmp.Or(request.Target, request.Address), "address", request.Address,
			"result", result, "error", refusal.Text, "sidecar", request.Sidecar)
	}
}

func (s *Server) dial(ctx context.Context, address string) (path.Conn, *mux.Refusal) {
	to, err := target.Parse(address)
	if err != nil {
		return path.Conn{}, &mux.Refusal{Text: err.Error()}
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	address = to.String()
	if s.Translate != nil {
		address = s.Translate(address)
	}
	far, err := path.DialTCP(ctx, address)
	if err != nil {
		return path.Conn{}, refusalOf(fault.Blame(err, fault.Target, fault.Unreachable))
	}
	return path.NewConn(far, path.Info{Address: address, Hop: fault.Target, HalfClose: true}), nil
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

// add runs with mu held.
func (s *Server) add(client *relay.Client) {
	if s.streams == nil {
		s.streams = map[*relay.Client]struct{}{}
	}
	s.streams[client] = struct{}{}
	s.Metrics.streams.Inc()
}

func (s *Server) remove(client *relay.Client) {
	client.Place().Release()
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

func (s *Server) clients() []*relay.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.streams))
}

func (s *Server) abortStreams() {
	for _, client := range s.clients() {
		client.Abort(errStopped)
	}
}
