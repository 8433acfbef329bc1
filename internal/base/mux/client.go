package mux

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"time"

	"github.com/kegress/kegress/internal/base/deadline"
)

const (
	// helloTimeout bounds the hellos on a transport that has been dialled, and attemptTimeout both.
	helloTimeout   = 3 * time.Second
	attemptTimeout = 5 * time.Second
	// An attempt to resume that takes longer than raceAfter is joined by another.
	raceAfter = 400 * time.Millisecond
	// Attempts that fail are from minGap to maxGap apart.
	minGap = 20 * time.Millisecond
	maxGap = time.Second
)

// Client is a sidecar's way to one gateway.
type Client struct {
	// Dial returns a new transport. It may reach another gateway each time.
	Dial   func(ctx context.Context) (net.Conn, error)
	Budget *Budget
	// Wide is set if each transport has a link of its own.
	Wide bool
	// GoneAfter is how long Dial must say ErrGone and nothing else to be believed.
	GoneAfter time.Duration
	// IdleTimeout, if set, closes a session that has had no stream for so long.
	IdleTimeout time.Duration
	// Recovered, if set, is told when a session gets through again.
	Recovered func(*Session, Pause)
}

// greeting is a transport whose hellos lack only the claim.
type greeting struct {
	conn      net.Conn
	challenge challenge
	answer    answer
	roundTrip time.Duration
}

// Connect starts a session. A gateway that takes none gives a [*Refusal].
func (c *Client) Connect(ctx context.Context) (*Session, error) {
	g, err := c.greet(ctx, sessionID{})
	if err != nil {
		return nil, err
	}
	if err := refusalOf(g.answer.Status); err != nil {
		_ = g.conn.Close()
		return nil, err
	}
	s := newSession(g.conn, c.Budget, c.Wide)
	if s.client, s.roundTrip = c, g.roundTrip; !c.Wide {
		s.maxCredit = maxInbound
	}
	s.id, s.key, s.place, s.name = g.answer.Session, g.answer.Key, g.answer.Place, g.answer.name()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claim(g)
	return s, nil
}

func refusalOf(status byte) error {
	switch status {
	case statusOK:
		return nil
	case statusUnknown:
		return errUnknown
	case statusBusy:
		return &Refusal{Busy, "it has reached --max-sessions or --max-streams, or its memory limit"}
	case statusDraining:
		return &Refusal{Draining, "it is shutting down"}
	}
	return breach("a hello with status %d", int(status))
}

// greet dials, and asks for a session. It changes nothing about one that exists.
func (c *Client) greet(ctx context.Context, id sessionID) (g greeting, err error) {
	if g.conn, err = c.Dial(ctx); err != nil {
		return g, err
	}
	_ = g.conn.SetDeadline(time.Now().Add(helloTimeout))
	stop := context.AfterFunc(ctx, func() { _ = g.conn.SetDeadline(deadline.Past) })
	err = g.exchange(id)
	if timeout, ok := errors.AsType[net.Error](err); !stop() || ok && timeout.Timeout() {
		err = ErrSilent
	}
	if err != nil {
		_ = g.conn.Close()
		return g, err
	}
	_ = g.conn.SetDeadline(time.Time{})
	return g, nil
}

func (g *greeting) exchange(id sessionID) (err error) {
	if err = readHello(g.conn); err != nil {
		return err
	}
	_, _ = rand.Read(g.challenge[:])
	start := time.Now()
	if _, err = g.conn.Write(encode(encode(nil, ownHello), query{id, g.challenge})); err == nil {
		g.answer, err = decode[answer](g.conn)
	}
	g.roundTrip = time.Since(start)
	return err
}

// claim moves the session to g's transport.
func (s *Session) claim(g greeting) {
	s.transports++
	s.attach(g.conn, encode(nil, claim{s.transports, s.key.prove(g.answer.Challenge, s.transports)}), g.roundTrip)
}

// resume seeks a new transport until ctx ends, which it does once any transport works.
// Attempts that fail follow each other ever less closely, and not in step with other
// sidecars'. One that is slow is not waited for.
func (s *Session) resume(ctx context.Context, stalled, attached time.Time) {
	gap := func() time.Duration { return Jitter(min(max(time.Since(stalled)/2, minGap), maxGap)) }
	failures := make(chan error)
	var goneSince time.Time
	for next := attached.Add(minGap + gap()); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(next)):
			next = time.Now().Add(max(raceAfter, gap()))
			go func() {
				if err := s.tryTransport(ctx); err != nil {
					select {
					case failures <- err:
					case <-ctx.Done():
					}
				}
			}()
		case err := <-failures:
			soon := time.Now().Add(gap())
			if errors.Is(err, errElsewhere) { // the way is sound, and the server may pick the right node next
				soon = time.Now().Add(minGap)
			}
			if soon.Before(next) {
				next = soon
			}
			if !errors.Is(err, ErrGone) {
				goneSince = time.Time{}
			} else if goneSince.IsZero() {
				goneSince = time.Now()
			}
			s.attemptFailed(ctx, err, !goneSince.IsZero() && time.Since(goneSince) >= s.client.GoneAfter)
		}
	}
}

func (s *Session) attemptFailed(ctx context.Context, err error, final bool) {
	s.mu.Lock()
	defer s.unlock()
	switch {
	case ctx.Err() != nil:
	case final:
		s.end(s.whyGone())
	case s.idle():
		s.end(s.cause)
	default:
		s.giveUpOnNew(fmt.Errorf("its transport is lost, and a new one failed: %v", err)) //nolint:errorlint // not the stream's own failure
	}
}

// tryTransport makes one attempt to resume.
func (s *Session) tryTransport(ctx context.Context) error {
	attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	g, err := s.client.greet(attempt, s.id)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.unlock()
	switch a := g.answer; {
	case ctx.Err() != nil:
	case a.Status == statusOK && s.key.verify(g.challenge, 0, a.Key):
		s.callOffResuming()
		s.claim(g)
		return nil
	case a.Status == statusUnknown && a.Place == s.place:
		s.end(s.whyGone())
	default:
		err = errElsewhere
	}
	go g.conn.Close()
	return err
}

// whyGone explains a gateway that does not know the session. It gives one up that it has not heard of, as when the sidecar was suspended.
func (s *Session) whyGone() error {
	if time.Since(s.lastHeard) > MaxPause {
		return errExpired
	}
	return ErrGone
}

// Jitter returns about d, so that many who wait do not all wake at once.
func Jitter(d time.Duration) time.Duration { return d*3/4 + mathrand.N(d/2) }
