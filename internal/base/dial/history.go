package dial

import (
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// maxRemembered bounds a History. To forget a key costs its next dial a little time.
	maxRemembered = 4096
	// failureMemory is how long a failure puts an attempt behind the others.
	failureMemory = time.Minute
)

// Key names an attempt.
type Key struct {
	// Carrier is who connects, and Address is to what.
	Carrier, Address string
}

// Outcome is how a key's attempts have lately ended.
type Outcome struct {
	Succeeded, Failed time.Time
	// Err is the last failure, unless a success has followed. FailedAfter is how long it took.
	Err         error
	FailedAfter time.Duration
	// FailingSince is the first of the failures that no success has followed.
	FailingSince time.Time
	// Usual is how long an answer takes, with more weight on the slow ones.
	Usual time.Duration
	// Greets is set if the target last spoke before its client had.
	Greets bool
	// Address is where a name last led, for a key that is a name's.
	Address string
}

// Works reports that the last attempt succeeded.
func (o Outcome) Works() bool { return o.Err == nil && !o.Succeeded.IsZero() }

func (o Outcome) failing() bool { return o.Err != nil && time.Since(o.Failed) < failureMemory }

// History remembers outcomes. The zero value is ready.
type History struct {
	mu       sync.Mutex
	outcomes *simplelru.LRU[Key, Outcome]
}

// Of returns the zero Outcome for a key that it does not know.
func (h *History) Of(key Key) Outcome {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.outcomes == nil {
		return Outcome{}
	}
	outcome, _ := h.outcomes.Peek(key)
	return outcome
}

// Succeed notes a success.
func (h *History) Succeed(key Key) {
	h.update(key, func(o *Outcome) {
		o.Succeeded = time.Now()
		o.Err = nil
	})
}

// Fail notes a failure that took so long.
func (h *History) Fail(key Key, err error, took time.Duration) {
	h.update(key, func(o *Outcome) {
		o.Failed = time.Now()
		if o.Err == nil {
			o.FailingSince = o.Failed
		}
		o.Err = err
		o.FailedAfter = took
	})
}

// Led notes the address that a name has led to. An empty one is none.
func (h *History) Led(name Key, address string) {
	h.update(name, func(o *Outcome) { o.Address = address })
}

func (h *History) update(key Key, change func(*Outcome)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.outcomes == nil {
		h.outcomes, _ = simplelru.NewLRU[Key, Outcome](maxRemembered, nil) // only a size below 1 fails
	}
	outcome, _ := h.outcomes.Peek(key)
	change(&outcome)
	h.outcomes.Add(key, outcome)
}
