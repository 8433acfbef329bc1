package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/noproxy"
	"github.com/kegress/kegress/tunnel"
)

// Carrier connects through the gateway, and by Plain where it cannot.
type Carrier struct {
	Pool  *Pool
	Plain path.Carrier
	// Exclude lists the addresses that always go by Plain.
	Exclude *noproxy.List
	// Reached is told of each answer from the gateway, which shows that an agent lives.
	Reached func(bool)
	// Missed is told of each dial that went by Plain for want of a gateway.
	Missed func()
}

var causes = map[mux.Cause]error{mux.Refused: tunnel.ErrRefused, mux.NoSuchHost: tunnel.ErrNoSuchHost, mux.Timeout: tunnel.ErrTimeout}

// Connect implements path.Carrier. No byte of the client's is sent before the
// gateway has answered, so any way can be tried after it.
func (c Carrier) Connect(ctx context.Context, address string, hop fault.Hop) (path.Conn, error) {
	if to, err := target.Parse(address); err == nil {
		if _, excluded := c.Exclude.Match(to.Host, to.Port); excluded {
			return c.Plain.Connect(ctx, address, hop)
		}
	}
	// A session may have just ended, or begun to drain.
	for range 2 {
		s := c.Pool.acquire(ctx)
		if s == nil {
			break
		}
		start := time.Now()
		opened, err := s.Open(ctx, address)
		if err == nil {
			c.Reached(true)
			noteDial(ctx, address, start, nil)
			info := path.Info{Address: address, Hop: fault.Gateway, HalfClose: true, Gateway: true}
			return path.NewConn(&stream{Stream: opened, pool: c.Pool, session: s, hop: hop}, info), nil
		}
		c.Pool.release(s)
		refusal, answered := errors.AsType[*mux.Refusal](err)
		if answered && refusal.Cause != mux.Busy && refusal.Cause != mux.Draining {
			c.Reached(true)
			err = fmt.Errorf("%w: %w", cmp.Or(causes[refusal.Cause], tunnel.ErrNoRoute), err)
		} else if ctx.Err() == nil {
			if c.avoid(s, err, refusal) {
				continue
			}
			break
		}
		noteDial(ctx, address, start, err)
		return path.Conn{}, fault.Blame(err, hop, fault.Unreachable)
	}
	if ctx.Err() == nil {
		c.Missed()
	}
	return c.Plain.Connect(ctx, address, hop)
}

func noteDial(ctx context.Context, address string, start time.Time, err error) {
	trace.Add(ctx, trace.Step{Stage: trace.Agent, Subject: address, Took: time.Since(start), Err: err, Gateway: true})
}

// avoid deals with a session that did not serve, and reports whether another might.
func (c Carrier) avoid(s *session, err error, refusal *mux.Refusal) bool {
	switch {
	case refusal != nil && refusal.Cause == mux.Busy:
		return false
	case errors.Is(err, mux.ErrSilent):
		c.Pool.report(err) // it takes streams again if it speaks
	default:
		c.Pool.retire(s)
	}
	return true
}

// stream names the hop of a cut, and gives its session back.
type stream struct {
	*mux.Stream
	pool     *Pool
	session  *session
	hop      fault.Hop
	released atomic.Bool
}

func (s *stream) blame(err error) error {
	switch {
	case errors.Is(err, mux.ErrCut):
		return fault.New(s.hop, fault.Broken, err)
	case errors.Is(err, mux.ErrSessionLost), errors.Is(err, mux.ErrProtocol):
		return fault.New(fault.Gateway, fault.Broken, err)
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

func (s *stream) release() {
	if !s.released.Swap(true) {
		s.pool.release(s.session)
	}
}

func (s *stream) Close() error {
	defer s.release()
	return s.Stream.Close()
}

func (s *stream) Reset() {
	defer s.release()
	s.Stream.Reset()
}
