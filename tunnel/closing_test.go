package tunnel

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestAHoldEndsAtItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, closed := time.Now(), false
		c := &closing{lastUpload: start}
		frozen := func(ctx context.Context) error {
			<-ctx.Done()
			return ErrAgentSilent
		}
		c.withUploadsHeld(frozen, func() { closed = true })
		if held := time.Since(start); held != 15*time.Second || !closed || c.hold.Load() != nil {
			t.Errorf("uploads were held for %s; closed is %t", held, closed)
		}
	})
}
