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
	}{
		"at first":             {time.Minute, "client:tls far:answer 34s", "answer"},
		"unused":               {time.Minute, "client:tls far:answer 36s", "answer<EOF>"},
		"a call under way":     {time.Minute, "client:tls far:hello 29s client:ask 29s", "hello"},
		"its end is held back": {time.Minute, "client:tls 58s far:ans 40ms far:wer 40ms", "answe"},
		"and comes with EOF":   {time.Minute, "client:tls 58s far:ans 40ms far:wer 60ms", "answer<EOF>"},
		"the client goes on":   {time.Minute, "client:tls 31s far:hello client:ask 1s", "hello"},
		"the target ends":      {time.Minute, "client:tls 31s far:answer far:close", "answer<EOF>"},
		"the target goes on":   {time.Minute, "client:tls 31s far:answer 1s far:much", "answer<reset>"},
		"a reader who waits":   {time.Minute, "client:tls far:much 59s", "…"},
		"not TLS":              {time.Minute, "client:ask 31s far:answer 28s", "answer"},
		"a short drain":        {59 * time.Second, "client:tls far:answer 58s", "answer"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := start(t, direct, false)
				ctx, cancel := context.WithTimeout(t.Context(), c.drain)
				defer cancel()
				defer EndBetweenCalls(ctx, func() []*Client { return []*Client{s.accepted} }, fault.New(fault.Kegress, fault.Canceled, nil))()
				s.play(c.steps)
				if got := sees(s.client); got != c.want {
					t.Errorf("the client sees %q, want %q", got, c.want)
				}
			})
		})
	}
}
