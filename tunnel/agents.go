package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/stagger"
)

const (
	// probePort makes an agent answer "invalid port", before it resolves or dials anything.
	probePort    = "99999"
	probeTimeout = agentTimeout - quietAfter
	// A replica that had no agent explains an EOF for so long.
	missingFor = 2 * time.Second
	// And for so long, a dial waits missingWait for its own EOF before it takes the client's bytes.
	waryFor     = 30 * time.Second
	missingWait = 50 * time.Millisecond
	// replicaProbes look for a replica without an agent.
	replicaProbes = 6
)

// agents is what is known of the agents behind a server in http-connect mode,
// and asks them where the server does not say.
type agents struct {
	server *server

	mu                sync.Mutex
	answered, missing time.Time // when an agent last answered, and a replica last had none
	frozen            bool      // none has answered since one was found silent
	lastRoundTrip     time.Duration
	search            *search
}

// search is probes that go on until an agent answers, shared by all who wait for that.
type search struct {
	cancel  context.CancelFunc
	waiting int
	done    chan struct{} // closed once err is set
	err     error
}

func (a *agents) noteAnswer() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.answered, a.frozen = time.Now(), false
}

func (a *agents) roundTrip() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.lastRoundTrip
}

// unproven reports that no agent has answered yet, or since one was found frozen.
func (a *agents) unproven() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.answered.IsZero() || a.frozen
}

func (a *agents) missingWithin(d time.Duration) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return !a.missing.IsZero() && time.Since(a.missing) < d
}

// probe returns nil if an agent answers. host lets the server choose the agent that it would for that host.
func (a *agents) probe(ctx context.Context, host string) error {
	conn, err := a.server.dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	start := time.Now()
	r, err := request(ctx, conn, net.JoinHostPort(host, probePort), "")
	if err == nil && r.answeredEarly() {
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		if err = (&earlyStream{Prefixed: sock.Prefixed{Conn: conn, Pending: r.rest}}).screen(agentTimeout); errors.Is(err, io.EOF) {
			err = ErrNoAgent
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case err == nil, errors.Is(err, ErrNoRoute):
		a.answered, a.frozen, a.lastRoundTrip = time.Now(), false, time.Since(start)
		return nil
	case errors.Is(err, ErrNoAgent):
		a.missing = time.Now()
	case errors.Is(ctx.Err(), context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%w after %s", ErrAgentSilent, agentTimeout)
	}
	return err
}

// checkReplicas returns nil if every replica that it finds has an agent.
func (a *agents) checkReplicas(ctx context.Context, host string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	for i := 0; i < replicaProbes && err == nil; i++ {
		if a.missingWithin(missingFor) {
			return ErrNoAgent
		}
		err = a.probe(ctx, host)
	}
	return err
}

// awaitAnswer returns nil once any agent has answered after since.
func (a *agents) awaitAnswer(ctx context.Context, host string, since time.Time) (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.answered.After(since) {
		return nil
	}
	if a.search == nil {
		a.search = a.startSearch(host)
	}
	s := a.search
	s.waiting++
	a.mu.Unlock()
	select {
	case <-s.done:
		err = s.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	a.mu.Lock()
	if s.waiting--; a.search == s && (s.waiting == 0 || ctx.Err() == nil) {
		s.cancel()
		a.search = nil
	}
	if a.answered.After(since) {
		return nil
	}
	a.frozen = a.frozen || errors.Is(err, ErrAgentSilent)
	return err
}

// startSearch adds a probe each second, in case only one of several agents is frozen.
func (a *agents) startSearch(host string) *search {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	s := &search{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(s.done)
		_, s.err = stagger.First(ctx, mixedAttempts, time.Second, func(ctx context.Context, _ int) (struct{}, error) {
			err := a.probe(ctx, host)
			if errors.Is(err, ErrNoAgent) {
				time.Sleep(10 * time.Millisecond) // those who wait may be about to learn the same
			}
			return struct{}{}, err
		}, nil)
	}()
	return s
}
