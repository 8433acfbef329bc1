package dialer

import (
	"context"
	"time"

	"github.com/kegress/kegress/internal/base/mux"
)

// Each probe of the agents is an error line in the server's log, so they are rare while one answers.
const (
	probeWhileUp   = 5 * time.Minute
	probeWhileDown = time.Minute
)

// KeepGateway has a session with the gateway opened now, and kept while it is idle. It is called at most once, before Close.
func (d *Dialer) KeepGateway() {
	if d.gateway == nil {
		return
	}
	d.gateway.Pool.KeepOpen()
	if d.gateway.Attached() {
		var ctx context.Context
		ctx, d.stopWatching = context.WithCancel(context.Background())
		go d.watchAgents(ctx)
	}
}

// WaitForGateway is for a client that keeps its connections.
func (d *Dialer) WaitForGateway(patience time.Duration) {
	if d.gateway != nil {
		d.gateway.Pool.WaitFor(patience)
	}
}

// watchAgents tells whether there is an agent. Streams through an attached gateway do not show that, but kube-apiserver needs one.
func (d *Dialer) watchAgents(ctx context.Context) {
	for last := true; ctx.Err() == nil; {
		answers, known := d.tunnel.Probe(ctx)
		if known {
			d.recorder.Metrics.ProbedAgent(answers)
			d.logAgents(last, answers)
			last = answers
		}
		pause := probeWhileDown
		if answers {
			pause = probeWhileUp
		}
		select {
		case <-time.After(mux.Jitter(pause)):
		case <-ctx.Done():
		}
	}
}

func (d *Dialer) logAgents(before, now bool) {
	switch {
	case before && !now:
		d.recorder.Log.Warn("no Konnectivity agent answers; an attached gateway carries this sidecar's streams, but not kube-apiserver's exec, logs and webhooks")
	case now && !before:
		d.recorder.Log.Info("a Konnectivity agent answers again")
	}
}
