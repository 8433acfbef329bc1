package tunnel

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
)

// Servers before August 2025, OpenShift's up to 4.22 among them, answer 200
// before they look for an agent. What follows tells the outcome:
//
//	no agent                    EOF
//	the dial failed             lateRefusal, a blank line, the agent's error, EOF
//	connected, or a frozen agent   nothing
//
// They read none of the client's bytes until the dial has ended.
const lateRefusal = "HTTP/0.0 503 "

const (
	// After this much silence the agent is asked for a sign of life, and an EOF is the target's.
	quietAfter = time.Second
	// dialLimit is the agent's own, with time for its answer to arrive.
	dialLimit = 5500 * time.Millisecond
	// pieceWait is how long bytes that may be the start of lateRefusal are held.
	pieceWait = 200 * time.Millisecond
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
}

func (s *earlyStream) RoundTrip() time.Duration { return s.agents.roundTrip() }

func (s *earlyStream) Await(ctx context.Context) (unread bool, err error) {
	start := time.Now()
	err = s.screen(quietAfter)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = s.awaitQuiet(ctx, start)
	case errors.Is(err, io.EOF):
		return s.explainEOF(ctx)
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
		_ = s.SetReadDeadline(time.Now().Add(wait))
		if err := s.Fill(); errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, io.EOF) || errors.Is(err, net.ErrClosed) {
			return err
		} else if err != nil {
			return lost(err)
		}
	}
	for len(s.Pending) < len(lateRefusal) && bytes.HasPrefix([]byte(lateRefusal), s.Pending) {
		if _ = s.SetReadDeadline(time.Now().Add(pieceWait)); s.Fill() != nil {
			break
		}
	}
	return s.judge()
}

func (s *earlyStream) judge() error {
	if !bytes.HasPrefix(s.Pending, []byte(lateRefusal[:len("HTTP/0.0")])) {
		s.screened = true
		return nil
	}
	_ = s.SetReadDeadline(time.Now().Add(time.Second))
	for len(s.Pending) < maxReplyBody && s.Fill() == nil { //nolint:revive // it reads to the EOF
	}
	_, text, _ := bytes.Cut(s.Pending, []byte("\r\n\r\n"))
	s.Pending = nil
	_ = s.Close()
	return refusal{dialFailure(string(text))}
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

// explainEOF tells the lack of an agent from a target that closed without a word.
func (s *earlyStream) explainEOF(ctx context.Context) (unread bool, err error) {
	s.mu.Lock()
	s.sawEOF = true
	atomicWrite := s.writes == 1 && s.written <= maxAtomicWrite
	s.mu.Unlock()
	err = s.agents.checkReplicas(ctx, s.host)
	// A close that leaves bytes unread is followed by a reset. If there was only
	// one piece to read, none of it has gone on.
	for wait := time.Millisecond; err != nil && atomicWrite && !unread && wait < 20*time.Millisecond; wait *= 2 {
		if unread = sock.WasReset(s.Conn); !unread {
			time.Sleep(wait)
		}
	}
	if err != nil && !errors.Is(err, ErrNoAgent) {
		err = fmt.Errorf("the stream ended at once, and then: %w", err)
	}
	return unread, err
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
	return s.judge()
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
