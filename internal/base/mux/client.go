package mux

import (
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"net"
	"time"

	"github.com/kegress/kegress/internal/base/deadline"
)

const (
	// helloTimeout bounds the hellos on a transport that has been dialled, and attemptTimeout both.
	// That allows for servers that are short of CPU, where a handshake that is given up only adds to the load.
	helloTimeout   = 3 * time.Second
	attemptTimeout = 10 * time.Second
)

// Client is a sidecar's way to one gateway.
type Client struct {
	// Dial returns a new transport. It may reach another gateway each time.
	Dial   func(ctx context.Context) (net.Conn, error)
	Budget *Budget
	// Name is for the gateway's log.
	Name string
	// Wide is set if each transport has a link of its own.
	Wide bool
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
	s.client = c
	s.roundTrip = g.roundTrip
	if !c.Wide {
		s.maxCredit = maxInbound
	}
	s.id, s.key, s.place, s.name = g.answer.Session, g.answer.Key, g.answer.Place, g.answer.name()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sendNote(topicSidecar, c.Name)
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

// Jitter returns about d, so that many who wait do not all wake at once.
func Jitter(d time.Duration) time.Duration { return d*3/4 + mathrand.N(d/2+1) }
