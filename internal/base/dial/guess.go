package dial

import (
	"cmp"
	"context"
	"time"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/trace"
)

const (
	// guessAfter is longer than a lookup takes that a cache answers.
	guessAfter = time.Millisecond
	// A lookup that ends within nearby saves too little to be worth answering the caller before it.
	// Until the caller has been answered, it can be given a failure as a reply.
	nearby = 10 * time.Millisecond
)

// Guess is a dial to the address that a name last had, made while the name is looked up.
// Until Confirm, that address is sent only what is repeatable and not [Secret], and nothing of its own reaches the caller.
// The caller ends a guess with Confirm or Withdraw.
type Guess struct {
	dial      *Dial
	began     time.Time
	start     *time.Timer
	stop      context.CancelFunc
	mute      func()
	confirmed chan struct{}
	ended     chan error
}

// Guess calls connect, which calls [Dial.Try], unless the guess is ended at once.
func (d *Dial) Guess(connect func(context.Context, *Dial) error) *Guess {
	g := &Guess{dial: d, began: time.Now(), confirmed: make(chan struct{}), ended: make(chan error, 1)}
	guessing := *d
	guessing.guess = g
	guessing.life, g.mute = trace.Muteable(d.life)
	guessing.life, g.stop = context.WithCancel(guessing.life)
	g.start = time.AfterFunc(guessAfter, func() {
		ctx, cancel := d.bounded(guessing.life)
		defer cancel()
		g.ended <- connect(ctx, &guessing)
	})
	return g
}

// Withdraw ends a guess that was wrong.
func (g *Guess) Withdraw() {
	g.start.Stop()
	g.mute()
	g.stop()
}

// Started reports whether the address has been dialled. If not, it never will be.
func (g *Guess) Started() bool { return !g.start.Stop() }

// Confirm lets a guess that has started go on as any dial, and waits for it. others, if not nil, is the name's other addresses.
func (g *Guess) Confirm(others func(context.Context, *Dial) error) error {
	defer g.stop()
	close(g.confirmed)
	if others == nil {
		return <-g.ended
	}
	guessed := Way{Connect: func(context.Context, *Dial) error { return <-g.ended }}
	delay := g.dial.runner.Link.Patience(nextAttemptAfter)
	othersDue := func([]error) time.Duration { return delay - time.Since(g.began) }
	return cmp.Or(g.dial.TryWays(guessed, Way{Connect: others, Due: othersDue})...)
}

// await returns nil once the address is confirmed. A nil Guess always is.
func (g *Guess) await(ctx context.Context) error {
	if g == nil {
		return nil
	}
	select {
	case <-g.confirmed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// awaitLeaveToSend returns nil once repeatable bytes may go to the address.
func (g *Guess) awaitLeaveToSend(ctx context.Context) error {
	if g == nil || secret.in(ctx) {
		return g.await(ctx)
	}
	select {
	case <-g.confirmed:
	case <-time.After(nearby - time.Since(g.began)):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (g *Guess) isOpen() bool { return g != nil && !deadline.IsClosed(g.confirmed) }
