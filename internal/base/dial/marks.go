package dial

import "context"

// mark is something that a caller says of its dial.
type mark int

const (
	repeatable mark = iota
	secret
	decrypted
	transport
)

func (m mark) put(ctx context.Context) context.Context { return context.WithValue(ctx, m, true) }
func (m mark) in(ctx context.Context) bool             { return ctx.Value(m) != nil }

// Repeatable marks a dial whose caller writes, before the first answer, only what
// changes nothing at the target. Those bytes may go on several streams, and arrive late.
func Repeatable(ctx context.Context) context.Context { return repeatable.put(ctx) }

// IsRepeatable reports whether ctx has that mark.
func IsRepeatable(ctx context.Context) bool { return repeatable.in(ctx) }

// Secret marks a dial whose first bytes hold a password. A [Guess] is sent none of them.
func Secret(ctx context.Context) context.Context { return secret.put(ctx) }

// Decrypted marks a dial whose TLS kegress itself ends. Its client therefore cannot see a truncation.
func Decrypted(ctx context.Context) context.Context { return decrypted.put(ctx) }

// IsDecrypted reports whether ctx has that mark.
func IsDecrypted(ctx context.Context) bool { return decrypted.in(ctx) }

// ForTransport marks a dial to a gateway. No client has asked for it, so nothing is prepared for the next one.
func ForTransport(ctx context.Context) context.Context { return transport.put(ctx) }

// IsForTransport reports whether ctx has that mark.
func IsForTransport(ctx context.Context) bool { return transport.in(ctx) }
