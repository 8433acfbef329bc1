package agents

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/sniff"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/tunnel/server"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

// pending is a stream that has had an early 200, and nothing since. It is an [early.Attempt].
// While all that the client has sent is repeatable, a rival can take the lead's place.
type pending struct {
	*dial
	lead  Unconfirmed
	began time.Time
	// waiting has the dial's values, and ends when the lead's answer is no longer needed.
	waiting   context.Context
	interrupt context.CancelFunc

	mu              sync.Mutex
	conn            net.Conn // the lead, or the rival that has won
	race            *race    // nil while what was sent is not repeatable
	first           []byte   // what was sent, up to sniff.MaxBytes
	writes, written int
	asked           time.Time // of the first write
	writeDeadline   time.Time
	// end is set once the wait is over, and byRival if a rival has ended it.
	end     *outcome
	byRival bool
}

func newPending(ctx context.Context, d *dial, lead Unconfirmed) *pending {
	p := &pending{dial: d, lead: lead, conn: lead, began: time.Now()}
	p.waiting, p.interrupt = context.WithCancel(context.WithoutCancel(ctx))
	p.startRace()
	return p
}

// harmless reports whether what was sent may be sent again. It, startRace and stopRace run with mu held.
func (p *pending) harmless() bool {
	return p.written == 0 || p.written == len(p.first) && (p.repeatable || sniff.Repeatable(p.first))
}

func (p *pending) startRace() {
	first := p.first
	p.race = p.dial.startRace(p.waiting, len(first) == 0, func(ctx context.Context) (net.Conn, error) { return p.rival(ctx, first) }, p.interrupt)
}

// stopRace drops the rivals, unless they have decided already.
func (p *pending) stopRace() {
	if p.race == nil {
		return
	}
	if won := p.race.stop(); won != nil {
		if p.end, p.byRival = won, true; won.err == nil {
			p.conn = won.conn
			_ = p.conn.SetWriteDeadline(p.writeDeadline)
		}
	}
	p.race = nil
}

// rival returns another stream that has been sent first, and is known to be connected.
func (p *pending) rival(ctx context.Context, first []byte) (net.Conn, error) {
	conn, err := p.attempt(ctx, true)
	if err != nil {
		return nil, err
	}
	if len(first) > 0 {
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		_, _ = conn.Write(first) // a read tells why it failed
		stop()
	}
	if u, ok := conn.(Unconfirmed); ok {
		start := time.Now()
		if err = u.Await(ctx); len(first) > 0 {
			p.learn(err, time.Since(start))
		}
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		_ = conn.Close()
		if errors.Is(err, io.EOF) && p.fleet.missingWithin(p.to, missingFor) {
			err = wire.ErrNoAgent
		}
		return nil, err
	}
	return conn, nil
}

// conclude ends the wait with err, unless it is over. It returns how it has ended.
func (p *pending) conclude(err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopRace(); p.end == nil {
		p.end = &outcome{err: err}
	}
	p.interrupt()
	return p.end.err
}

func (p *pending) Await(ctx context.Context) (unread bool, err error) {
	p.fleet.mu.Lock()
	quiet := max(quietAfter, p.fleet.linkPatience())
	p.fleet.mu.Unlock()
	watch := time.AfterFunc(quiet, p.watch)
	heard := p.lead.Await(p.waiting)
	watch.Stop()
	err = p.conclude(heard)
	var awaitLead func() error
	p.mu.Lock()
	if p.conn != p.lead {
		awaitLead = p.awaitLead
	} else if p.byRival {
		awaitLead = func() error { return wire.ErrAgentSilent } // a refusal is taken only while an agent is lost
	}
	harmless, asked := p.harmless(), p.asked
	p.first = nil
	p.mu.Unlock()
	var took time.Duration
	if harmless && !asked.IsZero() {
		took = time.Since(asked)
	}
	p.learn(heard, took)
	_, unread = errors.AsType[wire.Refusal](err)
	if errors.Is(err, io.EOF) {
		unread, err = p.explainClose(ctx, harmless)
	}
	if p.report(p.waiting, p.began, err, awaitLead); err != nil && !p.byRival && !errors.Is(err, net.ErrClosed) && !errors.Is(err, errUnexplained) {
		trace.Note(p.waiting, trace.Agent, p.address, p.began, err)
	}
	return err != nil && (unread || harmless), err
}

// awaitLead closes a lead that was overtaken, once it has been answered or has had its time.
func (p *pending) awaitLead() error {
	defer p.lead.Close()
	ctx, cancel := context.WithDeadline(p.fleet.life, p.began.Add(server.AgentTimeout))
	defer cancel()
	_ = p.lead.SetReadDeadline(time.Time{})
	return p.lead.Await(ctx)
}

func (p *pending) Write(b []byte) (int, error) {
	p.mu.Lock()
	if p.end == nil && len(b) > 0 {
		p.stopRace()
	}
	if p.end == nil && len(b) > 0 {
		if p.writes++; p.writes == 1 {
			p.asked = time.Now()
		}
		p.written += len(b)
		if p.first = append(p.first, b[:min(len(b), sniff.MaxBytes-len(p.first))]...); p.harmless() {
			p.startRace()
		}
	}
	conn, failed := p.conn, p.end != nil && p.end.err != nil
	p.mu.Unlock()
	if failed {
		return 0, io.ErrClosedPipe // it would cause a reset of its own
	}
	return conn.Write(b)
}

func (p *pending) Close() error {
	_ = p.conclude(net.ErrClosed)
	return p.NetConn().Close()
}

func (p *pending) SetWriteDeadline(t time.Time) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writeDeadline = t
	return p.conn.SetWriteDeadline(t)
}

// NetConn returns the lead, or the rival that has won.
func (p *pending) NetConn() net.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.conn
}

// Confirmed is false for a stream that is only presumed to be connected.
func (p *pending) Confirmed() bool {
	u, ok := p.NetConn().(Unconfirmed)
	return !ok || u.Confirmed()
}

func (p *pending) SetDeadline(t time.Time) error {
	return errors.Join(p.SetReadDeadline(t), p.SetWriteDeadline(t))
}

func (p *pending) Read(b []byte) (int, error)         { return p.NetConn().Read(b) }
func (p *pending) WriteTo(w io.Writer) (int64, error) { return sock.Copy(w, p.NetConn()) }
func (p *pending) SetReadDeadline(t time.Time) error  { return p.NetConn().SetReadDeadline(t) }
func (p *pending) LocalAddr() net.Addr                { return p.NetConn().LocalAddr() }
func (p *pending) RemoteAddr() net.Addr               { return p.NetConn().RemoteAddr() }
