// Package agents knows the state of the servers and agents behind one address, and offers package dial an attempt through them.
//
// Several servers share the address, and each gives a stream to one of its agents at random. A server may be gone
// or have no agent, which shows at once (attempt.go). An agent may be frozen, which never shows, so probes tell
// what silence means (survey.go). An old server answers before it dials, and says little after that (stream.go).
package agents

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/kegress/kegress/internal/base/dial"
)

// Mode opens streams by one of Konnectivity's protocols, with one identity.
type Mode interface {
	// Open may return an [Early]. A rival avoids a connection that may be why another dial is overdue.
	Open(ctx context.Context, address string, rival bool) (net.Conn, error)
	// Probe returns nil if an agent that serves host answers. It reaches no target.
	Probe(ctx context.Context, host string) error
	// Close drops what is kept for later. Open streams live on.
	Close()
}

// Early is a stream whose server has answered before it dialled.
type Early interface {
	net.Conn
	// Await returns nil once the target has spoken, and io.EOF for a close without a word.
	// If ctx ends first, the stream can still be read, or awaited again.
	Await(ctx context.Context) error
	// Confirmed reports whether anything has come from the target by now, if only its close.
	Confirmed() bool
	// WasReset reports, after io.EOF, that the server has left bytes unread.
	WasReset() bool
}

const (
	// maxHosts bounds the surveys that are kept.
	maxHosts = 1024
	// lostFor is how long an agent counts as lost without new probes.
	lostFor = 10 * time.Second
	// promptly is an answer too quick to have waited on a full link.
	promptly = 400 * time.Millisecond
	// An old server keeps each dial that it gave to a lost agent. So rivals and probes that
	// get no answer draw on one allowance, to which each dial adds a little.
	maxAllowance = dial.MaxRunning
	earned       = 0.25
)

// Agents is safe for concurrent use. Its unexported methods run with mu held, unless they take it.
type Agents struct {
	history  *dial.History
	link     *dial.Link
	onAnswer func()
	life     context.Context // of the probes; ends with Close
	stop     context.CancelFunc

	mu    sync.Mutex
	mode  Mode // nil once closed
	hosts *simplelru.LRU[string, *host]
	// These are the last times that something was seen, for any host.
	anAnswer, aSilentProbe, aMixedFleet, aHostUnserved, noServer time.Time
	// probes counts those under way, and late those of them that are overdue.
	probes, late             int
	wideSurveys, doomedDials *rate.Limiter
	// renewed is when the allowance was last shown to be worth spending.
	allowance float64
	renewed   time.Time
}

// host is a target's. A server may choose its agents by that, so "no agent" and "frozen" hold for one host only.
type host struct {
	name    string
	sought  bool          // the allowance was spent on it since its last answer
	survey  *survey       // the latest
	changed chan struct{} // closed at the next news; nil if nobody waits
}

// served is the key under which the history has a host's last answer from any agent, or why none answers.
func (h *host) served() dial.Key { return dial.Key{Carrier: "any agent", Address: h.name} }

// servedByAll is the key under which it has the last time that some server had no agent for the host.
func (h *host) servedByAll() dial.Key { return dial.Key{Carrier: "every server", Address: h.name} }

// New does no I/O. onAnswer is told of each sign of an agent's life, and must not wait.
func New(mode Mode, runner *dial.Runner, onAnswer func()) *Agents {
	a := &Agents{
		history: &runner.History, link: &runner.Link, onAnswer: onAnswer, mode: mode, allowance: maxAllowance,
		wideSurveys: rate.NewLimiter(surveyRate, 2*surveyRate), doomedDials: rate.NewLimiter(doomedRate, doomedRate),
	}
	a.hosts, _ = simplelru.NewLRU[string, *host](maxHosts, nil) // only a size below 1 fails
	a.life, a.stop = context.WithCancel(context.Background())
	return a
}

// SetMode gives new streams to mode, unless Close was called.
func (a *Agents) SetMode(mode Mode) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.mode != nil {
		a.mode.Close()
		a.mode = mode
	}
}

// Close ends the probes, and fails later dials. Open streams live on.
func (a *Agents) Close() {
	a.stop()
	a.SetMode(nil)
}

func (a *Agents) hostOf(address string) *host {
	name, _, _ := net.SplitHostPort(address)
	h, known := a.hosts.Get(name)
	if !known {
		h = &host{name: name}
		a.hosts.Add(name, h)
	}
	return h
}

// verdict is why the host's last survey had no answer. Any answer clears it.
func (a *Agents) verdict(h *host) error { return a.history.Of(h.served()).Err }

func (a *Agents) missedWithin(h *host, d time.Duration) bool {
	return within(a.history.Of(h.servedByAll()).Failed, d)
}

func (a *Agents) isLost() bool { return a.late > 0 || within(a.aSilentProbe, lostFor) }

// spend reports whether a search that began then may send one more dial after a silent one.
// That is bounded until one is answered, since all agents may be lost.
func (a *Agents) spend(h *host, began time.Time) bool {
	h.sought = true
	if a.allowance >= 1 {
		a.allowance--
		return true
	}
	return a.verdict(h) == nil && a.renewed.After(began)
}

func (a *Agents) renew() {
	a.allowance = maxAllowance
	a.renewed = time.Now()
}

// noteAnswer notes a sign of life. took is how long a successful dial took, or zero.
func (a *Agents) noteAnswer(h *host, took time.Duration) {
	if h.sought && took <= a.link.Patience(promptly) {
		h.sought = false
		a.renew()
	}
	if took > 0 {
		a.link.Bound(took)
	}
	a.anAnswer = time.Now()
	a.noServer = time.Time{}
	a.history.Succeed(h.served())
	a.onAnswer()
	h.announce()
}

func (h *host) announce() {
	if h.changed != nil {
		close(h.changed)
		h.changed = nil
	}
}

func within(t time.Time, d time.Duration) bool { return !t.IsZero() && time.Since(t) < d }
