// Package record follows each stream or request, and ends it as one log record
// and its share of the metrics.
package record

import (
	"cmp"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/route"
)

// Front is how a client asked.
type Front string

// The front ends.
const (
	SOCKS   Front = "socks5"
	Connect Front = "connect"
	HTTP    Front = "http"
	Forward Front = "forward"
	Library Front = "library"
)

// Recorder is where a dialer's records go.
type Recorder struct {
	Log     *slog.Logger
	Metrics *Metrics

	ldapWarning, raceWarning rate.Sometimes
}

// NewRecorder registers the metrics. A nil log or registerer is none.
func NewRecorder(log *slog.Logger, registerer prometheus.Registerer) (*Recorder, error) {
	metrics, err := newMetrics(registerer)
	return &Recorder{
		Log: cmp.Or(log, slog.New(slog.DiscardHandler)), Metrics: metrics,
		ldapWarning: rate.Sometimes{Interval: time.Minute}, raceWarning: rate.Sometimes{Interval: time.Minute},
	}, err
}

// Raced notes a dial through the tunnel that was overdue, and which of its attempts was answered.
func (r *Recorder) Raced(winner dial.Winner) {
	r.Metrics.races.WithLabelValues(string(winner)).Inc()
	if winner == dial.Other {
		r.raceWarning.Do(func() {
			r.Log.Warn("a dial through the tunnel was not answered, but a later one was; a Konnectivity agent or server may be lost")
		})
	}
}

// Record is one stream or request. It is safe for concurrent use.
type Record struct {
	to     *Recorder
	front  Front
	client Client
	start  time.Time

	sent, received atomic.Int64

	mu                       sync.Mutex
	decision                 route.Decision
	sentTotal, receivedTotal prometheus.Counter // nil until decided
	address, carrier         string
	gateway                  trace.Session
	resumedBefore            int
	dial                     time.Duration
	stageTimes               [len(stages)]time.Duration
	// steps is kept until the dial has ended.
	steps         *trace.Trace
	silence       silence
	failedGateway string
	// far describes the stream until its dial is known to have succeeded, which may be never.
	far     func() path.Info
	dialled bool
	status  int
	// first holds the stream's first bytes while they might still be LDAP.
	first     []byte
	watchLDAP bool
	ended     bool
}

// Client is who has asked. It is zero for the library.
type Client struct {
	Address string
	// Name is from its certificate, if it showed one.
	Name string
}

// Begin starts a record. The caller ends it.
func (r *Recorder) Begin(front Front, client Client) *Record {
	return &Record{to: r, front: front, client: client, start: time.Now()}
}

// Decided notes the decision, or a change of it.
func (r *Record) Decided(decision route.Decision) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.setDecision(decision)
}

// setDecision and fellBack run with mu held.
func (r *Record) setDecision(decision route.Decision) {
	if r.sentTotal == nil {
		r.to.Metrics.Open.Inc()
	}
	r.decision = decision
	r.watchLDAP = decision.Proxy != nil && decision.Proxy.Hop == fault.CustomerProxy && r.front != HTTP
	r.sentTotal = r.to.Metrics.Bytes.WithLabelValues(string(decision.Route), "sent")
	r.receivedTotal = r.to.Metrics.Bytes.WithLabelValues(string(decision.Route), "received")
}

func (r *Record) fellBack() {
	decision := r.decision
	decision.Way = decision.AsFallback()
	r.setDecision(decision)
}

// Dialled notes a dial's steps, and its connection unless it failed. A kept connection has no steps.
func (r *Record) Dialled(conn path.Conn, steps *trace.Trace) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dial = time.Since(r.start)
	r.steps = steps
	r.far = conn.Info
	if r.front == HTTP {
		r.silence.spoke() // a request's head is not counted as sent
	}
	r.follow()
}

// takeSteps runs with mu held. The last of each stage is the stream's own; earlier ones served DNS or failed.
func (r *Record) takeSteps() {
	for _, step := range r.steps.Steps() {
		for i, s := range stages {
			if s.stage == step.Stage {
				r.stageTimes[i] = step.Took
			}
		}
	}
	r.steps = nil
}

// follow takes note of how the stream was dialled, once that is known. It and connected run with mu held.
func (r *Record) follow() {
	if r.far == nil || r.ended {
		return
	}
	info := r.far()
	r.address = info.Address
	if !r.dialled && (info.State == dial.Connected || info.State == dial.Presumed) {
		r.dialled = true
		r.connected(info)
	}
	if info.State == dial.Connected {
		r.far = nil
	}
}

func (r *Record) connected(info path.Info) {
	r.takeSteps()
	if info.Fallback {
		r.fellBack()
	}
	if info.Gateway != nil {
		r.carrier, r.gateway, r.resumedBefore = "gateway", info.Gateway, info.Gateway.Resumptions()
	} else if info.SharedQueue {
		r.carrier = "konnectivity"
	}
	name := string(r.decision.Route)
	r.to.Metrics.DialSeconds.WithLabelValues(name, "total").Observe(r.dial.Seconds())
	for i, took := range r.stageTimes {
		if took > 0 {
			r.to.Metrics.DialSeconds.WithLabelValues(name, string(stages[i].stage)).Observe(took.Seconds())
		}
	}
}

// Answered notes a plain request's status.
func (r *Record) Answered(status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status = status
	r.silence.answered = true
}

// Sent counts bytes that went to the target.
func (r *Record) Sent(p []byte) {
	r.sent.Add(int64(len(p)))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.follow()
	r.sentTotal.Add(float64(len(p)))
	if len(p) > 0 {
		r.silence.spoke()
	}
	if r.watchLDAP {
		r.lookForLDAP(p)
	}
}

// Received counts bytes that came from the target.
func (r *Record) Received(n int) {
	r.received.Add(int64(n))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.follow()
	r.receivedTotal.Add(float64(n))
	r.silence.answered = r.silence.answered || n > 0
}

// End writes the record, once, and returns failure. A nil failure is an orderly end.
func (r *Record) End(failure *fault.Error) *fault.Error {
	r.mu.Lock()
	r.follow()
	r.takeSteps()
	again, decided, logged := r.ended, r.sentTotal != nil, r.judge(failure)
	if failure != nil && failure.Address != "" && !r.dialled {
		r.address = failure.Address
		r.failedGateway = failure.Gateway
	}
	r.ended = true
	if decided && !again && failure != nil && failure.Fallback {
		r.fellBack()
	}
	r.mu.Unlock()
	if again {
		return failure
	}
	if decided {
		r.to.Metrics.Open.Dec()
	}
	s, result := r.Snapshot(), "ok"
	way := string(cmp.Or(s.Route, "none"))
	if logged != nil {
		result = string(logged.Cause)
		r.to.Metrics.Failures.WithLabelValues(way, string(logged.Hop), result).Inc()
	}
	r.to.Metrics.Connections.WithLabelValues(way, string(cmp.Or(s.Class, "none")), result).Inc()
	r.log(s, result, logged)
	return failure
}

// Drop ends a decided record without a trace, where others will tell of its stream.
func (r *Record) Drop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
	r.to.Metrics.Open.Dec()
}

// Snapshot describes a stream or request in progress.
type Snapshot struct {
	// Front is "socks5", "connect", "http" or "forward".
	Front  string      `json:"front"`
	Client string      `json:"client"`
	Target string      `json:"target"`
	Class  route.Class `json:"class"`
	Route  route.Route `json:"route"`
	// Address is what was dialled: the target's or its proxy's. It is empty during the dial.
	Address  string    `json:"address"`
	Started  time.Time `json:"started"`
	Sent     int64     `json:"sent"`
	Received int64     `json:"received"`
}

// Snapshot returns r as it stands.
func (r *Record) Snapshot() Snapshot {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.follow()
	s := Snapshot{
		Front: string(r.front), Client: r.client.Address, Class: r.decision.Class, Route: r.decision.Route,
		Address: r.address, Started: r.start, Sent: r.sent.Load(), Received: r.received.Load(),
	}
	if r.decision.Target.Port != 0 {
		s.Target = r.decision.Target.String()
	}
	return s
}
