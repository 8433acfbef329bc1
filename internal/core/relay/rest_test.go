package relay

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kegress/kegress/internal/core/fault"
)

func TestALongDrainEndsStreamsBetweenCalls(t *testing.T) {
	for name, c := range map[string]struct {
		drain       time.Duration
		steps, want string
		aborted     bool
	}{
		"at first":           {time.Minute, "client:ask far:answer 29s", "answer", false},
		"at rest":            {time.Minute, "client:ask far:answer 31s", "answer<reset>", true},
		"a call under way":   {time.Minute, "far:hello 29s client:ask 29s", "hello", false},
		"once it is over":    {time.Minute, "29s client:ask 29s far:ans 40ms far:wer", "answer", false},
		"a reader who waits": {time.Minute, "client:ask far:much 59s", "much", false},
		"a short drain":      {59 * time.Second, "client:ask far:answer 58s", "answer", false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := start(t, direct, false)
				ctx, cancel := context.WithTimeout(t.Context(), c.drain)
				defer cancel()
				stop := EndBetweenCalls(ctx, func() []*Client { return []*Client{s.accepted} }, fault.New(fault.Kegress, fault.Canceled, nil))
				s.play(c.steps)
				if aborted := stop(); aborted != c.aborted {
					t.Errorf("aborted is %t", aborted)
				}
				if got := sees(s.client); got != c.want && got != c.want+"<open>" {
					t.Errorf("the client sees %q, want %q", got, c.want)
				}
			})
		})
	}
}
