package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/names"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/tunnel/agents"
	"github.com/kegress/kegress/noproxy"
)

func TestMain(m *testing.M) {
	runtime.GOMAXPROCS(1) // go.dev/issue/78156
	goleak.VerifyTestMain(m)
}

const idleTimeout, roundTrip = 30 * time.Second, 20 * time.Millisecond

// world is a carrier, and a gateway in memory that is "up", "absent", "hung", "draining" or "cut off".
type world struct {
	*testing.T
	Carrier
	runner         *dial.Runner
	gateway        mux.Server
	detours, asked atomic.Int64
	// Targets echo, unless the way to them is deaf.
	deafGateway, deafAgents atomic.Bool

	mu      sync.Mutex
	state   string
	dials   int
	ends    []*pipe.Conn
	changes []bool
	// The gateway answers after delay, and refuses one address.
	delay    time.Duration
	refusing string
	// queue is added to the delay for each stream before.
	queue time.Duration
}

const gatewayAddress = "127.0.0.1:8097"

func inWorld(t *testing.T, state string, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, state: state}
		at, _ := ParseAddress(gatewayAddress)
		w.gateway = mux.Server{Budget: newBudget(), Admit: admitAll, MaxSessions: 16, Accept: w.accept}
		w.setUp(at, w.plain)
		test(w)
		time.Sleep(idleTimeout + time.Second)
		open, dials := w.count()
		if time.Sleep(time.Hour); open > 0 || w.dials != dials {
			t.Errorf("once idle, it holds %d sessions and has made %d more attempts", open, w.dials-dials)
		}
	})
}

func newBudget() *mux.Budget { return mux.NewBudget(&memory.NewBudget(memory.GatewayStream).Sessions) }

func admitAll() (func(), error) { return func() {}, nil }

// setUp makes the Carrier, over a plain Konnectivity that is connect.
func (w *world) setUp(at Address, connect func(context.Context, string, fault.Hop) (net.Conn, error)) {
	w.runner = dial.NewRunner(nil)
	plain := path.Each(func(address string, hop fault.Hop) dial.Attempt {
		open := func(ctx context.Context, _ bool) (net.Conn, error) { return connect(ctx, address, hop) }
		return dial.Attempt{Key: dial.Key{Carrier: agents.Carrier, Address: address}, Open: open}
	})
	byPlain := path.AsDialer(w.runner, plain, fault.Gateway)
	call := func(ctx context.Context, address string) (net.Conn, error) {
		return connect(ctx, address, fault.Gateway)
	}
	finder := &finder{address: at, plain: byPlain, doors: doors{call: call}, budget: newBudget()}
	w.Carrier = Carrier{Pool: newPool(finder, idleTimeout, w), Plain: plain, Runner: w.runner, Exclude: new(noproxy.List), Observer: w}
}

func (w *world) connect(ctx context.Context, host string) (path.Conn, error) {
	leg := path.Leg{Carrier: &w.Carrier, Resolve: func(context.Context, string) (names.Resolved, error) { return names.Resolved{Name: host}, nil }}
	p := path.Path{Runner: w.runner, Leg: leg, Limits: &path.Limits{Timeout: 15 * time.Second, MaxPending: 100}}
	return p.Dial(ctx, path.Request{Target: target.Target{Host: host, Port: 1}})
}

func (w *world) Changed(_ string, err error)   { w.changes = append(w.changes, err == nil) }
func (*world) Recovered(string, mux.Pause)     {}
func (*world) Lost(string, error)              {}
func (*world) Answered()                       {}
func (*world) Missed()                         {}
func (w *world) Detoured(string, *fault.Error) { w.detours.Add(1) }

func (w *world) set(state string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state = state
}

// cutOff breaks every transport, and lets no new one through for a time.
func (w *world) cutOff(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state = "cut off"
	for _, end := range w.ends {
		_ = end.Close()
	}
	time.AfterFunc(d, func() { w.set("up") })
}

func (w *world) refuse(address string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.refusing = address
}

func (w *world) count() (open, dials int) {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, end := range w.ends {
		if !end.Peer().Gone {
			open++
		}
	}
	return open, w.dials
}

func (w *world) dial() (net.Conn, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch w.dials++; w.state {
	case "absent", "draining":
		return nil, fault.New(fault.Gateway, fault.Refused, nil)
	case "cut off":
		return nil, fault.New(fault.Konnectivity, fault.NoAgent, nil)
	}
	near, far := pipe.New()
	if w.ends = append(w.ends, far); w.state == "up" {
		go func() { _, _, _ = w.gateway.Attach(far) }()
	}
	return near, nil
}

func (w *world) accept(stream *mux.Stream, request mux.Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.asked.Add(1) - 1
	switch {
	case w.state == "draining":
		stream.Refuse(mux.Refusal{Cause: mux.Draining})
	case request.Address == w.refusing:
		time.AfterFunc(roundTrip, func() { stream.Refuse(mux.Refusal{Cause: mux.Refused}) })
	default:
		time.AfterFunc(w.delay+time.Duration(before)*w.queue, func() {
			defer stream.Close()
			stream.Grant()
			echo(stream, w.deafGateway.Load())
		})
	}
}

func (w *world) plain(_ context.Context, address string, _ fault.Hop) (net.Conn, error) {
	if address == gatewayAddress {
		return w.dial()
	}
	conn, far := pipe.New()
	go echo(far, w.deafAgents.Load())
	return conn, nil
}

func echo(conn net.Conn, deaf bool) {
	var back io.Writer = conn
	if deaf {
		back = io.Discard
	}
	_, _ = io.Copy(back, struct{ io.Reader }{conn})
}

// open requires a stream by the gateway, or a plain one, within a time.
func (w *world) open(gateway bool, within time.Duration) path.Conn {
	w.Helper()
	start := time.Now()
	conn, err := w.connect(w.Context(), "a.test")
	if err != nil || (conn.Info().Gateway != nil) != gateway || time.Since(start) > within {
		w.Fatalf("after %s: %v; want a stream with gateway = %t", time.Since(start), err, gateway)
	}
	return conn
}

func TestStreamsGoPlainAndReturn(t *testing.T) {
	for state, firstDelay := range map[string]time.Duration{"absent": 0, "cut off": 0, "hung": firstWait} {
		inWorld(t, state, func(w *world) {
			_ = w.open(false, firstDelay).Close()
			for range 100 {
				time.Sleep(200 * time.Millisecond)
				_ = w.open(false, 0).Close()
			}
			if _, dials := w.count(); dials > 11*attempts || state == "cut off" && dials > 11 {
				t.Errorf("%s: %d attempts in 20 s", state, dials)
			}
			w.set("up")
			time.Sleep(5 * time.Second)
			if _ = w.open(true, 0).Close(); len(w.changes) != 2 || w.changes[0] || !w.changes[1] {
				t.Errorf("%s: it reported %v", state, w.changes)
			}
		})
	}
}

func TestACauseThatShowsAfterSilenceIsReportedOnce(t *testing.T) {
	inWorld(t, "hung", func(w *world) {
		_ = w.open(false, firstWait).Close()
		w.set("absent")
		for range 10 {
			time.Sleep(retryEvery)
			_ = w.open(false, 0).Close()
		}
		if w.count(); len(w.changes) != 2 {
			t.Errorf("it reported %v", w.changes)
		}
	})
}

func TestTheFirstStreamAfterALongRestUsesAGatewayThatHasCome(t *testing.T) {
	inWorld(t, "absent", func(w *world) {
		_ = w.open(false, 0).Close()
		time.Sleep(time.Hour)
		w.set("up")
		_ = w.open(true, 0).Close()
	})
}

func TestStreamsShareASession(t *testing.T) {
	inWorld(t, "up", func(w *world) {
		for range 5000 {
			defer w.open(true, 0).Close()
		}
		if open, _ := w.count(); open != 1 {
			t.Errorf("%d sessions", open)
		}
	})
}

func TestOnlyRepeatableBytesTravelWithTheRequest(t *testing.T) {
	inWorld(t, "up", func(w *world) {
		w.delay = roundTrip
		repeatable := dial.Repeatable(w.Context())
		for ctx, wantWait := range map[context.Context]bool{repeatable: false, w.Context(): true} {
			start := time.Now()
			conn, err := w.connect(ctx, "proxy.test")
			if waited := time.Since(start) > 0; err != nil || waited != wantWait {
				t.Fatalf("repeatable = %t: %v, after %s", !wantWait, err, time.Since(start))
			}
			_, _ = conn.Conn.Write([]byte("CONNECT"))
			got := make([]byte, 64)
			n, err := conn.Conn.Read(got)
			if string(got[:n]) != "CONNECT" || time.Since(start) != roundTrip {
				t.Errorf("repeatable = %t: %q, %v after %s", !wantWait, got[:n], err, time.Since(start))
			}
			_ = conn.Close()
		}
	})
}

func TestAnOpenStreamOutlivesItsSessionsRetirement(t *testing.T) {
	for name, retire := range map[string]func(*world){
		"a new identity": func(w *world) { w.Pool.Renew(); _ = w.open(true, 0).Close() },
		"a drain":        func(w *world) { w.set("draining"); _ = w.open(false, 0).Close() },
		"a close":        func(w *world) { w.Pool.Close() },
	} {
		inWorld(t, "up", func(w *world) {
			conn := w.open(true, 0)
			defer conn.Close()
			retire(w)
			time.Sleep(time.Hour)
			_, err := conn.Conn.Write([]byte("x"))
			_, readErr := conn.Conn.Read(make([]byte, 1))
			if _, dials := w.count(); errors.Join(err, readErr) != nil || name == "a new identity" && dials != 2 {
				t.Errorf("after %s: %v, with %d sessions made", name, errors.Join(err, readErr), dials)
			}
		})
	}
}

func TestAPatientStreamWaitsForASilentGateway(t *testing.T) {
	const patience = 6 * time.Second
	inWorld(t, "hung", func(w *world) {
		w.Pool.WaitFor(patience)
		start := time.Now()
		_ = w.open(false, patience).Close()
		if waited := time.Since(start); waited != patience {
			t.Errorf("it went by an agent after %s", waited)
		}
		_ = w.open(false, 0).Close()
	})
	inWorld(t, "absent", func(w *world) {
		w.Pool.WaitFor(patience)
		_ = w.open(false, 0).Close()
	})
}

func TestOnlyAPatientStreamWaitsForASessionToResume(t *testing.T) {
	for patience, wantGateway := range map[time.Duration]bool{firstWait: false, 6 * time.Second: true} {
		inWorld(t, "up", func(w *world) {
			w.Pool.WaitFor(patience)
			defer w.open(true, 0).Close()
			w.cutOff(3 * time.Second)
			time.Sleep(100 * time.Millisecond)
			_ = w.open(wantGateway, patience).Close()
			time.Sleep(5 * time.Second)
		})
	}
}

// So it is when a server freezes that several sessions pass.
func TestAPatientStreamWaitsOutSeveralPauses(t *testing.T) {
	const patience = 6 * time.Second
	inWorld(t, "up", func(w *world) {
		w.Pool.WaitFor(patience)
		defer w.open(true, 0).Close()
		w.delay = 2 * time.Second
		for _, at := range []time.Duration{100 * time.Millisecond, 1100 * time.Millisecond, 2100 * time.Millisecond} {
			time.AfterFunc(at, func() { w.cutOff(200 * time.Millisecond) })
		}
		_ = w.open(true, patience).Close()
	})
}

// So it is when all servers are replaced, and the agents find the new ones first.
func TestAPatientStreamLooksForAGatewayThatWasLatelyLost(t *testing.T) {
	const patience = 6 * time.Second
	lose := func(w *world, d time.Duration) {
		w.Pool.WaitFor(patience)
		_ = w.open(true, 0).Close()
		w.count()
		w.cutOff(d)
		w.count()
	}
	inWorld(t, "up", func(w *world) {
		lose(w, 2*time.Second)
		_ = w.open(true, patience).Close()
	})
	inWorld(t, "up", func(w *world) {
		lose(w, 20*time.Second)
		_ = w.open(false, patience).Close()
		for range 10 {
			time.Sleep(time.Second)
			_ = w.open(false, 0).Close()
		}
		w.set("up")
		_ = w.open(true, 0).Close()
	})
}
