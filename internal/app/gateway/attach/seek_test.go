package attach

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestLooksBackOff(t *testing.T) {
	for name, c := range map[string]struct {
		err                  error
		in30s, inTheNextHour int64
	}{
		"a refusal": {Refusal(errors.New("407")), 4, 61}, // an agent tries 4 times in 30 s
		"no server": {errors.New("connection refused"), 35, 170},
		"silence":   {nil, 6, 170},
	} {
		synctest.Test(t, func(t *testing.T) {
			var looks, underWay atomic.Int64
			l := Listen(Config{Log: slog.New(slog.DiscardHandler), Dial: func(ctx context.Context) (net.Conn, error) {
				looks.Add(1)
				defer underWay.Add(-1)
				if underWay.Add(1) > maxLooks {
					t.Errorf("%s: too many looks are under way", name)
				}
				if c.err == nil {
					<-ctx.Done()
				}
				return nil, cmp.Or(c.err, ctx.Err())
			}})
			defer l.Close()
			time.Sleep(30*time.Second - time.Nanosecond) // a silent look is followed by another at exactly 30 s
			first := looks.Swap(0)
			time.Sleep(time.Hour)
			if later := looks.Load(); first < 2 || first > c.in30s || later < 40 || later > c.inTheNextHour {
				t.Errorf("%s: %d looks in 30 s, and %d in the next hour", name, first, later)
			}
		})
	}
}

func TestOneStrayDialIsNoReasonToShed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := Listen(Config{Log: slog.New(slog.DiscardHandler), Dial: func(context.Context) (net.Conn, error) { return nil, io.EOF }})
		defer l.Close()
		l.mu.Lock()
		l.servers["a"] = &server{Listener: l}
		l.mu.Unlock()
		for range 100 {
			l.noteStray()
			time.Sleep(time.Hour)
		}
		if !l.Ready() {
			t.Error("rare strays have stopped it")
		}
		for range maxStrays + 1 {
			l.noteStray()
		}
		if l.Ready() {
			t.Error("it is ready, though it takes no session")
		}
	})
}
