package dial

import (
	"context"
	"fmt"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

const startTLS = "\x30\x1d\x02\x01\x01\x77\x18\x80\x161.3.6.1.4.1.1466.20037"

// guessing dials old at once. The lookup takes a second, and answers with fresh, which may be old.
func guessing(ctx context.Context, t *testing.T, old, fresh *attempt) net.Conn {
	to := func(a *attempt) func(context.Context, *Dial) error {
		return func(_ context.Context, d *Dial) error { return d.Try([]Attempt{{Open: connected(a)}}) }
	}
	result, err := NewRunner(nil).Run(ctx, func(ctx context.Context, d *Dial) error {
		guess := d.Guess(to(old))
		time.Sleep(time.Second)
		if fresh == old && guess.Started() {
			return guess.Confirm(nil)
		}
		guess.Withdraw()
		return to(fresh)(ctx, d)
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = result.Conn.Close() })
	return result.Conn
}

func TestWhatAGuessIsSent(t *testing.T) {
	for name, c := range map[string]struct {
		mark        func(context.Context) context.Context
		text, ahead string
	}{
		"StartTLS":        {context.WithoutCancel, startTLS, startTLS},
		"a bind":          {context.WithoutCancel, "\x30\x0c\x02\x01\x01\x60\x07\x02\x01\x03\x04\x00\x80\x00", ""},
		"a CONNECT":       {Repeatable, "CONNECT", "CONNECT"},
		"with a password": {func(ctx context.Context) context.Context { return Secret(Repeatable(ctx)) }, "CONNECT", ""},
	} {
		for _, right := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", right: ", right), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					old, fresh := newAttempt(t), newAttempt(t)
					if right {
						fresh = old
					}
					start := time.Now()
					conn := guessing(c.mark(t.Context()), t, old, fresh)
					write(t, conn, c.text)
					if time.Since(start) < time.Second {
						old.wantBytes(t, c.ahead)
					}
					time.Sleep(time.Second)
					write(t, conn, "password")
					fresh.wantBytes(t, c.text+"password")
					if !right {
						old.wantBytes(t, c.ahead)
					}
				})
			})
		}
	}
}

func TestNothingOfAWrongGuessReachesTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, fresh := newAttempt(t), newAttempt(t)
		for a, text := range map[*attempt]string{old: "old", fresh: "new"} {
			go func() { _, _ = io.WriteString(a.far, text) }()
		}
		got := make([]byte, 3)
		if _, err := io.ReadFull(guessing(t.Context(), t, old, fresh), got); err != nil || string(got) != "new" {
			t.Errorf("read %q, %v", got, err)
		}
	})
}
