package agents

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

const (
	// For waryFor after a server had no agent, a stream waits missingWait for its own EOF before it takes the client's bytes.
	waryFor     = 30 * time.Second
	missingWait = 50 * time.Millisecond
	// For doubtFor after one host had no agent that answered, the others must show that they have.
	doubtFor = time.Minute
)

// errLongEnough ends a wait that has shown no failure.
var errLongEnough = errors.New("it has waited long enough")

// stream has had an early 200, and nothing since. It is a [dial.Unconfirmed].
type stream struct {
	Early
	attempt *attempt
	began   time.Time

	mu sync.Mutex
	// These count what was written before the server's close, which sets ended.
	writes, written int
	asked           time.Time // of the first write
	ended           bool
}

func (s *stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	ended := s.ended
	if !ended && len(p) > 0 {
		if s.writes == 0 {
			s.asked = time.Now()
		}
		s.writes++
		s.written += len(p)
	}
	s.mu.Unlock()
	if ended {
		return 0, io.ErrClosedPipe // it would draw a reset of its own
	}
	return s.Early.Write(p)
}

func (s *stream) WriteTo(w io.Writer) (int64, error) { return sock.Copy(w, s.Early) }

func (s *stream) NetConn() net.Conn { return s.Early }

// Hold waits while there may be no agent behind the 200.
func (s *stream) Hold(ctx context.Context, least time.Duration) error {
	wary, doubt := s.misgivings(dial.IsRepeatable(ctx))
	if wary {
		least = max(least, missingWait)
	}
	if least == 0 && !doubt {
		return nil
	}
	holding, release := context.WithCancelCause(ctx)
	defer release(nil)
	go func() {
		sleepUntil(holding, s.began.Add(least))
		if doubt {
			release(s.awaitAgent(holding))
		}
		release(errLongEnough)
	}()
	return s.listen(ctx, holding, func() dial.Sent { return dial.Sent{Repeatable: true} })
}

// misgivings reports whether some server has lately had no agent, and whether it is unknown that any has one.
func (s *stream) misgivings(repeatable bool) (wary, doubt bool) {
	a, h := s.attempt.agents, s.attempt.host
	a.mu.Lock()
	defer a.mu.Unlock()
	lately := within(a.aMixedFleet, waryFor) || a.missedWithin(h, waryFor)
	wary = s.attempt.isDoomed() || lately && !repeatable
	last := a.history.Of(h.served())
	unproven := within(a.aHostUnserved, doubtFor) && last.Succeeded.Before(a.aHostUnserved)
	return wary, a.anAnswer.IsZero() || last.Err != nil || unproven
}

// awaitAgent returns errLongEnough once a probe has been answered, and fails if all agents are frozen.
func (s *stream) awaitAgent(ctx context.Context) error {
	a, h := s.attempt.agents, s.attempt.host
	_, verdict := a.awaitAnswer(ctx, h, s.began)
	if errors.Is(verdict, wire.ErrAgentSilent) {
		return verdict
	}
	if a.missedWithin(h, missingFor) { // the probes have just found that
		sleepUntil(ctx, time.Now().Add(missingWait))
	}
	return errLongEnough
}

func (s *stream) Await(ctx context.Context, sent func() dial.Sent) error {
	if sent == nil {
		return s.awaitAsRival(ctx)
	}
	waiting, end := context.WithCancelCause(ctx)
	defer end(nil)
	quiet := s.attempt.agents.link.Patience(quietAfter)
	watch := time.AfterFunc(quiet, func() { end(s.watch(waiting, sent)) })
	defer watch.Stop()
	return s.listen(ctx, waiting, sent)
}

// listen waits for the server's next word until waiting ends. That context's cause is then the outcome.
func (s *stream) listen(ctx, waiting context.Context, sent func() dial.Sent) error {
	start := time.Now()
	err := s.Early.Await(waiting)
	if waiting.Err() != nil && errors.Is(err, waiting.Err()) {
		err = context.Cause(waiting)
	}
	if errors.Is(err, errLongEnough) {
		return nil
	}
	s.mu.Lock()
	s.ended = err != nil
	asked := s.asked
	s.mu.Unlock()

	var took time.Duration
	if !asked.IsZero() && sent().Repeatable { // any other request may take its time
		took = time.Since(asked)
	}
	s.attempt.learn(err, took, false)
	if errors.Is(err, io.EOF) {
		err = s.explainClose(ctx, start, sent().Repeatable)
	}
	if err != nil && !errors.Is(err, net.ErrClosed) && !errors.Is(err, context.Canceled) && !errors.Is(err, errUnexplained) {
		trace.Note(ctx, trace.Agent, s.attempt.address, s.began, err)
	}
	return err
}

func (s *stream) awaitAsRival(ctx context.Context) error {
	start := time.Now()
	err := s.Early.Await(ctx)
	s.attempt.learn(err, time.Since(start), true)
	if errors.Is(err, io.EOF) && s.attempt.agents.missedWithin(s.attempt.host, missingFor) {
		return wire.ErrNoAgent
	}
	return err
}
