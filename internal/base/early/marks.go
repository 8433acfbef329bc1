package early

import "context"

type mark int

const (
	repeatable mark = iota
	paced
)

// Repeatable marks a dial whose caller writes, before the first answer, only what
// changes nothing at the target. Those bytes may go on several streams, and arrive late.
func Repeatable(ctx context.Context) context.Context { return context.WithValue(ctx, repeatable, true) }

// IsRepeatable reports whether ctx has that mark.
func IsRepeatable(ctx context.Context) bool { return ctx.Value(repeatable) != nil }

// Paced marks a dial whose caller bounds its own bytes on their way, so that
// they cannot fill the way to an agent. Its uploads are never held back.
func Paced(ctx context.Context) context.Context { return context.WithValue(ctx, paced, true) }

// IsPaced reports whether ctx has that mark.
func IsPaced(ctx context.Context) bool { return ctx.Value(paced) != nil }
