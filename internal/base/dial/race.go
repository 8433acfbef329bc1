package dial

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/trace"
)

// A frozen agent never answers, and a slow target looks the same. So a stream whose answer is overdue gets a
// rival, and later a second one. Only while an agent is known to be lost does it get more.
const (
	// An answer is overdue after twice the time that is usual for its address, and at least minPatience.
	minPatience = 400 * time.Millisecond
	// maxDoubt is when a lost agent is looked for at the latest, however slow the address usually is.
	maxDoubt = 2 * minPatience
	// Each step, the number of streams doubles while an agent is lost.
	step = minPatience / 2
	// BlindStreams is the most connections that a slow target sees for one attempt, unless an agent is lost.
	BlindStreams = 3
	// maxRivals bounds those of all dials. Each of an attempt's streams takes rivalShare
	// off its own bound, so that slow targets cannot take them all from a new dial.
	maxRivals  = 256
	rivalShare = 12
	// leadLimit is longer than an agent gives its own dial.
	leadLimit = 7 * time.Second
)

// Winner says how a race has ended.
type Winner string

// Which of a race's streams was answered. A first that is only slow counts, even if a rival has taken its place.
const (
	First Winner = "first"
	Other Winner = "other"
	None  Winner = "none"
)

// outcome is the end of one stream's wait. A lead may have a stream beside its error.
type outcome struct {
	stream  net.Conn
	err     error
	byRival bool
	// sent counts the caller's bytes that a rival has had.
	sent int
}

// race is one stream, the lead, and its rivals. Any end of the lead ends the race.
type race struct {
	*pursuit
	lead, rival func(context.Context) outcome
	// leadHasBytes is set if the caller writes to the lead. It can then be raced only while that is repeatable.
	leadHasBytes bool

	began     time.Time
	leadEnded chan outcome
	// nextStep is when to decide again, and wanted how many rivals the last step has yet to start.
	nextStep       time.Time
	wanted, rivals int
	// refused is set once an agent has refused a rival, and lost if an agent was lost at the last step.
	refused, lost atomic.Bool
}

func (r *race) run(ctx context.Context) outcome {
	if r.Agents == nil {
		return r.lead(ctx)
	}
	r.began = time.Now()
	r.leadEnded = make(chan outcome, 1)
	// The lead outlasts a rival's win, since only its silence shows that an agent is lost.
	leading, mute := trace.Muteable(context.WithoutCancel(ctx))
	leading, stopLead := context.WithCancel(leading)
	unlink := context.AfterFunc(ctx, stopLead)
	defer unlink()

	won, _ := Hedge[outcome]{
		Try: func(ctx context.Context, n int) (outcome, error) {
			if n > 0 {
				return r.tryRival(trace.With(ctx, nil))
			}
			r.leadEnded <- r.lead(leading)
			return outcome{}, nil
		},
		Due: r.due, Failed: r.rivalFailed, Discard: outcome.close,
	}.Run(ctx)

	if won.byRival && (!r.leadHasBytes || r.dial.conn.detachIfRepeatable()) {
		mute()
		trace.Note(ctx, trace.Agent, fmt.Sprintf("%s, by another of %d dials", r.Key.Address, r.rivals+1), r.began, won.err)
		go r.awaitLead(stopLead)
		return won
	}
	won.close()
	lead := <-r.leadEnded
	stopLead()
	if r.rivals > 0 {
		r.report(lead, None)
	}
	return lead
}

func (o outcome) close() {
	if o.stream != nil {
		_ = o.stream.Close()
	}
}

func (r *race) tryRival(ctx context.Context) (outcome, error) {
	rival := r.rival(ctx)
	rival.byRival = true
	r.dial.runner.rivals.Add(-1)
	if !r.Agents.Refused(rival.err) {
		return rival, rival.err
	}
	// The target may refuse only a second connection, so this counts only if the lead's agent may be lost.
	r.refused.Store(true)
	for !r.lost.Load() {
		select {
		case <-time.After(step / 2):
		case <-ctx.Done():
			return rival, rival.err
		}
	}
	return rival, nil
}

func (r *race) rivalFailed(_ int, err error) (final bool) {
	if r.Agents.Missed(err) {
		r.streams--
	}
	return false
}

func (r *race) due(Progress) time.Duration {
	if !time.Now().Before(r.nextStep) {
		r.takeStep()
	}
	if r.wanted > 0 && r.bookRival() {
		r.wanted--
		return 0
	}
	r.wanted = 0
	return max(time.Until(r.nextStep), time.Millisecond)
}

// takeStep decides how many rivals to start now.
func (r *race) takeStep() {
	r.nextStep = time.Now().Add(step)
	last := r.dial.runner.History.Of(r.Key)
	since, answerOwed, mayRace := r.silence(last)
	if !mayRace {
		return
	}
	waited := time.Since(since)
	if waited < minPatience {
		r.nextStep = since.Add(minPatience)
		return
	}

	patience := r.Link.Patience(max(minPatience, 2*last.Usual))
	doubt := r.Link.Patience(min(patience, maxDoubt))
	if answerOwed && waited >= doubt+step && !r.Agents.Lost() {
		r.Agents.Suspect(since)
	}
	r.lost.Store(waited >= doubt && r.Agents.Lost())
	r.wanted = r.streamsWanted(answerOwed, int(waited/patience)) - r.streams
}

// silence returns since when the lead has been silent, whether the target owes an answer, and whether a rival could stand in.
func (r *race) silence(last Outcome) (since time.Time, answerOwed, mayRace bool) {
	if !r.leadHasBytes {
		return r.began, true, true
	}
	sent := r.dial.conn.sent()
	since = r.began
	if sent.Last.After(since) {
		since = sent.Last
	}
	return since, sent.Bytes > 0 || last.Greets, sent.Repeatable
}

// streamsWanted returns how many the attempt should have had by now. overdue counts the times that its patience has run out.
func (r *race) streamsWanted(answerOwed bool, overdue int) int {
	switch {
	case r.refused.Load():
		return 0
	case r.lost.Load() && !answerOwed:
		return min(r.streams+1, MaxRunning/2) // half is left for the bytes that the caller may yet send
	case r.lost.Load():
		return min(max(r.streams+1, 2*r.streams-1), MaxRunning)
	case !answerOwed || overdue == 0:
		return 0
	}
	return min(1+overdue, BlindStreams)
}

func (r *race) bookRival() bool {
	all := &r.dial.runner.rivals
	if all.Add(1) > int64(maxRivals-rivalShare*r.streams) || !r.Agents.AllowRival(r.began) {
		all.Add(-1)
		return false
	}
	r.streams++
	r.rivals++
	return true
}

// awaitLead closes a lead that was overtaken, once it has been answered or has had its time.
func (r *race) awaitLead(stop context.CancelFunc) {
	defer stop()
	limit, cancel := context.WithDeadline(r.dial.runner.life, r.began.Add(leadLimit))
	defer cancel()
	context.AfterFunc(limit, stop)
	lead := <-r.leadEnded
	r.report(lead, Other)
	lead.close()
}

func (r *race) report(lead outcome, otherwise Winner) {
	answered := lead.err == nil && (!r.leadHasBytes || otherwise == None || isConfirmed(lead.stream))
	if answered || r.Agents.Refused(lead.err) {
		otherwise = First
	}
	r.dial.runner.raced(otherwise)
}

func isConfirmed(stream net.Conn) bool {
	unconfirmed, ok := stream.(Unconfirmed)
	return !ok || unconfirmed.Confirmed()
}
