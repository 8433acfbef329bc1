package agents

import (
	"context"
	"fmt"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/tunnel/server"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

// A server that has answered early says nothing of a frozen agent, and only
// closes if it has none. A quiet or curt target looks the same, so probes decide.
const (
	// After quietAfter an agent is asked for a sign of life, and an EOF is the target's.
	quietAfter = time.Second
	// dialLimit is the agent's own, with time for its answer to arrive.
	dialLimit = 5500 * time.Millisecond
	// requestLimit ends a handshake or a bind that has had no answer at all while an agent is lost.
	requestLimit = time.Minute
	// A server that had no agent explains an EOF for so long.
	missingFor = 2 * time.Second
	// maxAtomicWrite is read by the server whole or not at all.
	maxAtomicWrite = 4096
)

// errUnexplained is a close that is cheaper to try again than to look into.
var errUnexplained = fmt.Errorf("%w", wire.ErrClosedAtOnce)

// watch follows a silent stream. It returns its failure, or errLongEnough once it is presumed to be connected.
func (s *stream) watch(ctx context.Context, sent func() dial.Sent) error {
	a, h := s.attempt.agents, s.attempt.host
	if _, verdict := a.awaitAnswer(ctx, h, s.began); verdict != nil {
		return verdict
	}
	sleepUntil(ctx, time.Now().Add(dialLimit))

	// Most such streams are only quiet. But some protocols owe an answer at once, and may yet be raced.
	request := sent()
	if request.Bytes == 0 || !request.Repeatable && !request.LDAP {
		return errLongEnough
	}
	giveUp := request.First.Add(requestLimit)
	lastSurvey := giveUp.Add(-server.AgentTimeout - quietAfter)
	sleepUntil(ctx, lastSurvey)
	isLost := func() bool { return a.aSilentProbe.After(lastSurvey) }
	a.await(ctx, h, lastSurvey, true, isLost)
	sleepUntil(ctx, giveUp)

	a.mu.Lock()
	defer a.mu.Unlock()
	if !isLost() {
		return errLongEnough
	}
	return fmt.Errorf("%w: nothing came back in %s, and one of the agents is lost", wire.ErrAgentSilent, requestLimit)
}

func sleepUntil(ctx context.Context, t time.Time) {
	select {
	case <-time.After(time.Until(t)):
	case <-ctx.Done():
	}
}

// explainClose tells the lack of an agent from a target that closed without a word, which gives nil.
// The close has been listened for since then. Nothing is written any more, so the counts need no lock.
func (s *stream) explainClose(ctx context.Context, since time.Time, repeatable bool) error {
	if !within(since, quietAfter) {
		return nil
	}
	a, h := s.attempt.agents, s.attempt.host
	agentMissing := func() bool { return a.missedWithin(h, missingFor) }
	if !agentMissing() {
		closes := s.attempt.unexplained.Add(1)
		if closes < dial.BlindStreams && s.mayRepeat(ctx, repeatable) {
			// The last try follows a survey. One that came only after it would miss a server that has just found an agent.
			if closes == dial.BlindStreams-1 {
				a.await(ctx, h, s.began, true, agentMissing)
			}
			return dial.Unread{Err: errUnexplained}
		}
	}
	if a.await(ctx, h, s.began, true, agentMissing) {
		if s.mayRepeat(ctx, repeatable) {
			return dial.Unread{Err: wire.ErrNoAgent}
		}
		return wire.ErrNoAgent
	}
	// The probes may have missed the one server without an agent, so only a stream that has delivered its bytes is a success.
	if s.writes == 0 || s.WasReset() {
		return wire.ErrClosedAtOnce
	}
	return nil
}

// mayRepeat reports whether a closed stream's bytes may go on another. A close that leaves bytes
// unread is followed by a reset. If there was only one piece to read, none of it has then gone on.
func (s *stream) mayRepeat(ctx context.Context, repeatable bool) bool {
	if repeatable || s.writes == 0 {
		return true
	}
	return s.writes == 1 && s.written <= maxAtomicWrite && s.awaitReset(ctx)
}

// awaitReset reports whether the server's close was followed by a reset. Bytes
// that crossed the close draw theirs a round trip later.
func (s *stream) awaitReset(ctx context.Context) bool {
	end := time.Now().Add(missingWait + 2*s.attempt.agents.link.RoundTrip())
	for pause := time.Millisecond; !s.WasReset(); pause = min(2*pause, 16*time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(end) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
