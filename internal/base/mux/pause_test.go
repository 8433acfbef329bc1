package mux

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kegress/kegress/internal/base/trace"
)

func TestOnlyAStreamThatWaitsForItsFirstAnswerIsHurried(t *testing.T) {
	for name, c := range map[string]struct {
		fail  func(*link)
		after time.Duration
	}{"frozen": {(*link).freeze, loginPatience}, "cut": {(*link).cut, 3 * loginPatience}} {
		inWorld(t, nil, func(w *world) {
			answered, far := w.open()
			answered.Hurry()
			w.works(answered, far)
			waiting, _ := w.open()
			waiting.Hurry()
			time.Sleep(time.Second)
			server, start := w.server, time.Now()
			w.reach(nil)
			w.each(c.fail)
			_, err := waiting.Read(make([]byte, 1))
			if took := time.Since(start); !errors.Is(err, ErrSessionLost) || took < c.after || took > c.after+time.Second {
				w.Errorf("%s: %v after %s", name, err, took)
			}
			time.Sleep(30 * time.Second)
			w.reach(server)
			w.works(answered, far)
		})
	}
}

func TestAHungGatewayIsDialledSeldom(t *testing.T) {
	for range 10 {
		inWorld(t, nil, func(w *world) {
			var dials, underWay atomic.Int64
			w.client.Dial = func(ctx context.Context) (net.Conn, error) {
				dials.Add(1)
				trace.Note(ctx, trace.MTLS, "a server", time.Now(), nil)
				underWay.Add(1)
				defer underWay.Add(-1)
				<-ctx.Done()
				return nil, ctx.Err()
			}
			w.open()
			w.each((*link).freeze)
			for range 650 {
				time.Sleep(100 * time.Millisecond)
				synctest.Wait()
				if underWay.Load() > 2 {
					w.Fatalf("%d attempts are under way", underWay.Load())
				}
			}
			if n := dials.Load(); n < 4 || n > 8 {
				w.Errorf("%d dials", n)
			}
		})
	}
}

// As with servers that are short of CPU.
func TestASlowAttemptIsNotGivenUpForLaterOnes(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		near, far := w.open()
		const slow = 7 * time.Second
		w.client.Dial = func(ctx context.Context) (net.Conn, error) {
			select {
			case <-time.After(slow):
				return w.dial(ctx)
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		start := time.Now()
		w.each((*link).cut)
		w.works(near, far)
		if took := time.Since(start); took > slow+time.Second {
			w.Errorf("it took %s", took)
		}
	})
}
