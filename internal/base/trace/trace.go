// Package trace notes the stages of a dial, for the log, the metrics and
// "kegress explain --probe".
package trace

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Stage is one kind of step.
type Stage string

// The stages.
const (
	DNS     Stage = "dns"     // a name was resolved, or found in the cache
	MTLS    Stage = "mtls"    // a new connection to the Konnectivity server
	Agent   Stage = "agent"   // the agent's dial
	Connect Stage = "connect" // a dial from the sidecar's own network
	Proxy   Stage = "proxy"   // TLS and CONNECT with an HTTP proxy
)

// Step is a finished stage.
type Step struct {
	Stage   Stage
	Subject string
	Took    time.Duration
	Err     error
	// Gateway is set on an Agent step if one dialled in the agent's place.
	Gateway Session
}

// Session is what is told of a session with a gateway.
type Session interface {
	// String names the gateway.
	String() string
	// Resumptions counts the transports that were replaced so far.
	Resumptions() int
	// Paused is nil unless it gets nothing through.
	Paused() error
}

// Trace collects steps. Staggered attempts add to it concurrently.
type Trace struct {
	mu    sync.Mutex
	steps []Step
	// parent, if set, is given the steps instead.
	parent *Trace
}

type key struct{}

// With returns a context whose steps go to t. A nil t drops them.
func With(ctx context.Context, t *Trace) context.Context { return context.WithValue(ctx, key{}, t) }

// From returns the context's trace, or nil.
func From(ctx context.Context) *Trace {
	t, _ := ctx.Value(key{}).(*Trace)
	return t
}

// Ensure returns the context's trace, adding one if there is none.
func Ensure(ctx context.Context) (context.Context, *Trace) {
	if t := From(ctx); t != nil {
		return ctx, t
	}
	t := new(Trace)
	return With(ctx, t), t
}

// Muteable returns a context whose steps go to ctx's trace until mute is called.
func Muteable(ctx context.Context) (_ context.Context, mute func()) {
	t := &Trace{parent: From(ctx)}
	return With(ctx, t), func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.parent = nil
	}
}

// Note adds a step that began at start and ends now.
func Note(ctx context.Context, stage Stage, subject string, start time.Time, err error) {
	Add(ctx, Step{Stage: stage, Subject: subject, Took: time.Since(start), Err: err})
}

// Add adds a step to the context's trace, if it has one.
func Add(ctx context.Context, step Step) { From(ctx).add(step) }

func (t *Trace) add(step Step) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.parent != nil {
		t.parent.add(step)
	} else {
		t.steps = append(t.steps, step)
	}
}

// Clear drops the steps so far. A nil Trace has none.
func (t *Trace) Clear() {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.steps = nil
}

// Steps returns the steps in the order they ended. A nil Trace has none.
func (t *Trace) Steps() []Step {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.steps)
}
