package dial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"
)

// Attempt is one address, by one carrier.
type Attempt struct {
	Key Key
	// Open returns a stream, which may be an [Unconfirmed] or an [Asked]. A rival avoids what may be why another is overdue.
	Open func(ctx context.Context, rival bool) (net.Conn, error)
	// Explain, if set, names the attempt's failure. It runs on the goroutine of Try.
	Explain func(error) (Scope, error)
	// Link is nil unless the attempt crosses it.
	Link *Link
	// Agents is nil unless a second stream may fare better than the first.
	Agents Agents
	// Hold is how long a failure is waited for before the caller is answered. It is for a dial that is likely to fail.
	Hold time.Duration
}

// Scope is what a failure says of a dial's other attempts. The widest is the one to report.
type Scope int

// The scopes.
const (
	// OfAddress is the address's own failure. It is remembered.
	OfAddress Scope = iota
	// OfCarrier means that the address could not be tried, though another may be.
	OfCarrier
	// OfAll means that the rest of the list would fail too.
	OfAll
)

// Agents is what one attempt knows of the agents, of which a server gives each stream to one at random.
type Agents interface {
	// Admit fails, or waits, while another stream is known to be in vain.
	Admit(ctx context.Context) error
	// Again reports whether a stream that has failed is worth following by another.
	Again(ctx context.Context, failure error) bool
	// Suspect looks for a lost agent, unless that has been done since then. Lost reports that there is one.
	Suspect(since time.Time)
	Lost() bool
	// AllowRival reports whether a race that began then may have one more.
	AllowRival(began time.Time) bool
	// Missed reports a failure on the way to an agent, and Refused one that an agent has told of.
	Missed(error) bool
	Refused(error) bool
}

// Unconfirmed is a stream whose dial may yet fail, and whose success only the target's answer may show.
type Unconfirmed interface {
	net.Conn
	// Hold waits while the dial is likely to fail, and at least so long for it to. It returns the failure.
	Hold(ctx context.Context, least time.Duration) error
	// Await returns nil once the dial has succeeded, or is presumed to have. A failure may be an [Unread].
	// sent tells what the caller has written. It is nil for a rival, which is never presumed to be connected.
	Await(ctx context.Context, sent func() Sent) error
	// Confirmed reports whether anything has come from the target, if only its close.
	Confirmed() bool
}

// Unread is a failure after which none of the bytes written can reach the target.
type Unread struct{ Err error }

func (u Unread) Error() string { return u.Err.Error() }
func (u Unread) Unwrap() error { return u.Err }

// quickFailure is the longest that a caller is kept waiting to be told of a failure that is likely to recur.
const quickFailure = 500 * time.Millisecond

// pursuit is an attempt that is being made.
type pursuit struct {
	Attempt
	dial  *Dial
	last  Outcome // before this attempt
	began time.Time
	// streams counts those that may have reached the target.
	streams int
	// spent is set if it has failed with bytes that cannot be sent again.
	spent bool
}

// run returns nil once the caller's connection is on a stream of this attempt for good.
func (p *pursuit) run(ctx context.Context) error {
	history := &p.dial.runner.History
	p.began = time.Now()
	err := p.connect(ctx)
	for err != nil && p.Agents != nil && ctx.Err() == nil && p.dial.CanGoOn() {
		again, interrupted := p.again(ctx, err)
		if !again {
			err = interrupted
			break
		}
		err = p.connect(ctx)
	}
	switch {
	case err == nil:
		history.Succeed(p.Key)
	case ctx.Err() != nil:
		history.update(p.Key, func(o *Outcome) { o.Succeeded = time.Time{} }) // it may have stopped working
	}
	return err
}

// again asks the agents whether to go on. If not, it returns the error to end with.
func (p *pursuit) again(ctx context.Context, failure error) (bool, error) {
	ctx, cancel := p.dial.bounded(ctx)
	defer cancel()
	if p.Agents.Missed(failure) {
		p.streams--
	}
	again := p.Agents.Again(ctx, failure)
	if ctx.Err() != nil {
		return false, fmt.Errorf("%w: %w", ctx.Err(), failure)
	}
	return again, failure
}

// connect opens one stream, with its rivals, and follows it to its outcome.
func (p *pursuit) connect(ctx context.Context) error {
	stream, err := p.open(ctx)
	if err != nil {
		return err
	}
	sent, err := p.awaitTurn(ctx, stream)
	if err != nil {
		_ = stream.Close()
		return err
	}
	unconfirmed, ok := stream.(Unconfirmed)
	if !ok {
		p.dial.conn.attach(stream, p.Key, sent, 0)
		return nil
	}
	err = p.confirm(ctx, unconfirmed, sent)
	p.spent = err != nil && p.dial.conn.isSpent()
	if err != nil && !p.spent {
		p.dial.turn.release()
	}
	return err
}

// awaitTurn returns once stream has the turn, with the number of the caller's bytes that it has had already.
func (p *pursuit) awaitTurn(ctx context.Context, stream net.Conn) (sent int, err error) {
	if unconfirmed, ok := stream.(Unconfirmed); ok {
		if err := p.hold(ctx, unconfirmed); err != nil {
			return 0, err
		}
	}
	sent, err = p.awaitRight(ctx, stream)
	if err != nil {
		return 0, err
	}
	return sent, p.dial.turn.take(ctx)
}

// open returns the first stream that the carrier gives. Nothing has been sent on it, so it may always be raced.
func (p *pursuit) open(ctx context.Context) (net.Conn, error) {
	lead := func(ctx context.Context) outcome {
		ctx, cancel := p.dial.bounded(ctx)
		defer cancel()
		return p.openOne(ctx, false)
	}
	if p.Agents == nil {
		opened := lead(ctx)
		return opened.stream, opened.err
	}
	admitting, cancel := p.dial.bounded(ctx)
	defer cancel()
	p.streams++
	if err := p.Agents.Admit(admitting); err != nil {
		return nil, err
	}
	race := race{pursuit: p, lead: lead, rival: func(ctx context.Context) outcome { return p.openOne(ctx, true) }}
	opened := race.run(ctx)
	return opened.stream, opened.err
}

func (p *pursuit) openOne(ctx context.Context, rival bool) outcome {
	start := time.Now()
	stream, err := p.Open(ctx, rival)
	if err != nil {
		return outcome{err: err}
	}
	took := time.Since(start)
	switch stream.(type) {
	case Asked:
	case Unconfirmed:
		// If it is the handshakes that are slow, as for want of CPU, rivals would make that worse.
		p.dial.runner.History.update(p.Key, func(o *Outcome) { o.Usual = max(o.Usual, took) })
	default:
		p.noteAnswer(took)
	}
	return outcome{stream: stream}
}

func (p *pursuit) noteAnswer(took time.Duration) {
	p.dial.runner.History.update(p.Key, func(o *Outcome) { o.Usual = max(took, o.Usual*3/4) })
}

// confirm gives lead the caller's bytes beyond those sent, and waits until it or a rival has been answered.
func (p *pursuit) confirm(ctx context.Context, lead Unconfirmed, sent int) error {
	conn := p.dial.conn
	conn.attach(lead, p.Key, sent, 3*p.Link.RoundTrip())
	conn.offer(lead, p.Key)

	race := race{pursuit: p, leadHasBytes: true, rival: p.sendAgain}
	race.lead = func(ctx context.Context) outcome {
		start := time.Now()
		err := lead.Await(ctx, conn.sent)
		if err == nil && lead.Confirmed() {
			p.noteFirstBytes(start, conn.sent())
		}
		return outcome{stream: lead, err: err}
	}
	won := race.run(ctx)
	switch {
	case won.byRival && won.err == nil:
		conn.attach(won.stream, p.Key, won.sent, 0)
	case !won.byRival && won.err != nil:
		_, unread := errors.AsType[Unread](won.err)
		conn.detach(unread)
	}
	return won.err
}

// hold keeps the caller's bytes from a stream that will probably fail. Once the caller has
// spoken, a failure can no longer be given as a reply, and sometimes not be retried.
func (p *pursuit) hold(ctx context.Context, lead Unconfirmed) error {
	ctx, cancel := p.dial.bounded(ctx)
	defer cancel()
	least := p.Hold
	if p.last.failing() && p.last.FailedAfter < quickFailure {
		least = max(least, 2*p.last.FailedAfter+quickFailure/10)
	}
	return lead.Hold(ctx, least)
}

// noteFirstBytes learns from the answer on a stream that has waited since start.
func (p *pursuit) noteFirstBytes(start time.Time, sent Sent) {
	p.dial.runner.History.update(p.Key, func(o *Outcome) { o.Greets = sent.Bytes == 0 })
	if sent.First.After(start) {
		start = sent.First
	}
	// Any other request may take its time.
	if sent.Repeatable {
		p.noteAnswer(time.Since(start))
	}
}

// sendAgain returns another stream that has been sent the caller's bytes, and is known to be connected.
func (p *pursuit) sendAgain(ctx context.Context) outcome {
	opened := p.openOne(ctx, true)
	if opened.err != nil {
		return opened
	}
	stream := opened.stream
	first, _ := p.dial.conn.watchRepeatable()
	stop := context.AfterFunc(ctx, func() { _ = stream.Close() })
	if len(first) > 0 {
		_, _ = stream.Write(first) // a read tells why it failed
	}
	var err error
	if unconfirmed, ok := stream.(Unconfirmed); ok {
		start := time.Now()
		err = unconfirmed.Await(ctx, nil)
		if err == nil {
			p.noteFirstBytes(start, Sent{Bytes: len(first), Repeatable: true})
		}
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = stream.Close()
		return outcome{err: err}
	}
	return outcome{stream: stream, sent: len(first)}
}

// explain names a failure, and remembers it if it is the address's own.
func (p *pursuit) explain(failure error) (Scope, error) {
	scope := OfAddress
	if p.Explain != nil {
		scope, failure = p.Explain(failure)
	}
	if scope == OfAddress && p.dial.life.Err() == nil {
		p.dial.runner.History.Fail(p.Key, failure, time.Since(p.began))
	}
	return scope, failure
}
