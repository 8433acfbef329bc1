package agents

import (
	"context"
	"fmt"
	"time"

	"github.com/kegress/kegress/internal/base/sniff"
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
	// A replica that had no agent explains an EOF for so long.
	missingFor = 2 * time.Second
	// maxAtomicWrite is read by the server whole or not at all.
	maxAtomicWrite = 4096
)

// errUnexplained is a close that is cheaper to try again than to look into.
var errUnexplained = fmt.Errorf("%w", wire.ErrClosedAtOnce)

// watch follows a silent stream until it has failed, or is presumed to be connected.
func (p *pending) watch() {
	end := func(err error) {
		if p.waiting.Err() == nil {
			_ = p.conclude(err)
		}
	}
	if _, verdict := p.fleet.awaitAnswer(p.waiting, p.to, p.began); verdict != nil {
		end(verdict)
		return
	}
	// Not a sleep: the stacks of a burst's streams would grow after the memory guard has admitted them.
	later := time.AfterFunc(dialLimit, func() { end(p.awaitOwed(p.waiting)) })
	context.AfterFunc(p.waiting, func() { later.Stop() })
}

func (p *pending) awaitOwed(ctx context.Context) error {
	f := p.fleet
	// Most such streams are only quiet. But some protocols owe an answer at once, and may yet be raced.
	p.mu.Lock()
	asked, owes := p.asked, p.written > 0 && (p.harmless() || sniff.Classify(p.first) == sniff.LDAP)
	p.mu.Unlock()
	if !owes {
		return nil
	}
	start := asked.Add(requestLimit - server.AgentTimeout - quietAfter)
	sleepUntil(ctx, start)
	f.await(ctx, p.to, start, true, func() bool { return ctx.Err() != nil || f.lost.After(start) })
	sleepUntil(ctx, asked.Add(requestLimit))
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.lost.After(start) {
		return nil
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
func (p *pending) explainClose(ctx context.Context, harmless bool) (unread bool, err error) {
	if !within(p.began, quietAfter) {
		return false, nil
	}
	// A close that leaves bytes unread is followed by a reset. If there was only
	// one piece to read, none of it has gone on.
	mayRepeat := func() bool { return harmless || p.writes == 1 && p.written <= maxAtomicWrite && p.awaitReset(ctx) }
	f := p.fleet
	f.mu.Lock()
	blind := p.attempts < blindAttempts && !within(p.to.missing, missingFor)
	f.mu.Unlock()
	switch {
	case blind && mayRepeat():
		return true, errUnexplained
	case f.await(ctx, p.to, p.began, true, func() bool { return within(p.to.missing, missingFor) }):
		return mayRepeat(), wire.ErrNoAgent
	case p.writes == 0 || p.lead.WasReset():
		// The probes may have missed the one replica without an agent, so only a
		// stream that has delivered its bytes is a success.
		return false, wire.ErrClosedAtOnce
	}
	return false, nil
}

// awaitReset reports whether the server's close was followed by a reset. Bytes
// that crossed the close draw theirs a round trip later.
func (p *pending) awaitReset(ctx context.Context) bool {
	end := time.Now().Add(missingWait + 2*p.RoundTrip())
	for pause := time.Millisecond; !p.lead.WasReset(); pause = min(2*pause, 16*time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(end) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

func (p *pending) RoundTrip() time.Duration {
	p.fleet.mu.Lock()
	defer p.fleet.mu.Unlock()
	return p.fleet.roundTrip
}
