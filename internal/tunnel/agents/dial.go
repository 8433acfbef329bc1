package agents

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/kegress/kegress/internal/base/early"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

const (
	// A dial that meets no agent is made blindAttempts times, and up to maxMisses if probes find one.
	maxMisses = 24
	// If they find none, all dials to that destination share doomedRate attempts a second for doomedFor.
	doomedRate = 8
	doomedFor  = 2 * time.Second
	// A Service goes on for a moment to pick a server that is gone. A dial tries up to maxServers
	// within serverSearch. A connection that was dropped says less, and is always tried staleAttempts times.
	maxServers    = 10
	serverSearch  = time.Second
	staleAttempts = 3
	// For waryFor after a replica had no agent, a stream waits missingWait for its own EOF before it takes the client's bytes.
	waryFor     = 30 * time.Second
	missingWait = 50 * time.Millisecond
	// earned is what each dial adds to the allowance.
	earned = 0.25
	// For doubtFor after one destination had no agent that answered, the others must show that they have.
	doubtFor = time.Minute
)

// dial is one call of Dial, with all its attempts.
type dial struct {
	fleet      *Fleet
	to         *destination
	address    string
	began      time.Time
	repeatable bool // by its context
	// Of the leads: those that met no agent, and no server.
	misses, unreached int

	// Under the Fleet's mu: the attempts that may have reached the target, and the rivals not yet reported.
	attempts, raced int
}

// Dial has an agent connect to address. The result may be an [early.Conn].
func (f *Fleet) Dial(ctx context.Context, address string) (net.Conn, error) {
	f.mu.Lock()
	f.allowance = min(f.allowance+earned, maxAttempts)
	f.mu.Unlock()
	d := &dial{fleet: f, to: f.destination(address), address: address, began: time.Now(), repeatable: early.IsRepeatable(ctx)}
	return d.run(ctx)
}

func (d *dial) run(ctx context.Context) (net.Conn, error) {
	if err := d.admit(ctx); err != nil {
		return nil, err
	}
	conn, err := d.open(ctx)
	if lead, ok := conn.(Unconfirmed); ok {
		conn, err = d.hold(ctx, newPending(ctx, d, lead))
	}
	return early.Retry(ctx, conn, err, func(ctx context.Context, err error) (net.Conn, error) {
		again := ctx.Err() == nil && d.again(ctx, err)
		switch {
		case ctx.Err() != nil && !errors.Is(err, ctx.Err()):
			return nil, fmt.Errorf("%w: %w", ctx.Err(), err)
		case again:
			return d.run(ctx)
		}
		return nil, err
	})
}

// admit counts a new lead, unless its destination has had its share of doomed ones.
// While all its agents are frozen, dials share a probe, and leave nothing in the server.
func (d *dial) admit(ctx context.Context) (err error) {
	f := d.fleet
	f.mu.Lock()
	d.attempts++
	frozen, doomed := errors.Is(d.to.verdict, wire.ErrAgentSilent), d.to.down() && !d.to.doomed.Allow()
	f.mu.Unlock()
	if doomed {
		return wire.ErrNoAgent
	} else if frozen {
		_, err = f.awaitAnswer(ctx, d.to, d.began)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			trace.Note(ctx, trace.Agent, d.address, d.began, err)
		}
	}
	return err
}

// down runs with mu held.
func (to *destination) down() bool {
	return errors.Is(to.verdict, wire.ErrNoAgent) && within(to.judged, doomedFor)
}

// open returns the first stream that a server gives. Nothing has been sent, so any dial may be raced.
func (d *dial) open(ctx context.Context) (net.Conn, error) {
	// A lead that is overtaken goes on to its own end, and leaves no trace.
	steps, result, overtaken := new(trace.Trace), make(chan outcome, 1), make(chan struct{})
	leading, cancel := context.WithCancel(trace.With(context.WithoutCancel(ctx), steps))
	defer context.AfterFunc(ctx, cancel)()
	go func() {
		defer cancel()
		conn, err := d.attempt(leading, false)
		result <- outcome{conn, err}
	}()
	r := d.startRace(ctx, false, func(ctx context.Context) (net.Conn, error) { return d.attempt(ctx, true) }, func() { close(overtaken) })
	select {
	case lead := <-result:
		if won := r.stop(); won != nil && won.err == nil {
			_ = won.conn.Close()
		}
		if errors.Is(lead.err, context.Canceled) {
			lead.err = cmp.Or(ctx.Err(), lead.err)
		}
		for _, step := range steps.Steps() {
			trace.Add(ctx, step)
		}
		d.report(ctx, r.began, lead.err, nil)
		return lead.conn, lead.err
	case <-overtaken:
	}
	won := r.stop()
	d.report(ctx, r.began, won.err, func() error {
		defer context.AfterFunc(d.fleet.life, cancel)()
		lead := <-result
		if lead.err == nil {
			_ = lead.conn.Close()
		}
		return lead.err
	})
	return won.conn, won.err
}

func (d *dial) attempt(ctx context.Context, rival bool) (net.Conn, error) {
	start := time.Now()
	conn, err := d.fleet.open(ctx, d.address, rival)
	if _, unconfirmed := conn.(Unconfirmed); !unconfirmed {
		d.learn(err, time.Since(start))
		return conn, err
	}
	// If it is the handshakes that are slow, as for want of CPU, rivals would make that worse.
	d.fleet.mu.Lock()
	defer d.fleet.mu.Unlock()
	d.to.usual = max(d.to.usual, time.Since(start))
	return conn, err
}

// learn notes what an attempt's end says of the agents.
func (d *dial) learn(err error, took time.Duration) {
	if err == nil {
		d.fleet.noteAnswer(d.to, took)
	} else if wire.FromAgent(err) {
		d.fleet.noteAnswer(d.to, 0)
	}
}

// again decides whether a lead that has failed with err is followed by another.
func (d *dial) again(ctx context.Context, err error) bool {
	f := d.fleet
	f.mu.Lock()
	if missed(err) {
		d.attempts--
	}
	down, noServer := d.to.down(), within(f.unreachable, serverSearch)
	f.mu.Unlock()
	switch {
	case errors.Is(err, errUnexplained):
		return true
	case errors.Is(err, wire.ErrNoAgent):
		if d.misses++; down || d.misses >= maxMisses {
			return false
		}
		if d.misses < blindAttempts {
			return true
		}
		answered, _ := f.awaitAnswer(ctx, d.to, d.began)
		return answered
	case errors.Is(err, wire.ErrUnreachable):
		d.unreached++
		if errors.Is(err, wire.ErrStale) && d.unreached < staleAttempts || !noServer && d.unreached < maxServers && within(d.began, serverSearch) {
			return true
		}
		if !noServer {
			f.mu.Lock()
			f.unreachable = time.Now()
			f.mu.Unlock()
		}
	}
	return false
}

// hold keeps an early 200 from the caller while there may be no agent behind it. Once the
// caller has written, a failure can no longer be given as a reply, and sometimes not retried.
func (d *dial) hold(ctx context.Context, p *pending) (net.Conn, error) {
	f, to, conn := d.fleet, d.to, early.New(p)
	f.mu.Lock()
	down := to.down()
	wary := down || !d.repeatable && (within(f.mixed, waryFor) || within(to.missing, waryFor))
	doubt := f.answered.IsZero() || to.verdict != nil || within(f.failed, doubtFor) && to.answered.Before(f.failed)
	f.mu.Unlock()
	if wary {
		early.WaitFor(ctx, conn, missingWait)
	}
	if doubt && early.Pending(conn) {
		waiting, stop := context.WithCancel(ctx)
		defer stop()
		go func() {
			defer stop()
			_ = early.Wait(waiting, conn)
		}()
		_, verdict := f.awaitAnswer(waiting, to, p.began)
		if early.Pending(conn) && (errors.Is(verdict, wire.ErrAgentSilent) || ctx.Err() != nil) {
			_ = conn.Close()
			err := cmp.Or(ctx.Err(), verdict)
			trace.Note(ctx, trace.Agent, d.address, p.began, err)
			return nil, err
		}
		if f.missingWithin(to, missingFor) { // the probes have just found that
			early.WaitFor(ctx, conn, missingWait)
		}
	}
	return early.Result(conn, nil)
}

func (f *Fleet) missingWithin(to *destination, d time.Duration) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return within(to.missing, d)
}
