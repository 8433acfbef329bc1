// Package agents dials through servers and agents that come and go.
//
// Several servers share one address, and each gives a stream to one of its agents
// at random. A server may be gone or have no agent, which shows at once: the dial
// is made again (dial.go). An agent may be frozen, which never shows: a dial that
// is overdue is raced by others (race.go). Probes tell what silence means (survey.go).
// On a server that answers before it dials, all this goes on after the caller has
// been given its stream (pending.go).
package agents

import (
	"context"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Mode opens streams by one of Konnectivity's protocols, with one identity.
type Mode interface {
	// Open may return an [Unconfirmed]. A rival avoids a connection that may be why another dial is overdue.
	Open(ctx context.Context, address string, rival bool) (net.Conn, error)
	// Probe returns nil if an agent that serves host answers. It reaches no target.
	Probe(ctx context.Context, host string) error
	// Close drops what is kept for later. Open streams live on.
	Close()
}

// Unconfirmed is a stream whose server has answered before it dialled.
type Unconfirmed interface {
	net.Conn
	// Await returns nil once the target has spoken, and io.EOF for a close without a word.
	// If ctx ends first, the stream can still be read.
	Await(ctx context.Context) error
	// Confirmed reports whether anything has come from the target by now, if only its close.
	Confirmed() bool
	// WasReset reports, after io.EOF, that the server has left bytes unread.
	WasReset() bool
}

// Winner says how a race has ended.
type Winner string

// Which of a race's dials was answered. A first that is only slow counts, even if a rival has taken its place.
const (
	First Winner = "first"
	Other Winner = "other"
	None  Winner = "none"
)

// maxDestinations bounds what is remembered. To forget one costs it a few probes.
const maxDestinations = 1024

// Fleet is what is known of the servers and agents behind one address.
type Fleet struct {
	raced func(Winner)
	life  context.Context // of the probes; ends with Close
	stop  context.CancelFunc

	mu           sync.Mutex
	mode         Mode // nil once closed
	destinations map[string]*destination
	// These are when an agent last answered; a probe stayed without an answer; a replica had
	// none while others had; a destination had none that answered; and no server could be reached.
	answered, lost, mixed, failed, unreachable time.Time
	roundTrip                                  time.Duration // of the last probe that was answered, or of a quicker dial since
	rivals, probes, late                       int           // under way; late is of the probes
	wideSurveys                                *rate.Limiter
	// allowance is how many more rivals and probes may go unanswered, and renewed when one last was answered.
	allowance float64
	renewed   time.Time
}

// destination is a host. The server may choose its agents by that, so
// "no agent" and "frozen" hold for one only. Its fields are under the Fleet's mu.
type destination struct {
	host string
	// When an agent last answered for it, and a replica last had none.
	answered, missing time.Time
	// verdict is why the last survey, which ended at judged, had no answer. Any answer clears it.
	verdict error
	judged  time.Time
	doomed  *rate.Limiter
	sought  bool          // the allowance was spent on it since its last answer
	usual   time.Duration // how long its dials take, with more weight on the slow ones
	survey  *survey       // the latest
	changed chan struct{} // closed at the next news; nil if nobody waits
}

// New does no I/O. raced is told the end of each race, and must not block.
func New(mode Mode, raced func(Winner)) *Fleet {
	f := &Fleet{mode: mode, raced: raced, allowance: maxAttempts, destinations: map[string]*destination{}, wideSurveys: rate.NewLimiter(surveyRate, 2*surveyRate)}
	f.life, f.stop = context.WithCancel(context.Background())
	return f
}

// SetMode gives new streams to mode, unless the Fleet is closed.
func (f *Fleet) SetMode(mode Mode) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.mode != nil {
		f.mode.Close()
		f.mode = mode
	}
}

// Close ends the probes, and fails later dials. Open streams live on.
func (f *Fleet) Close() {
	f.stop()
	f.SetMode(nil)
}

func (f *Fleet) open(ctx context.Context, address string, rival bool) (net.Conn, error) {
	f.mu.Lock()
	mode := f.mode
	f.mu.Unlock()
	if mode == nil {
		return nil, net.ErrClosed
	}
	return mode.Open(ctx, address, rival)
}

func (f *Fleet) destination(address string) *destination {
	host, _, _ := net.SplitHostPort(address)
	f.mu.Lock()
	defer f.mu.Unlock()
	to := f.destinations[host]
	if to == nil {
		for random := range f.destinations {
			if len(f.destinations) < maxDestinations {
				break
			}
			delete(f.destinations, random)
		}
		to = &destination{host: host, doomed: rate.NewLimiter(doomedRate, doomedRate)}
		f.destinations[host] = to
	}
	return to
}

// noteAnswer notes a sign of life. took is how long a successful dial took, or zero.
func (f *Fleet) noteAnswer(to *destination, took time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.noteAnswerLocked(to, took)
}

// spend reports whether a search that began then may send one more dial after a silent one.
// That is bounded until one is answered, since all agents may be lost. It runs with mu held.
func (f *Fleet) spend(to *destination, began time.Time) bool {
	if to.sought = true; f.allowance >= 1 {
		f.allowance--
		return true
	}
	return to.verdict == nil && f.renewed.After(began)
}

func (f *Fleet) noteAnswerLocked(to *destination, took time.Duration) {
	now := time.Now()
	if to.sought && took <= max(minPatience, f.linkPatience()) { // a slow answer may be of a full link
		to.sought, f.allowance, f.renewed = false, maxAttempts, now
	}
	f.answered, f.unreachable, to.answered, to.verdict = now, time.Time{}, now, nil
	if took > 0 {
		to.usual, f.roundTrip = max(took, to.usual*3/4), min(f.roundTrip, took)
	}
	to.announce()
}

// announce runs with mu held.
func (to *destination) announce() {
	if to.changed != nil {
		close(to.changed)
		to.changed = nil
	}
}

func within(t time.Time, d time.Duration) bool { return !t.IsZero() && time.Since(t) < d }
