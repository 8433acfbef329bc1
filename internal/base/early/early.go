// Package early carries a stream whose dial has not ended yet.
//
// Old Konnectivity servers answer 200 before they dial, and say nothing more if
// the dial succeeds. The caller must therefore send first. A [Conn] keeps those
// first bytes, so that when the dial does fail, each layer above can still try
// what it would have tried: another replica, the next address, the fallback.
//
//	conn, err := dial(ctx, first)
//	conn, err = early.Retry(ctx, conn, err, func(ctx context.Context, _ error) (net.Conn, error) {
//		return dial(ctx, second)
//	})
//
// The same code serves a dial that fails at once and one that fails later.
package early

import (
	"context"
	"net"
	"time"

	"github.com/kegress/kegress/internal/base/deadline"
)

// Attempt is a connection whose dial may yet fail.
type Attempt interface {
	net.Conn
	// Await returns nil once the dial has succeeded. If it has failed, unread
	// says that none of the bytes written can have reached the target.
	Await(ctx context.Context) (unread bool, err error)
	// RoundTrip is about how long a quick failure takes to show.
	RoundTrip() time.Duration
}

// step is what one layer does with the outcome. One of its two functions is set.
type step struct {
	observe func(error) error
	retry   func(context.Context, error) (net.Conn, error)
	ctx     context.Context // of the dial, for its values and its deadline
}

// Retry has retry make a new dial if this one has failed, or when it does. It is
// not called once bytes that were written may have reached a target.
func Retry(ctx context.Context, conn net.Conn, err error, retry func(context.Context, error) (net.Conn, error)) (net.Conn, error) {
	if c, ok := conn.(*Conn); ok && c.add(step{retry: retry, ctx: ctx}) {
		return conn, nil
	}
	if conn, err = Result(conn, err); err != nil {
		return retry(ctx, err)
	}
	return conn, nil
}

// Observe gives the dial's outcome to observe, now or when it is known. What
// observe returns for an error takes that error's place.
func Observe(conn net.Conn, err error, observe func(error) error) (net.Conn, error) {
	if c, ok := conn.(*Conn); ok && c.add(step{observe: observe}) {
		return conn, nil
	}
	conn, err = Result(conn, err)
	if replaced := observe(err); err != nil {
		return nil, replaced
	}
	return conn, nil
}

// Result turns a connection whose dial has failed by now into that failure.
func Result(conn net.Conn, err error) (net.Conn, error) {
	c, ok := conn.(*Conn)
	if !ok || !deadline.IsClosed(c.done) || c.err == nil {
		return conn, err
	}
	_ = c.Close()
	return nil, c.err
}

// Pending reports whether conn's dial has yet to end.
func Pending(conn net.Conn) bool {
	c, ok := conn.(*Conn)
	return ok && !deadline.IsClosed(c.done)
}

// Confirmed reports whether conn's dial is known to have succeeded. One that has met only
// silence ends in the presumption that it has, and is confirmed by the target's first byte or close.
func Confirmed(conn net.Conn) bool {
	if c, ok := conn.(*Conn); ok {
		return deadline.IsClosed(c.done) && c.err == nil && Confirmed(c.current)
	}
	attempt, ok := conn.(interface{ Confirmed() bool })
	return !ok || attempt.Confirmed()
}

// Wait waits until conn's dial has ended or ctx has, and returns the dial's failure, if any.
func Wait(ctx context.Context, conn net.Conn) error {
	if c, ok := conn.(*Conn); ok {
		select {
		case <-c.done:
			return c.err
		case <-ctx.Done():
		}
	}
	return nil
}

// WaitFor is Wait for at most d.
func WaitFor(ctx context.Context, conn net.Conn, d time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	_ = Wait(ctx, conn) // Result tells
}

// New starts to wait for the outcome of attempt's dial. The caller closes the result.
func New(attempt Attempt) *Conn {
	c := &Conn{current: attempt, attached: true, done: make(chan struct{}), changed: make(chan struct{}), quickFailure: 3 * attempt.RoundTrip()}
	c.patience = time.Now().Add(c.quickFailure)
	c.life, c.stop = context.WithCancel(context.Background())
	go c.run(attempt.Await)
	return c
}

func (c *Conn) add(s step) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if deadline.IsClosed(c.done) {
		return false
	}
	c.steps = append(c.steps, s)
	return true
}

// run takes each outcome through the steps, until a retry starts a new wait or none is left.
func (c *Conn) run(await func(context.Context) (bool, error)) {
	unread, err := await(c.life)
	resend := err != nil && c.detach(unread)
	for s, ok := c.nextStep(err); ok; s, ok = c.nextStep(err) {
		switch {
		case s.observe != nil:
			if replaced := s.observe(err); err != nil {
				err = replaced
			}
		case err != nil && resend:
			var conn net.Conn
			if conn, err = c.retry(s, err); err != nil {
				continue
			}
			c.attach(conn)
			if next, ok := conn.(*Conn); ok {
				unread, err = next.await(c.life)
				resend = err != nil && c.detach(unread)
			}
		}
	}
}

// await makes a Conn the attempt of another.
func (c *Conn) await(ctx context.Context) (unread bool, err error) {
	select {
	case <-c.done:
		return c.unread, c.err
	case <-ctx.Done():
		return false, net.ErrClosed
	}
}

// retry runs s with the deadline of its dial, whose context has been cancelled by now.
func (c *Conn) retry(s step, failure error) (net.Conn, error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(s.ctx))
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	if at, ok := s.ctx.Deadline(); ok {
		ctx, cancel = context.WithDeadline(ctx, at)
		defer cancel()
	}
	if ctx.Err() != nil || c.life.Err() != nil {
		return nil, failure
	}
	return s.retry(ctx, failure)
}

// nextStep returns the next step or, if none is left, makes err the outcome.
func (c *Conn) nextStep(err error) (step, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.steps) > 0 {
		s := c.steps[0]
		c.steps = c.steps[1:]
		return s, true
	}
	if c.err, c.steps, c.kept = err, nil, nil; err == nil {
		_ = c.current.SetReadDeadline(c.readDeadline.Time())
	}
	c.readDeadline.Set(time.Time{})
	close(c.done)
	return step{}, false
}

type repeatable struct{}

// Repeatable marks a dial whose caller writes, before the first answer, only what
// changes nothing at the target. Those bytes may go on several streams, and arrive late.
func Repeatable(ctx context.Context) context.Context {
	return context.WithValue(ctx, repeatable{}, true)
}

// IsRepeatable reports whether ctx has that mark.
func IsRepeatable(ctx context.Context) bool { return ctx.Value(repeatable{}) != nil }
