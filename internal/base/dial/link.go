package dial

import (
	"sync"
	"time"
)

const (
	// An estimate says something about the next dial for linkMemory after the last answer.
	linkMemory = 10 * time.Second
	// maxPatience is the longest that slowness puts off another try.
	maxPatience = 4 * time.Second
)

// Link estimates the round trip to the data plane. While it is long the link is full, and each further try
// would make all wait longer. The zero value is ready, and a nil one knows nothing.
type Link struct {
	mu        sync.Mutex
	roundTrip time.Duration
	answered  time.Time
	sampled   time.Duration
}

// Measure takes the time of an exchange in which no target had a part.
func (l *Link) Measure(roundTrip time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.roundTrip = roundTrip
	l.answered = time.Now()
}

// Sample takes the time of an answer from a server that is usually prompt. It takes two in a row to show a slow link.
func (l *Link) Sample(took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.roundTrip = min(took, l.sampled)
	l.sampled = took
	l.answered = time.Now()
}

// Bound takes the time of a target's answer. That can show that the link is quick, but not that it is slow.
func (l *Link) Bound(took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.roundTrip = min(l.roundTrip, took)
	l.answered = time.Now()
}

// RoundTrip returns the estimate, however old it is.
func (l *Link) RoundTrip() time.Duration {
	if l == nil {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.roundTrip
}

// Patience is how long an answer may take before another try is worth making. It is never less than least.
func (l *Link) Patience(least time.Duration) time.Duration {
	if l == nil {
		return least
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.answered) >= linkMemory {
		return least
	}
	// A dial and its target's answer take two round trips. This allows for twice that.
	return max(least, min(4*l.roundTrip, maxPatience))
}
