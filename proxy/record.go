package proxy

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/internal/base/sniff"
	"github.com/kegress/kegress/internal/base/trace"
)

// front is how a client asked.
type front string

const (
	frontSOCKS   front = "socks5"
	frontConnect front = "connect"
	frontHTTP    front = "http"
	frontLibrary front = "library"
)

var stages = [...]struct {
	stage trace.Stage
	key   string
}{{trace.DNS, "dns_ms"}, {trace.MTLS, "mtls_ms"}, {trace.Agent, "agent_ms"}, {trace.Connect, "connect_ms"}, {trace.Proxy, "proxy_ms"}}

// record follows one stream or request, and ends as one log record.
type record struct {
	d      *Dialer
	front  front
	client string
	start  time.Time

	sent, received atomic.Int64

	mu                       sync.Mutex
	decision                 Decision
	sentTotal, receivedTotal prometheus.Counter // nil until decided
	address                  string
	dial                     time.Duration
	stageTimes               [len(stages)]time.Duration
	status                   int
	// first holds the stream's first bytes while they might still be LDAP.
	first     []byte
	watchLDAP bool
	ended     bool
}

func (d *Dialer) newRecord(f front, client string) *record {
	return &record{d: d, front: f, client: client, start: time.Now()}
}

func (r *record) decided(decision Decision) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sentTotal == nil {
		r.d.metrics.Open.Inc()
	}
	r.decision = decision
	r.watchLDAP = decision.upstream != nil && decision.upstream.hop == HopCustomerProxy && r.front != frontHTTP
	r.sentTotal = r.d.metrics.Bytes.WithLabelValues(string(decision.Route), "sent")
	r.receivedTotal = r.d.metrics.Bytes.WithLabelValues(string(decision.Route), "received")
}

func (r *record) dialled(address string, steps *trace.Trace, failure *Error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.address, r.dial = address, time.Since(r.start)
	// The last of each stage is the stream's own; earlier ones served DNS or failed.
	for _, step := range steps.Steps() {
		for i, s := range stages {
			if s.stage == step.Stage {
				r.stageTimes[i] = step.Took
			}
		}
	}
	if failure != nil {
		return
	}
	route := string(r.decision.Route)
	r.d.metrics.DialSeconds.WithLabelValues(route, "total").Observe(r.dial.Seconds())
	for i, took := range r.stageTimes {
		if took > 0 {
			r.d.metrics.DialSeconds.WithLabelValues(route, string(stages[i].stage)).Observe(took.Seconds())
		}
	}
}

// Sent counts bytes that went to the target.
func (r *record) Sent(p []byte) {
	r.sent.Add(int64(len(p)))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sentTotal.Add(float64(len(p)))
	if r.watchLDAP {
		r.lookForLDAP(p)
	}
}

// Received counts bytes that came from the target.
func (r *record) Received(n int) {
	r.received.Add(int64(n))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.receivedTotal.Add(float64(n))
}

// lookForLDAP runs with mu held.
func (r *record) lookForLDAP(p []byte) {
	const enough = 16
	r.first = append(r.first, p[:min(len(p), enough)]...)
	verdict := sniff.Classify(r.first)
	if verdict == sniff.NeedMore && len(r.first) < enough {
		return
	}
	r.first, r.watchLDAP = nil, false
	if verdict == sniff.LDAP {
		fix := "add its port to --ldap-ports, or set --sniff"
		if r.decision.Reason == ReasonRule {
			fix = "narrow the --rule for " + r.decision.Match
		}
		r.d.ldapWarning.Do(func() {
			r.d.log.Warn("what looks like LDAP is going to the customer's proxy; "+fix, "target", r.decision.target().String())
		})
	}
}

// farHop is whom to name when an open stream breaks. It runs after the dial.
func (r *record) farHop() Hop {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch d := r.decision; {
	case d.Route == Tunnel || d.Route == TunnelProxy:
		return HopKonnectivity
	case d.upstream != nil:
		return d.upstream.hop
	}
	return HopTarget
}

func (r *record) fail(failure *Error) *Error {
	r.end(failure)
	return failure
}

// end writes the record, once. A nil failure is an orderly end.
func (r *record) end(failure *Error) {
	r.mu.Lock()
	again, decided := r.ended, r.sentTotal != nil
	r.ended = true
	r.mu.Unlock()
	if again {
		return
	}
	level, result := slog.LevelInfo, "ok"
	if failure != nil {
		if result = string(failure.Cause); failure.Cause != Canceled {
			level = slog.LevelWarn
		}
	}
	if decided {
		r.d.metrics.Open.Dec()
	}
	c := r.snapshot()
	r.d.metrics.Connections.WithLabelValues(string(cmp.Or(c.Route, "none")), string(cmp.Or(c.Class, "none")), result).Inc()
	if ctx := context.Background(); r.d.log.Enabled(ctx, level) {
		r.d.log.LogAttrs(ctx, level, "connection", r.attrs(c, result, failure)...)
	}
}

func (r *record) attrs(c Connection, result string, failure *Error) []slog.Attr {
	r.mu.Lock()
	defer r.mu.Unlock()
	attrs := make([]slog.Attr, 0, 24)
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
	text("target", c.Target)
	text("class", string(c.Class))
	text("route", string(c.Route))
	text("rule", string(r.decision.Reason))
	text("match", r.decision.Match)
	text("address", c.Address)
	if r.decision.fallback {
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

// Connection describes a stream or request in progress.
type Connection struct {
	// Front is "socks5", "connect" or "http".
	Front  string `json:"front"`
	Client string `json:"client"`
	Target string `json:"target"`
	Class  Class  `json:"class"`
	Route  Route  `json:"route"`
	// Address is what was dialled: the target's or its proxy's. It is empty during the dial.
	Address  string    `json:"address"`
	Started  time.Time `json:"started"`
	Sent     int64     `json:"sent"`
	Received int64     `json:"received"`
}

func (r *record) snapshot() Connection {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := Connection{
		Front: string(r.front), Client: r.client, Class: r.decision.Class, Route: r.decision.Route,
		Address: r.address, Started: r.start, Sent: r.sent.Load(), Received: r.received.Load(),
	}
	if r.decision.Port != 0 {
		c.Target = r.decision.target().String()
	}
	return c
}
