package record

import (
	"context"
	"log/slog"
	"time"

	"github.com/kegress/kegress/internal/base/sniff"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/route"
)

var stages = [...]struct {
	stage trace.Stage
	key   string
}{{trace.DNS, "dns_ms"}, {trace.MTLS, "mtls_ms"}, {trace.Agent, "agent_ms"}, {trace.Connect, "connect_ms"}, {trace.Proxy, "proxy_ms"}}

func (r *Record) log(s Snapshot, result string, failure *fault.Error) {
	level := slog.LevelInfo
	if failure != nil && failure.Cause != fault.Canceled {
		level = slog.LevelWarn
	}
	if ctx := context.Background(); r.to.Log.Enabled(ctx, level) {
		var onStack [24]slog.Attr
		r.to.Log.LogAttrs(ctx, level, "connection", r.appendAttrs(onStack[:0], s, result, failure)...)
	}
}

func (r *Record) appendAttrs(attrs []slog.Attr, c Snapshot, result string, failure *fault.Error) []slog.Attr {
	r.mu.Lock()
	defer r.mu.Unlock()
	text := func(key, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(key, value))
		}
	}
	millis := func(key string, d time.Duration) {
		if d > 0 {
			attrs = append(attrs, slog.Float64(key, float64(d.Microseconds())/1000))
		}
	}
	text("front", c.Front)
	text("client", c.Client)
	text("client_name", r.client.Name)
	text("target", c.Target)
	text("class", string(c.Class))
	text("route", string(c.Route))
	text("rule", string(r.decision.Reason))
	text("match", r.decision.Match)
	text("address", c.Address)
	text("carrier", r.carrier)
	text("gateway", r.failedGateway)
	if r.gateway != nil {
		text("gateway", r.gateway.String())
		if n := r.gateway.Resumptions() - r.resumedBefore; n > 0 {
			attrs = append(attrs, slog.Int("resumptions", n))
		}
	}
	if r.decision.Fallback {
		attrs = append(attrs, slog.Bool("fallback", true))
	}
	for i, s := range stages {
		millis(s.key, r.stageTimes[i])
	}
	millis("dial_ms", r.dial)
	millis("duration_ms", time.Since(r.start))
	if r.status != 0 {
		attrs = append(attrs, slog.Int("status", r.status))
	}
	attrs = append(attrs, slog.Int64("sent", c.Sent), slog.Int64("received", c.Received), slog.String("result", result))
	if failure != nil {
		text("hop", string(failure.Hop))
		text("error", failure.Error())
	}
	return attrs
}

// lookForLDAP runs with mu held.
func (r *Record) lookForLDAP(p []byte) {
	const enough = 16
	r.first = append(r.first, p[:min(len(p), enough)]...)
	verdict := sniff.Classify(r.first)
	if verdict == sniff.NeedMore && len(r.first) < enough {
		return
	}
	r.first, r.watchLDAP = nil, false
	if verdict == sniff.LDAP {
		fix := "add its port to --ldap-ports, or set --sniff"
		if r.decision.Reason == route.ReasonRule {
			fix = "narrow the --rule for " + r.decision.Match
		}
		r.to.ldapWarning.Do(func() {
			r.to.Log.Warn("what looks like LDAP is going to the customer's proxy; "+fix, "target", r.decision.Target.String())
		})
	}
}
