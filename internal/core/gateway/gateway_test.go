package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const idleTimeout = 30 * time.Second

// world is a carrier, and a gateway in memory that is "up", "absent", "hung", "draining" or "cut off".
type world struct {
	*testing.T
	Carrier

	mu      sync.Mutex
	state   string
	dials   int
	ends    []*pipe.Conn
	changes []bool
}

func inWorld(t *testing.T, state string, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, state: state}
		pool := &Pool{Dial: w.dial, IdleTimeout: idleTimeout, Changed: func(err error) { w.changes = append(w.changes, err == nil) }}
		w.Carrier = Carrier{Pool: pool, Plain: plain{}, Reached: func(bool) {}, Missed: func() {}}
		test(w)
		time.Sleep(idleTimeout + 2*connectTimeout + retryEvery)
		open, dials := w.count()
		if time.Sleep(time.Hour); open > 0 || w.dials != dials {
			t.Errorf("once idle, it holds %d sessions and has made %d more attempts", open, w.dials-dials)
		}
	})
}

func (w *world) set(state string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state = state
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

func (w *world) dial(context.Context) (net.Conn, error) {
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
		go w.serve(far)
	}
	return near, nil
}

func (w *world) serve(conn net.Conn) {
	session, err := mux.Server(conn, new(mux.Budget))
	for err == nil {
		var stream *mux.Stream
		if stream, err = session.Accept(); err != nil {
			break
		}
		_, _ = stream.Request(time.Second)
		w.mu.Lock()
		draining := w.state == "draining"
		w.mu.Unlock()
		if draining {
			stream.Refuse(mux.Refusal{Cause: mux.Draining})
		} else if stream.Grant() == nil {
			go func() { _, _ = io.Copy(stream, struct{ io.Reader }{stream}) }()
		}
	}
}

type plain struct{}

func (plain) Connect(context.Context, string, fault.Hop) (path.Conn, error) {
	conn, _ := pipe.New()
	return path.NewConn(conn, path.Info{}), nil
}

// open requires a stream by the gateway, or a plain one, within a time.
func (w *world) open(gateway bool, within time.Duration) path.Conn {
	w.Helper()
	start := time.Now()
	conn, err := w.Connect(w.Context(), "a.test:1", fault.Target)
	if err != nil || conn.Info().Gateway != gateway || time.Since(start) > within {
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

func TestTheFirstStreamAfterALongRestUsesAGatewayThatHasCome(t *testing.T) {
	inWorld(t, "absent", func(w *world) {
		_ = w.open(false, 0).Close()
		time.Sleep(time.Hour)
		w.set("up")
		_ = w.open(true, 0).Close()
	})
}

func TestSessionsAreFew(t *testing.T) {
	inWorld(t, "up", func(w *world) {
		for i := range maxSessions*streamsPerSession + 100 {
			defer w.open(true, 0).Close()
			if i == streamsPerSession-1 {
				if open, _ := w.count(); open != 1 {
					t.Errorf("%d sessions for %d streams", open, i+1)
				}
			}
		}
		if open, _ := w.count(); open != maxSessions {
			t.Errorf("%d sessions", open)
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
