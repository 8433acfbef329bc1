package path

import (
	"context"
	"errors"
	"fmt"

	"github.com/kegress/kegress/internal/core/fault"
)

// Fallback takes Second where First fails in a way that When accepts.
type Fallback struct {
	First, Second Path
	When          func(ctx context.Context, request Request, failure *fault.Error) bool
	// Taken is told of each fallback that was not refused.
	Taken func()
}

// Dial implements Path.
func (p Fallback) Dial(ctx context.Context, request Request) (Conn, error) {
	conn, err := p.First.Dial(ctx, request)
	return OrElse(ctx, conn, err, func(ctx context.Context, err error) (Conn, error) {
		first := fault.Blame(err, fault.Target, fault.Unreachable)
		if ctx.Err() != nil || !p.When(ctx, request, first) {
			return Conn{}, first
		}
		conn, err := p.Second.Dial(ctx, request)
		if !errors.Is(err, fault.Denied) {
			p.Taken()
		}
		if second := fault.Blame(err, fault.Target, fault.Unreachable); second != nil {
			// The first failure is what the operator has to mend.
			return Conn{}, &fault.Error{
				Hop: second.Hop, Cause: second.Cause, Fallback: true, Err: fmt.Errorf("%w (a fallback, after %s)", second.Err, first.Summary()),
			}
		}
		return conn.amend(func(info *Info) { info.Fallback = true }), nil
	})
}
