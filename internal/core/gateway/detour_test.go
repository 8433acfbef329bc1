package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/tunnel/agents"
	"github.com/kegress/kegress/tunnel"
)

func TestAGatewayThatCannotReachATargetIsPassedAndTriedEverLessOften(t *testing.T) {
	inWorld(t, "up", func(w *world) {
		w.refuse("a.test:1")
		_ = w.open(false, 2*roundTrip).Close()
		for range 600 {
			time.Sleep(time.Second)
			_ = w.open(false, 0).Close()
		}
		if asked := w.asked.Load(); asked < 10 || asked > 25 || w.detours.Load() != 601 {
			t.Errorf("in ten minutes the gateway was asked %d times, and %d detours were told of", asked, w.detours.Load())
		}
		w.refuse("")
		time.Sleep(idleTimeout - time.Second)
		for range 50 {
			time.Sleep(time.Second)
			conn, _ := w.connect(w.Context(), "a.test")
			_ = conn.Close()
		}
		_ = w.open(true, 0).Close()
	})
}

// doomed is an old server's stream, whose dial fails late.
type doomed struct {
	net.Conn
	failsAt time.Time
}

func (doomed) Confirmed() bool { return false }

func (d doomed) Hold(ctx context.Context, least time.Duration) error {
	if time.Until(d.failsAt) > least {
		time.Sleep(least)
		return nil
	}
	return d.Await(ctx, nil)
}

func (d doomed) Await(context.Context, func() dial.Sent) error {
	time.Sleep(time.Until(d.failsAt))
	return dial.Unread{Err: tunnel.ErrRefused}
}

func TestARefusalIsAReplyThoughABusyAgentTellsOfItLate(t *testing.T) {
	inWorld(t, "up", func(w *world) {
		w.refuse("a.test:1")
		w.Plain = func(address string, _ fault.Hop) dial.Attempt {
			open := func(context.Context, bool) (net.Conn, error) {
				conn, _ := pipe.New()
				return doomed{conn, time.Now().Add(400 * time.Millisecond)}, nil
			}
			return dial.Attempt{Key: dial.Key{Carrier: agents.Carrier, Address: address}, Open: open}
		}
		for login := range 3 {
			conn, err := w.connect(w.Context(), "a.test")
			if err == nil {
				_ = conn.Close()
			}
			if !errors.Is(err, tunnel.ErrRefused) {
				t.Errorf("login %d got %v", login+1, err)
			}
		}
	})
}

func TestAGatewayThatIsOnlySlowOnceIsNotBlamed(t *testing.T) {
	inWorld(t, "up", func(w *world) {
		w.delay = time.Second // as when a SYN is lost
		_ = w.open(false, 2*perAddress).Close()
		time.Sleep(2 * time.Second)
		_ = w.open(true, time.Second).Close()
		if w.detours.Load() > 0 {
			t.Errorf("%d detours were told of", w.detours.Load())
		}
	})
}

// The last of a burst waits long, while the gateway connects to that target all the time.
func TestABusyGatewayKeepsItsStreams(t *testing.T) {
	inWorld(t, "up", func(w *world) {
		w.queue = 100 * time.Millisecond
		var wg sync.WaitGroup
		for range 40 {
			wg.Go(func() {
				conn, err := w.connect(w.Context(), "a.test")
				if err != nil || conn.Info().Gateway == nil {
					t.Errorf("a stream went without the gateway: %v", err)
					return
				}
				_ = conn.Close()
			})
		}
		wg.Wait()
	})
}

func TestADroppedPoolHoldsNothingAfterItsTimeout(t *testing.T) {
	for _, state := range []string{"absent", "hung", "cut off"} {
		inWorld(t, state, func(w *world) {
			_ = w.open(false, firstWait).Close()
			time.Sleep(idleTimeout - 5*time.Second)
			w.set("up")
			time.Sleep(5 * time.Second)
			if open, _ := w.count(); open > 0 {
				t.Errorf("%s: %d connections", state, open)
			}
		})
	}
}

// logIn reports whether a ClientHello is answered, and by which way.
func (w *world) logIn() string {
	conn, err := w.connect(w.Context(), "a.test")
	if err != nil {
		return "refused"
	}
	defer conn.Close()
	_ = conn.Conn.SetDeadline(time.Now().Add(10 * time.Second))
	// Its own hello comes back, which is an answer and no ServerHello.
	err = tls.Client(struct{ net.Conn }{conn.Conn}, &tls.Config{ServerName: "a.test"}).Handshake()
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return "lost"
	case conn.Info().Gateway != nil:
		return "gateway"
	}
	return "agent"
}

func TestAWayThatLosesLargePacketsCostsOneLogin(t *testing.T) {
	for _, apart := range []time.Duration{time.Second, 6 * time.Minute} {
		inWorld(t, "up", func(w *world) {
			w.Pool.KeepOpen()
			defer w.Pool.Close()
			var got []string
			logIns := func(n int) {
				for range n {
					time.Sleep(apart)
					got = append(got, w.logIn())
				}
			}
			// An outage of the target's, long ago.
			w.Runner.History.Fail(dial.Key{Carrier: agents.Carrier, Address: "a.test:1"}, io.EOF, 0)
			logIns(1)
			w.deafGateway.Store(true)
			logIns(12)
			if want := "gateway lost" + strings.Repeat(" agent", 11); strings.Join(got, " ") != want || w.detours.Load() == 0 {
				t.Errorf("%s apart: %v, with %d detours", apart, got, w.detours.Load())
			}
			w.deafGateway.Store(false)
			time.Sleep(time.Minute)
			logIns(2)
			if got[len(got)-1] != "gateway" {
				t.Errorf("%s apart, once it is mended: %v", apart, got)
			}
		})
	}
}

func TestATargetThatAnswersNobodyIsNotTheGatewaysFault(t *testing.T) {
	inWorld(t, "up", func(w *world) {
		w.deafGateway.Store(true)
		w.deafAgents.Store(true)
		first := w.logIn()
		time.Sleep(2*recheckLimit + time.Second) // both ways have then had their time
		_ = w.open(true, 0).Close()
		if first != "lost" || w.detours.Load() > 0 {
			t.Errorf("%s, with %d detours", first, w.detours.Load())
		}
	})
}
