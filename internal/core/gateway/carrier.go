package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/kegress/kegress/internal/base/early"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/sniff"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/noproxy"
	"github.com/kegress/kegress/tunnel"
)

const (
	// A dial tries so many sessions, since one may have just ended, or begun to drain.
	tries = 2
	// maxSound is plenty for a customer's proxies and DNS servers.
	maxSound = 64
)

// Carrier connects through a gateway, and by Plain where it cannot.
type Carrier struct {
	Pool  *Pool
	Plain path.Carrier
	// Exclude lists the addresses that always go by Plain.
	Exclude *noproxy.List
	// Reached is told of each answer from the gateway, which shows that an agent lives.
	Reached func(bool)
	// Missed is told of each dial that went by Plain for want of a gateway.
	Missed func()

	mu sync.Mutex
	// sound holds the addresses whose last repeatable dial succeeded.
	sound *simplelru.LRU[string, struct{}]
}

var causes = map[mux.Cause]error{mux.Refused: tunnel.ErrRefused, mux.NoSuchHost: tunnel.ErrNoSuchHost, mux.Timeout: tunnel.ErrTimeout}

// Connect implements path.Carrier. Only repeatable bytes are sent before the
// gateway has answered, so any way can be tried after it.
func (c *Carrier) Connect(ctx context.Context, address string, hop fault.Hop) (path.Conn, error) {
	if to, err := target.Parse(address); err == nil {
		if _, excluded := c.Exclude.Match(to.Host, to.Port); excluded {
			return c.Plain.Connect(ctx, address, hop)
		}
	}
	return c.connect(ctx, address, hop, tries)
}

func (c *Carrier) connect(ctx context.Context, address string, hop fault.Hop, left int) (path.Conn, error) {
	var s *session
	start := time.Now()
	plain := &plainDial{Carrier: c.Plain, ctx: ctx, address: address, hop: hop}
	if left > 0 {
		s = c.Pool.acquire(ctx, plain.start) // so that a look for a gateway that is still absent costs no time
	}
	if s == nil {
		if ctx.Err() == nil {
			c.Missed()
		}
		conn, err := plain.result()
		return path.OrElse(ctx, conn, err, func(ctx context.Context, err error) (path.Conn, error) {
			// An attached gateway needs no agent.
			if left > 0 && c.Pool.Way.Address.Attached && fault.IsTunnelDown(err) && c.Pool.awaitAttempts(ctx, start.Add(lastWait)) {
				return c.connect(ctx, address, hop, left-1)
			}
			return path.Conn{}, err
		})
	}
	plain.drop()
	d := &dial{Carrier: c, ctx: ctx, session: s, address: address, hop: hop, start: time.Now()}
	conn, err := d.open()
	if err == nil && !conn.Pending() {
		conn.Conn, err = early.Result(conn.Conn, nil)
		if err == nil {
			return conn, nil
		}
	}
	return path.OrElse(ctx, conn, err, func(ctx context.Context, err error) (path.Conn, error) {
		if failure, final := errors.AsType[*fault.Error](err); final {
			return path.Conn{}, failure
		}
		if !c.avoid(s, err) {
			left = 0
		}
		return c.connect(ctx, address, hop, left-1)
	})
}

// avoid deals with a session that did not serve, and reports whether another might.
// One that is paused needs nothing: it takes streams again when it gets through.
func (c *Carrier) avoid(s *session, err error) bool {
	refusal, answered := errors.AsType[*mux.Refusal](err)
	switch {
	case errors.Is(err, mux.ErrFull):
		c.Pool.report("", err)
		return false
	case answered && refusal.Cause == mux.Busy:
		c.Pool.spare(s)
	case answered:
		c.Pool.retire(s)
	}
	return true
}

func (c *Carrier) isSound(address string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sound != nil && c.sound.Contains(address)
}

func (c *Carrier) setSound(address string, sound bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sound == nil {
		c.sound, _ = simplelru.NewLRU[string, struct{}](maxSound, nil)
	}
	if sound {
		c.sound.Add(address, struct{}{})
	} else {
		c.sound.Remove(address)
	}
}

// dial is one request to one session. It fails with a *fault.Error, unless another way is worth trying.
type dial struct {
	*Carrier
	ctx     context.Context
	session *session
	address string
	hop     fault.Hop
	start   time.Time
}

// open saves repeatable bytes a round trip by not waiting for the answer. That keeps
// a name's other addresses from racing this one, so the address must have worked before.
func (d *dial) open() (path.Conn, error) {
	opened, err := d.session.Open(d.address)
	if err != nil {
		return path.Conn{}, err
	}
	s := &stream{Stream: opened, hop: d.hop}
	info := path.Info{Address: d.address, Hop: fault.Gateway, HalfClose: true, Gateway: d.session}
	if early.IsRepeatable(d.ctx) && d.isSound(d.address) {
		return path.NewConn(early.New(&attempt{s, d}), info), nil
	}
	if err := d.await(d.ctx, opened); err != nil {
		return path.Conn{}, err
	}
	return path.NewConn(s, info), nil
}

func (d *dial) await(ctx context.Context, opened *mux.Stream) error {
	err := opened.Await(ctx)
	if err != nil {
		opened.Reset()
	}
	refusal, refused := errors.AsType[*mux.Refusal](err)
	if refused = refused && refusal.Cause != mux.Busy && refusal.Cause != mux.Draining; refused {
		err = fmt.Errorf("%w: %w", cmp.Or(causes[refusal.Cause], tunnel.ErrNoRoute), err)
	}
	if err == nil || refused {
		d.Reached(true)
		d.Pool.report(d.session.name, nil)
	} else if ctx.Err() == nil {
		return err
	}
	if early.IsRepeatable(d.ctx) {
		d.setSound(d.address, err == nil)
	}
	trace.Add(d.ctx, trace.Step{Stage: trace.Agent, Subject: d.address, Took: time.Since(d.start), Err: err, Gateway: d.session})
	if err != nil {
		return fault.Blame(err, d.hop, fault.Unreachable)
	}
	return nil
}

// attempt is a stream that the gateway has yet to answer. It is an [early.Attempt].
type attempt struct {
	*stream
	dial *dial // nil after Await, since an open stream should not hold its context
}

func (a *attempt) Await(ctx context.Context) (unread bool, err error) {
	d := a.dial
	a.dial = nil
	return true, d.await(ctx, a.Stream)
}

func (a *attempt) RoundTrip() time.Duration { return a.dial.session.RoundTrip() }

// stream names the hop of a cut.
type stream struct {
	*mux.Stream
	hop   fault.Hop
	spoke atomic.Bool
}

func (s *stream) Write(p []byte) (int, error) {
	if !s.spoke.Load() && !s.spoke.Swap(true) && sniff.Classify(p) != sniff.Unknown {
		s.Hurry()
	}
	return s.Stream.Write(p)
}

func (s *stream) blame(err error) error {
	switch own, byGateway := errors.AsType[*mux.Refusal](err); {
	case byGateway && own.Cause == mux.Busy:
		return fault.New(fault.Gateway, fault.Overloaded, err)
	case byGateway:
		return fault.New(fault.Gateway, fault.Broken, err)
	case errors.Is(err, mux.ErrCut):
		return fault.New(s.hop, fault.Broken, err)
	case errors.Is(err, mux.ErrSessionLost):
		return fault.New(fault.Gateway, fault.Broken, err)
	case errors.Is(err, mux.ErrFull):
		return fault.New(fault.Kegress, fault.Overloaded, err)
	}
	return err
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.Stream.Read(p)
	return n, s.blame(err)
}

func (s *stream) WriteTo(w io.Writer) (int64, error) {
	n, err := s.Stream.WriteTo(w)
	return n, s.blame(err)
}

// plainDial is a dial by plain Konnectivity, which may begin before it is known to be needed.
type plainDial struct {
	path.Carrier
	ctx     context.Context
	address string
	hop     fault.Hop

	done chan struct{} // nil unless it has begun early
	conn path.Conn
	err  error
}

func (d *plainDial) start() {
	d.done = make(chan struct{})
	go func() {
		defer close(d.done)
		d.conn, d.err = d.Connect(d.ctx, d.address, d.hop)
	}()
}

func (d *plainDial) result() (path.Conn, error) {
	if d.done == nil {
		return d.Connect(d.ctx, d.address, d.hop)
	}
	<-d.done
	return d.conn, d.err
}

func (d *plainDial) drop() {
	if d.done != nil {
		go func() {
			if conn, err := d.result(); err == nil {
				_ = conn.Close()
			}
		}()
	}
}
