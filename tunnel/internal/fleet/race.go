package fleet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/tunnel/internal/wire"
)

// A dial is overdue after twice the time that is usual for its destination, and at least
// minPatience. It then gets a rival, and later a second one. Only while a probe is
// unanswered does it get more: their number doubles at each step.
const (
	minPatience = 400 * time.Millisecond
	step        = 200 * time.Millisecond
	// maxPatience is when probes are sent at the latest, however slow the destination.
	maxPatience = 800 * time.Millisecond
	// blindAttempts is the most connections that a slow target sees for one dial, and maxAttempts while an agent is lost.
	blindAttempts = 3
	maxAttempts   = 16
	// lostFor is how long that is believed without new probes.
	lostFor = 10 * time.Second
	// maxRivals bounds those of all dials. Each of a dial's attempts takes rivalShare off its
	// own bound, so that slow targets cannot take them all from a new dial.
	maxRivals  = 256
	rivalShare = 12
)

type outcome struct {
	conn net.Conn
	err  error
}

// race is the rivals of one attempt, its lead. Until that is overdue it is only a timer.
type race struct {
	*dial
	began time.Time
	// silent is set if the client has sent nothing, so that no answer may be due.
	silent bool
	try    func(context.Context) (net.Conn, error)
	timer  *time.Timer
	// refusal is an agent's answer to a rival. The target may refuse only a second connection.
	refusal error

	mu      sync.Mutex
	cancel  context.CancelFunc // nil until it runs
	stopped bool
	outcome *outcome
}

// startRace calls decided if the rivals have an outcome before stop is called.
func (d *dial) startRace(ctx context.Context, silent bool, try func(context.Context) (net.Conn, error), decided func()) *race {
	r := &race{dial: d, began: time.Now(), silent: silent, try: try}
	r.timer = time.AfterFunc(minPatience, func() {
		ctx, cancel := context.WithCancel(trace.With(ctx, nil))
		defer cancel()
		r.mu.Lock()
		if r.cancel = cancel; r.stopped {
			cancel()
		}
		r.mu.Unlock()
		if o := r.run(ctx); o != nil && r.decide(o) {
			decided()
		}
	})
	return r
}

func (r *race) decide(o *outcome) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.stopped {
		r.outcome = o
	} else if o.err == nil {
		_ = o.conn.Close()
	}
	return !r.stopped
}

// stop drops the rivals. If they already have an outcome, that is returned and takes the lead's place.
func (r *race) stop() *outcome {
	r.timer.Stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped = true; r.cancel != nil {
		r.cancel()
	}
	return r.outcome
}

func (r *race) run(ctx context.Context) *outcome {
	results := make(chan outcome)
	next := time.NewTimer(0)
	defer next.Stop()
	for ctx.Err() == nil {
		select {
		case <-next.C:
			rivals, lost := r.due()
			if lost && r.refusal != nil {
				return &outcome{err: r.refusal}
			}
			for range rivals {
				go r.rival(ctx, results)
			}
			next.Reset(step)
		case o := <-results:
			if o.err == nil {
				return &o
			}
			if wire.FromAgent(o.err) {
				r.refusal = o.err
			}
		case <-ctx.Done():
		}
	}
	return nil
}

// due books the rivals that should start now, and reports whether an agent is lost.
func (r *race) due() (rivals int, lost bool) {
	f := r.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	waited, link := time.Since(r.began), f.linkPatience()
	patience := max(minPatience, 2*r.to.usual, link)
	doubt := max(min(patience, maxPatience), link)
	if !r.silent && waited >= doubt+step && !f.isLost() {
		f.ask(r.to, r.began, true)
	}
	lost = waited >= doubt && f.isLost()
	want := 0
	switch {
	case r.refusal != nil, r.to.verdict != nil:
	case lost && r.silent:
		want = min(r.attempts+1, maxAttempts/2) // half is left for the bytes that the client may yet send
	case lost:
		want = min(max(r.attempts+1, 2*r.attempts-1), maxAttempts)
	case r.silent:
	case waited >= 2*patience:
		want = blindAttempts
	case waited >= patience:
		want = blindAttempts - 1
	}
	for ; r.attempts < want && f.rivals < maxRivals-rivalShare*r.attempts && f.spend(r.to, r.began); rivals++ {
		r.attempts++
		f.rivals++
	}
	r.raced += rivals
	return rivals, lost
}

// linkPatience is twice what a dial and its target's answer take on the agents' link, if that is known. On a full one each
// rival or probe makes all wait longer, since an agent reads nothing until it has sent its word of a close.
// It and isLost run with mu held.
func (f *Fleet) linkPatience() time.Duration {
	if !within(f.answered, lostFor) {
		return 0
	}
	return 4 * f.roundTrip
}

func (f *Fleet) isLost() bool { return f.late > 0 || within(f.lost, lostFor) }

func (r *race) rival(ctx context.Context, results chan<- outcome) {
	conn, err := r.try(ctx)
	r.fleet.mu.Lock()
	if r.fleet.rivals--; missed(err) {
		r.attempts--
	}
	r.fleet.mu.Unlock()
	select {
	case results <- outcome{conn, err}:
	case <-ctx.Done():
		if err == nil {
			_ = conn.Close()
		}
	}
}

// missed reports a failure on the way to an agent.
func missed(err error) bool {
	return errors.Is(err, wire.ErrNoAgent) || errors.Is(err, wire.ErrUnreachable)
}

// report tells the end of a race, if there was one. err is the dial's. If a rival has
// won, lead waits for the first attempt's end: only its silence says that an agent is lost.
func (d *dial) report(ctx context.Context, start time.Time, err error, lead func() error) {
	d.fleet.mu.Lock()
	rivals := d.raced
	d.raced = 0
	d.fleet.mu.Unlock()
	tell := func(err error, otherwise Winner) {
		if err == nil || wire.FromAgent(err) {
			otherwise = First
		}
		d.fleet.raced(otherwise)
	}
	if lead != nil {
		trace.Note(ctx, trace.Agent, fmt.Sprintf("%s, by another of %d dials", d.address, rivals+1), start, err)
		go func() { tell(lead(), Other) }()
	} else if rivals > 0 {
		tell(err, None)
	}
}
