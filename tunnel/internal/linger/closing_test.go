package linger

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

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
