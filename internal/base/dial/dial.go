package dial

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/deadline"
)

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

// Dial is one call of [Runner.Run], or one way of it. Its ways share the connection and the turn.
type Dial struct {
	runner   *Runner
	conn     *conn
	turn     turn
	life     context.Context // ends with the dial, or the way
	deadline time.Time       // zero is none
	guess    *Guess          // nil unless the address has yet to be confirmed
}

// turn is the right to be given all that the caller writes. One stream has it at a time, and the winner keeps it.
type turn chan struct{}

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	err := ctx.Err()
	if err != nil {
		t.release()
	}
	return err
}

func (t turn) takeIfFree() bool {
	select {
	case t <- struct{}{}:
		return true
	default:
		return false
	}
}

func (t turn) isTaken() bool { return len(t) > 0 }
func (t turn) release()      { <-t }

// Run calls connect, which calls [Dial.Try] and returns nil once that has. Cancelling ctx has no effect after
// Run has returned, but its deadline bounds every attempt that begins later.
func (r *Runner) Run(ctx context.Context, connect func(context.Context, *Dial) error) (Result, error) {
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	d := &Dial{runner: r, life: life, turn: make(turn, 1)}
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
		case <-d.conn.offered:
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

// Winner is the key of the attempt that has connected.
func (d *Dial) Winner() Key { return d.conn.status().Key }

// History is the Runner's.
func (d *Dial) History() *History { return &d.runner.History }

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
