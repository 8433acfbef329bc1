package agents

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/tunnel/wire"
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

// race is the rivals of one attempt, its lead. Between them it is only a timer, since thousands of streams may be silent at once.
type race struct {
	*dial
	began time.Time
	// silent is set if the client has sent nothing, so that no answer may be due.
	silent  bool
	try     func(context.Context) (net.Conn, error)
	decided func()

	mu     sync.Mutex
	timer  *time.Timer
	ctx    context.Context
	cancel context.CancelFunc // nil until there is a rival
	over   bool
	// refusal is an agent's answer to a rival. The target may refuse only a second connection.
	refusal error
	outcome *outcome
}

// startRace calls decided, which must not wait, if the rivals have an outcome before stop is called.
func (d *dial) startRace(ctx context.Context, silent bool, try func(context.Context) (net.Conn, error), decided func()) *race {
	r := &race{dial: d, began: time.Now(), silent: silent, try: try, decided: decided, ctx: ctx}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timer = time.AfterFunc(minPatience, r.tick)
	return r
}

// stop drops the rivals. If they already have an outcome, that is returned and takes the lead's place.
func (r *race) stop() *outcome {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.end(nil)
	return r.outcome
}

// end reports whether o, which may be nil, has ended the race. It and due run with mu held.
func (r *race) end(o *outcome) bool {
	if r.over || o != nil && r.ctx.Err() != nil {
		return false
	}
	r.over, r.outcome = true, o
	if r.timer.Stop(); r.cancel != nil {
		r.cancel()
	}
	if o != nil {
		r.decided()
	}
	return true
}

func (r *race) tick() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.over || r.ctx.Err() != nil {
		return
	}
	rivals, lost := r.due()
	if lost && r.refusal != nil {
		r.end(&outcome{err: r.refusal})
		return
	}
	if rivals > 0 && r.cancel == nil {
		r.ctx, r.cancel = context.WithCancel(trace.With(r.ctx, nil))
	}
	for range rivals {
		go r.rival(r.ctx)
	}
	r.timer.Reset(step)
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

func (r *race) rival(ctx context.Context) {
	conn, err := r.try(ctx)
	r.fleet.mu.Lock()
	if r.fleet.rivals--; missed(err) {
		r.attempts--
	} else if err == nil {
		r.fleet.allowance, r.fleet.renewed = maxAttempts, time.Now()
	}
	r.fleet.mu.Unlock()
	r.mu.Lock()
	if wire.FromAgent(err) {
		r.refusal = err
	}
	late := err == nil && !r.end(&outcome{conn: conn})
	if r.mu.Unlock(); late {
		_ = conn.Close()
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
