package probe

import (
	"testing"

	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/route"
)

func TestTheStreamsOwnStepTellsTheCarrier(t *testing.T) {
	plain := trace.Step{Stage: trace.Agent, Subject: "192.0.2.1:389"}
	carried := plain
	carried.Gateway = gatewaySession{}
	for name, c := range map[string]struct {
		steps   []trace.Step
		subject string
		notes   int
	}{
		"only the lookup went plain": {[]trace.Step{plain, carried}, "192.0.2.1:389 by the gateway", 0},
		"the stream went plain":      {[]trace.Step{carried, plain}, "192.0.2.1:389", 1},
	} {
		r := new(Result)
		p := &probe{result: r}
		p.decision.Route = route.Tunnel
		p.decision.Gateway = true
		p.noteFallbacks(c.steps, true)
		for _, s := range c.steps {
			r.addStep(s)
		}
		if len(r.Notes) != c.notes || len(r.Steps) != 2 || r.Steps[1].Subject != c.subject {
			t.Errorf("%s: got the notes %q and the steps %v", name, r.Notes, r.Steps)
		}
	}
}

type gatewaySession struct{}

func (gatewaySession) String() string   { return "127.0.0.1:8097" }
func (gatewaySession) Resumptions() int { return 0 }
func (gatewaySession) Paused() error    { return nil }
