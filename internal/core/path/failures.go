package path

import (
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	maxFailures = 256
	failureTTL  = time.Minute
	// A dial is held back only for a failure that came quicker than this.
	quickFailure = 500 * time.Millisecond
)

// Failures remembers the addresses whose last dial failed after the client had
// been told of success, as happens on an early-200 server. They are tried last,
// and their next dial waits a moment, so that its client can be told the cause.
// The zero value is ready, and a nil one remembers nothing.
type Failures struct {
	mu     sync.Mutex
	recent *simplelru.LRU[string, lateFailure]
}

type lateFailure struct {
	at   time.Time
	took time.Duration
}

func (f *Failures) note(address string, took time.Duration, failed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case failed && f.recent == nil:
		f.recent, _ = simplelru.NewLRU[string, lateFailure](maxFailures, nil)
		fallthrough
	case failed:
		f.recent.Add(address, lateFailure{time.Now(), took})
	case f.recent != nil:
		f.recent.Remove(address)
	}
}

func (f *Failures) lookup(address string) (lateFailure, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.recent == nil {
		return lateFailure{}, false
	}
	last, ok := f.recent.Peek(address)
	return last, ok && time.Since(last.at) < failureTTL
}

// worthWaiting is how long to wait for a dial to fail as the last one did.
func (f *Failures) worthWaiting(address string) time.Duration {
	if last, ok := f.lookup(address); ok && last.took < quickFailure {
		return 2*last.took + 50*time.Millisecond
	}
	return 0
}

func (f *Failures) sortLast(addresses []string) []string {
	if f == nil || len(addresses) == 1 {
		return addresses
	}
	var failed []string
	sound := slices.DeleteFunc(addresses, func(address string) bool {
		_, ok := f.lookup(address)
		if ok {
			failed = append(failed, address)
		}
		return ok
	})
	return append(sound, failed...)
}
