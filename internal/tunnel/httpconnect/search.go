package httpconnect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/kegress/kegress/internal/tunnel/server"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

const (
	// settle is how long a server that stops may still take connections. Its streams all end within that.
	settle = 25 * time.Millisecond
	// Streams that are young end all the time, and few are caught by a stop. So only youngRate of them a second are checked.
	young     = time.Second
	youngRate = 2
	// maxSearches bounds those under way, and searchLimit each one.
	maxSearches = 8
	searchLimit = 5 * time.Second
)

// ending is a stream that has met an EOF.
type ending struct {
	replica *server.Replica
	host    string
	opened  time.Time
}

// searches tells a target's EOF from a server's, by whether the stream's own server still answers.
type searches struct {
	server *server.Server
	young  *rate.Limiter

	mu      sync.Mutex
	running []*search
	// These are the last times that an old stream ended, that two did so together, and that a search found a cut.
	oldEnded, manyEnded, foundCut time.Time
}

// search is one look for a server. done is closed once cut is set, or known to be nil.
type search struct {
	ending
	asked time.Time
	done  chan struct{}
	cut   error
}

func newSearches(to *server.Server) *searches {
	return &searches{server: to, young: rate.NewLimiter(youngRate, 2*youngRate)}
}

// explain returns io.EOF, or what has cut the stream.
func (all *searches) explain(e ending) error {
	var cut error
	for _, s := range all.join(e) {
		<-s.done
		cut = cmp.Or(cut, s.cut)
	}
	return cmp.Or(cut, io.EOF)
}

// join returns the search for a stream's own server. If it cannot have one, it goes by those for streams that ended with it.
func (all *searches) join(e ending) []*search {
	all.mu.Lock()
	defer all.mu.Unlock()
	now := time.Now()
	old := now.Sub(e.opened) > young
	if old {
		if now.Sub(all.oldEnded) < settle {
			all.manyEnded = now
		}
		all.oldEnded = now
	}
	var together []*search
	for _, s := range all.running {
		if now.Sub(s.asked) < settle {
			together = append(together, s)
		}
	}
	own := slices.IndexFunc(together, func(s *search) bool { return s.replica == e.replica })
	switch {
	case own >= 0:
		return together[own : own+1]
	case len(all.running) == maxSearches && old:
		return slices.Clone(all.running)
	case len(all.running) == maxSearches:
		return together
	case !old && now.Sub(all.foundCut) > young && !all.young.Allow():
		return together
	}
	s := &search{ending: e, asked: now, done: make(chan struct{})}
	all.running = append(all.running, s)
	time.AfterFunc(2*settle, func() { all.run(s) })
	return []*search{s}
}

func (all *searches) run(s *search) {
	s.cut = all.lookFor(s)
	all.mu.Lock()
	defer all.mu.Unlock()
	if s.cut != nil {
		all.foundCut = time.Now()
	}
	all.running = slices.DeleteFunc(all.running, func(other *search) bool { return other == s })
	close(s.done)
}

func (all *searches) lookFor(s *search) error {
	ctx, cancel := context.WithTimeout(context.Background(), searchLimit)
	defer cancel()
	conn, err := all.server.Find(ctx, s.replica)
	if errors.Is(err, wire.ErrTLS) || errors.Is(err, syscall.EMFILE) {
		return nil // that is this side's doing
	}
	if err != nil {
		//nolint:errorlint // an EOF in it must not pass for the stream's
		return fmt.Errorf("%w: its Konnectivity server has gone: %v", io.ErrUnexpectedEOF, err)
	}
	defer conn.Close()

	// An agent's end looks the same too. That shows only if it was the last, and is worth a probe only if several streams have ended.
	all.mu.Lock()
	many := !all.manyEnded.Before(s.asked)
	all.mu.Unlock()
	ctx, cancel = context.WithTimeout(ctx, young/2)
	defer cancel()
	if many && errors.Is(probe(ctx, conn, s.host), wire.ErrNoAgent) {
		return fmt.Errorf("%w: its Konnectivity agent has gone", io.ErrUnexpectedEOF)
	}
	return nil
}
