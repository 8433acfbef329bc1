package tunnel

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
)

// Servers before August 2025, OpenShift's up to 4.22 among them, answer 200
// before they look for an agent. What follows tells the outcome:
//
//	no agent                      EOF
//	the dial failed               lateRefusal, the agent's error, EOF
//	connected, or a frozen agent  nothing
//
// They read none of the client's bytes until the dial has ended.
const lateRefusal = "HTTP/0.0 503 Service Unavailable\r\n\r\n"

// noReadAhead announces a body that is never sent. Without one, the server's
// net/http reads on while it sends the 200, and may swallow the client's first
// bytes. The close of a server without an agent would then bring no reset.
const noReadAhead = "Expect: 100-continue\r\nContent-Length: 1\r\n"

const (
	// After this much silence the agent is asked for a sign of life, and an EOF is the target's.
	quietAfter = time.Second
	// dialLimit is the agent's own, with time for its answer to arrive.
	dialLimit = 5500 * time.Millisecond
	// Bytes that may be the start of lateRefusal are held for pieceWait. Once there
	// are surelyRefusal of them they are no target's, and the rest has restWait.
	pieceWait     = 200 * time.Millisecond
	surelyRefusal = len("HTTP/0.0 503")
	restWait      = 2 * time.Second
	// maxAtomicWrite is read by the server whole or not at all.
	maxAtomicWrite = 4096
)

// answeredEarly tells such a server by the fields that net/http adds to its 200.
func (r *reply) answeredEarly() bool {
	return r.head.Get("Transfer-Encoding") != "" || r.head.Get("Date") != ""
}

// earlyStream is a stream that has had such a 200. It is an [early.Attempt].
type earlyStream struct {
	sock.Prefixed
	agents *agents
	host   string
	// screened is set once what is pending is known to be the target's.
	screened bool

	mu              sync.Mutex
	writes, written int
	sawEOF          bool
	readDeadline    time.Time // the caller's
}

func (s *earlyStream) RoundTrip() time.Duration { return s.agents.roundTrip() }

func (s *earlyStream) Await(ctx context.Context) (unread bool, err error) {
	start := time.Now()
	err = s.screen(quietAfter)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = s.awaitQuiet(ctx, start)
	case errors.Is(err, io.EOF):
		return s.explainClose(ctx, false)
	case errors.Is(err, syscall.ECONNRESET) && s.agents.server.network == "unix":
		// There the reset takes the place of the EOF.
		return s.explainClose(ctx, true)
	}
	if _, refused := errors.AsType[refusal](err); refused || s.screened {
		s.agents.noteAnswer()
		return refused, err
	}
	return false, sock.IgnoreEOF(err)
}

// refusal is a failure that the server has told of.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// screen waits for the first bytes, and fails unless they are the target's.
func (s *earlyStream) screen(wait time.Duration) error {
	if len(s.Pending) == 0 {
		if err := s.fillWithin(wait); errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, io.EOF) || errors.Is(err, net.ErrClosed) {
			return err
		} else if err != nil {
			return lost(err)
		}
	}
	return s.judge()
}

func (s *earlyStream) fillWithin(wait time.Duration) error {
	_ = s.Conn.SetReadDeadline(time.Now().Add(wait))
	return s.Fill()
}

// judge reads on until it can tell whose the pending bytes are. It leaves a read deadline set.
func (s *earlyStream) judge() error {
	for len(s.Pending) < len(lateRefusal) && strings.HasPrefix(lateRefusal, string(s.Pending)) {
		if len(s.Pending) < surelyRefusal {
			if s.fillWithin(pieceWait) != nil {
				break
			}
		} else if s.fillWithin(restWait) != nil {
			s.Pending = nil
			_ = s.Close()
			return fmt.Errorf("%w: the server's account of it breaks off", ErrNoRoute)
		}
	}
	if !bytes.HasPrefix(s.Pending, []byte(lateRefusal)) {
		s.screened = true
		return nil
	}
	for end := time.Now().Add(restWait); len(s.Pending) < maxReplyBody && s.fillWithin(time.Until(end)) == nil; { //nolint:revive // it reads to the EOF
	}
	text := string(s.Pending[len(lateRefusal):])
	s.Pending = nil
	_ = s.Close()
	return refusal{dialFailure(text)}
}

// awaitQuiet tells a quiet target from a frozen agent. Once a live agent's dial
// would have timed out, it has connected.
func (s *earlyStream) awaitQuiet(ctx context.Context, since time.Time) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	alive := make(chan error, 1)
	go func() { alive <- s.agents.awaitAnswer(ctx, s.host, since) }()
	for wait := 100 * time.Millisecond; ; {
		if err := s.screen(wait); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if wait == dialLimit {
			return nil
		}
		select {
		case err := <-alive:
			if errors.Is(err, ErrAgentSilent) || errors.Is(err, ErrNoAgent) {
				return err
			}
			wait = dialLimit
		default:
		}
	}
}

// explainClose tells the lack of an agent from a target that closed without a word.
func (s *earlyStream) explainClose(ctx context.Context, reset bool) (unread bool, err error) {
	s.mu.Lock()
	s.sawEOF = true
	writes, written := s.writes, s.written
	s.mu.Unlock()
	if err = s.agents.checkReplicas(ctx, s.host); err == nil {
		// The probes may have missed the one replica without an agent, so only a
		// stream that has delivered its bytes is a success.
		if writes == 0 || reset || sock.WasReset(s.Conn) {
			return false, errClosedAtOnce
		}
		return false, nil
	}
	if !errors.Is(err, ErrNoAgent) {
		err = fmt.Errorf("the stream ended at once, and then: %w", err)
	}
	// A close that leaves bytes unread is followed by a reset. If there was only
	// one piece to read, none of it has gone on.
	return writes == 0 || writes == 1 && written <= maxAtomicWrite && (reset || s.awaitReset(ctx)), err
}

// awaitReset reports whether the server's close was followed by a reset. Bytes
// that crossed the close draw theirs a round trip later.
func (s *earlyStream) awaitReset(ctx context.Context) bool {
	end := time.Now().Add(missingWait + 2*s.RoundTrip())
	for pause := time.Millisecond; !sock.WasReset(s.Conn); pause = min(2*pause, 16*time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(end) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

func (s *earlyStream) Write(p []byte) (int, error) {
	s.mu.Lock()
	sawEOF := s.sawEOF
	s.writes, s.written = s.writes+1, s.written+len(p)
	s.mu.Unlock()
	if sawEOF {
		return 0, io.ErrClosedPipe // it would cause a reset of its own
	}
	return s.Conn.Write(p)
}

// screenLate covers an agent that has thawed after the stream was taken for connected.
func (s *earlyStream) screenLate() error {
	if s.screened {
		return nil
	}
	if err := s.Fill(); err != nil {
		return err
	}
	err := s.judge()
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.Conn.SetReadDeadline(s.readDeadline)
	return err
}

// SetReadDeadline keeps t, for screenLate to put back.
func (s *earlyStream) SetReadDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readDeadline = t
	return s.Conn.SetReadDeadline(t)
}

func (s *earlyStream) Read(p []byte) (int, error) {
	if err := s.screenLate(); err != nil {
		return 0, err
	}
	return s.Prefixed.Read(p)
}

func (s *earlyStream) WriteTo(w io.Writer) (int64, error) {
	if err := s.screenLate(); err != nil {
		return 0, sock.IgnoreEOF(err)
	}
	return s.Prefixed.WriteTo(w)
}
