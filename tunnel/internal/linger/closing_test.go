package linger

import (
	"context"
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kegress/kegress/internal/base/early"
	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/tunnel/internal/wire"
)

func TestAHoldEndsAtItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, closed := time.Now(), false
		c := &Closing{lastUpload: start}
		frozen := func(ctx context.Context) error {
			<-ctx.Done()
			return wire.ErrAgentSilent
		}
		c.withUploadsHeld(frozen, func() { closed = true })
		if held := time.Since(start); held != 15*time.Second || !closed || c.hold.Load() != nil {
			t.Errorf("uploads were held for %s; closed is %t", held, closed)
		}
	})
}

func neverAnswers(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestAWriteAfterCloseIsNoUpload(t *testing.T) {
	var c Closing
	near, _ := pipe.New()
	s := c.Wrap(t.Context(), near, neverAnswers)
	_ = s.Close()
	if n, err := s.Write(make([]byte, 2*holdAllowance)); n != 0 || !errors.Is(err, net.ErrClosed) || len(c.uploading) > 0 {
		t.Errorf("it wrote %d bytes with %v, and %d streams count as uploading", n, err, len(c.uploading))
	}
}

func TestAHoldSparesLoginsAndPacedStreams(t *testing.T) {
	for _, c := range []struct {
		paced bool
		size  int
		want  time.Duration
	}{{false, holdAllowance, 0}, {false, holdAllowance + 1, holdLimit}, {true, 4 * holdAllowance, 0}} {
		synctest.Test(t, func(t *testing.T) {
			var closing Closing
			go closing.withUploadsHeld(neverAnswers, func() {})
			synctest.Wait()
			ctx, start := t.Context(), time.Now()
			if c.paced {
				ctx = early.Paced(ctx)
			}
			near, _ := pipe.New()
			if _, err := closing.Wrap(ctx, near, neverAnswers).Write(make([]byte, c.size)); err != nil || time.Since(start) != c.want {
				t.Errorf("%+v: %v after %s", c, err, time.Since(start))
			}
			time.Sleep(holdLimit)
		})
	}
}
