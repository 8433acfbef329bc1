package gateway

import (
	"sync"
	"testing"
	"time"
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
