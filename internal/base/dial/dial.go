package dial

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/deadline"
)

// nextAttemptAfter is RFC 8305's delay between a name's addresses.
const nextAttemptAfter = 250 * time.Millisecond

// Runner runs dials, and holds what they learn from each other.
type Runner struct {
	History History
	Link    Link

	raced  func(Winner)
	rivals atomic.Int64    // under way, of all dials
	life   context.Context // ends with Close
	stop   context.CancelFunc
}

// NewRunner does no I/O. raced is told the end of each race, and must not wait.
func NewRunner(raced func(Winner)) *Runner {
	r := &Runner{raced: raced}
	r.life, r.stop = context.WithCancel(context.Background())
	return r
}

// Close ends the wait for streams that have lost a race.
func (r *Runner) Close() { r.stop() }

// State is what is known of a dial.
type State int

// The states.
const (
	Connected State = iota
	// Dialling may yet fail, or end on another attempt.
	Dialling
	// Presumed has met only silence, and is taken for connected. The target's first byte or close will confirm it.
	Presumed
	Failed
)

// Status is a dial's state, and the attempt that has or last had the caller's bytes.
type Status struct {
	State State
	Key   Key
}

// Result is a dial's connection, which the caller closes.
type Result struct {
	Conn net.Conn
	// Status is for records. Reads and writes need not ask.
	Status func() Status
}

// Dial is one call of [Runner.Run].
type Dial struct {
	runner   *Runner
	conn     *conn
	life     context.Context // ends with the dial
	deadline time.Time       // zero is none
	// turn is full while a stream has the caller's bytes, or is about to be given them.
	turn chan struct{}
	// unconfirmed is closed once the caller has to speak for the dial to go on.
	unconfirmed chan struct{}
}

// Run calls connect, which calls [Dial.Try] and returns nil once that has. Cancelling ctx has no effect after
// Run has returned, but its deadline bounds every attempt that begins later.
func (r *Runner) Run(ctx context.Context, connect func(context.Context, *Dial) error) (Result, error) {
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	d := &Dial{runner: r, life: life, turn: make(chan struct{}, 1), unconfirmed: make(chan struct{})}
	d.deadline, _ = ctx.Deadline()
	d.conn = newConn(stop, IsRepeatable(ctx))
	go func() {
		defer stop()
		ctx, cancel := d.bounded(life)
		defer cancel()
		d.conn.finish(connect(ctx, d))
	}()

	ended := ctx.Done()
	for {
		select {
		case <-d.conn.done:
			return d.conn.result()
		case <-d.unconfirmed:
			return d.conn.result()
		case <-ended:
			ended = nil
			// A deadline is left to the attempts, which then say what they were waiting for.
			if errors.Is(ctx.Err(), context.Canceled) {
				stop()
			}
		}
	}
}

func (d *Dial) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if d.deadline.IsZero() {
		return ctx, func() {}
	}
	return context.WithDeadline(ctx, d.deadline)
}

// CanGoOn reports, after a failure, whether another attempt may be made. It may not once the time is up, the
// caller has left, or bytes that are not repeatable may have reached a target.
func (d *Dial) CanGoOn() bool {
	expired := !d.deadline.IsZero() && !time.Now().Before(d.deadline)
	return !expired && d.life.Err() == nil && !d.conn.isSpent()
}

// History is the Runner's.
func (d *Dial) History() *History { return &d.runner.History }

// Try staggers attempts until one has connected. Those that have lately failed come last. There is at least one.
func (d *Dial) Try(attempts []Attempt) error {
	list := &list{Dial: d, pursuits: d.order(attempts)}
	defer list.releaseTurn()
	if len(attempts) == 1 {
		err := list.pursuits[0].run(d.life)
		if err != nil {
			list.failed(0, err)
		}
		return list.failure
	}
	_, err := Hedge[struct{}]{Try: list.try, Due: list.due, Failed: list.failed}.Run(d.life)
	if err != nil {
		return list.failure
	}
	return nil
}

func (d *Dial) order(attempts []Attempt) []*pursuit {
	var working, failing []*pursuit
	for _, attempt := range attempts {
		p := &pursuit{Attempt: attempt, dial: d, last: d.runner.History.Of(attempt.Key)}
		if p.last.failing() {
			failing = append(failing, p)
		} else {
			working = append(working, p)
		}
	}
	return slices.Concat(working, failing)
}

// list is one call of Try.
type list struct {
	*Dial
	pursuits []*pursuit
	// failure is the one to report so far: the earliest of the widest scope.
	failure error
	scope   Scope
	hasTurn bool
}

func (l *list) try(ctx context.Context, n int) (struct{}, error) {
	return struct{}{}, l.pursuits[n].run(ctx)
}

func (l *list) due(progress Progress) time.Duration {
	if progress.Started == len(l.pursuits) || !l.CanGoOn() {
		return Never
	}
	latest := l.pursuits[progress.Started-1]
	delay := latest.Link.Patience(max(nextAttemptAfter, min(2*latest.last.Usual, maxPatience)))
	if len(l.turn) > 0 {
		return delay // another stream could only wait for the one that has the turn
	}
	return Staggered(len(l.pursuits), delay)(progress)
}

func (l *list) failed(n int, err error) (final bool) {
	p := l.pursuits[n]
	scope, err := p.explain(err)
	// The turn keeps the others from taking the caller's bytes while they are being cancelled.
	l.hasTurn = scope == OfAll && l.tryTurn()
	final = p.spent || l.hasTurn
	if l.failure == nil || scope > l.scope || final {
		l.failure = err
		l.scope = scope
	}
	return final
}

func (l *list) tryTurn() bool {
	select {
	case l.turn <- struct{}{}:
		return true
	default:
		return false
	}
}

func (l *list) releaseTurn() {
	if l.hasTurn {
		<-l.turn
	}
}

// letCallerSpeak has Run return. Only the holder of the turn calls it.
func (d *Dial) letCallerSpeak() {
	if !deadline.IsClosed(d.unconfirmed) {
		close(d.unconfirmed)
	}
}

type repeatable struct{}

// Repeatable marks a dial whose caller writes, before the first answer, only what
// changes nothing at the target. Those bytes may go on several streams, and arrive late.
func Repeatable(ctx context.Context) context.Context {
	return context.WithValue(ctx, repeatable{}, true)
}

// IsRepeatable reports whether ctx has that mark.
func IsRepeatable(ctx context.Context) bool { return ctx.Value(repeatable{}) != nil }

// Wait waits until the dial that gave c has ended, or ctx has. It returns the dial's failure, if any.
func Wait(ctx context.Context, c net.Conn) error {
	pending, ok := c.(*conn)
	if !ok {
		return nil
	}
	select {
	case <-pending.done:
	case <-ctx.Done():
	}
	if !deadline.IsClosed(pending.done) {
		return nil
	}
	return pending.err
}
