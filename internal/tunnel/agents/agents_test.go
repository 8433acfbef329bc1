package agents

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

// A lookup and the dial after it may both meet one, and have 3 s together.
func TestAFrozenAgentCostsLittle(t *testing.T) {
	for _, fates := range []string{"af", "aaf", "aaaaaaaaaf"} {
		for _, pause := range []time.Duration{0, time.Minute} {
			inWorld(t, fates, func(t *testing.T, w *world) {
				var times []time.Duration
				for range 1000 {
					took, err := w.ask("dc", startTLS, time.Minute)
					if err != nil {
						t.Fatal(err)
					}
					times = append(times, took)
					time.Sleep(pause)
				}
				slices.Sort(times)
				w.settle()
				if times[990] > 1300*time.Millisecond || times[999] > 2*time.Second || w.winners[dial.Other] == 0 {
					t.Errorf("%s apart: the slowest took %s; the winners were %v", pause, times[999], w.winners)
				}
			})
		}
	}
}

func TestABurstPassesAFrozenAgent(t *testing.T) {
	inWorld(t, "aaf", func(t *testing.T, w *world) {
		var wg sync.WaitGroup
		for i := range 500 {
			wg.Go(func() {
				if took, err := w.ask(fmt.Sprint("dc", i%50), startTLS, 3*time.Second); err != nil {
					t.Errorf("after %s: %v", took, err)
				}
			})
		}
		wg.Wait()
	})
}

func TestABindIsNeverSentTwice(t *testing.T) {
	inWorld(t, "aaafng", func(t *testing.T, w *world) {
		for i := range 500 {
			w.slow.Store(int64(i%3) * int64(time.Second))
			_, err := w.ask("dc", bind, 2*time.Minute)
			binds := len(slices.DeleteFunc(w.take(), func(first string) bool { return first == "" }))
			if binds > 1 || binds == 0 && err == nil {
				t.Fatalf("the target got %d binds, and the client %v", binds, err)
			}
			if time.Sleep(5 * time.Second); errors.Is(err, io.EOF) {
				t.Fatal("a stream that never connected ended as if whole")
			}
		}
	})
}

func TestAHealthyDialIsMadeOnce(t *testing.T) {
	inWorld(t, "a", func(t *testing.T, w *world) {
		_, _ = w.ask("dc", startTLS, time.Second) // the first asks whether there is an agent at all
		opens, probes := w.opens.Load(), w.probes.Load()
		for range 100 {
			if took, err := w.ask("dc", startTLS, time.Second); err != nil || took > 4*hop {
				t.Fatalf("%v after %s", err, took)
			}
			time.Sleep(time.Minute)
		}
		if w.opens.Load() != opens+100 || w.probes.Load() != probes || len(w.winners) > 0 {
			t.Errorf("%d streams and %d probes; the winners were %v", w.opens.Load()-opens, w.probes.Load()-probes, w.winners)
		}
	})
}

func TestASlowTargetSeesFewConnections(t *testing.T) {
	for fates, most := range map[string]int{"a": dial.BlindStreams, "aaf": dial.MaxRunning} {
		inWorld(t, fates, func(t *testing.T, w *world) {
			for _, slow := range []time.Duration{500 * time.Millisecond, 2 * time.Second, 9 * time.Second, 50 * time.Second} {
				w.slow.Store(int64(slow))
				took, err := w.ask(slow.String(), startTLS, 2*time.Minute)
				if seen := len(w.take()); err != nil || took > slow+3*time.Second || seen > most {
					t.Errorf("%s slow: %v after %s, with %d connections", slow, err, took, seen)
				}
				time.Sleep(time.Minute)
			}
			if fates == "a" && w.winners[dial.Other] > 0 {
				t.Errorf("the winners were %v", w.winners)
			}
		})
	}
}

func TestATargetThatIsAlwaysSlowIsNoLongerRaced(t *testing.T) {
	inWorld(t, "a", func(t *testing.T, w *world) {
		w.slow.Store(int64(2 * time.Second))
		_, _ = w.ask("dc", startTLS, time.Minute)
		w.take()
		if _, err := w.ask("dc", startTLS, time.Minute); err != nil || len(w.take()) != 1 {
			t.Errorf("its second dial was raced, or ended with %v", err)
		}
	})
}

// A sidecar that is short of CPU would be shorter still.
func TestSlowHandshakesAreNoLongerRaced(t *testing.T) {
	inWorld(t, "a", func(t *testing.T, w *world) {
		w.handshake = time.Second
		_, _ = w.ask("dc", startTLS, time.Minute)
		time.Sleep(time.Minute)
		opens := w.opens.Load()
		for range 20 {
			_, _ = w.ask("dc", startTLS, time.Minute)
		}
		if made := w.opens.Load() - opens; made != 20 {
			t.Errorf("20 dials made %d handshakes", made)
		}
	})
}

func TestHowAStreamOnAFrozenAgentEnds(t *testing.T) {
	for _, c := range []struct {
		others, request string
		want            error
		within          time.Duration
	}{
		{"f", bind, wire.ErrAgentSilent, 7 * time.Second},
		{"f", startTLS, wire.ErrAgentSilent, 7 * time.Second},
		{"af", bind, wire.ErrAgentSilent, requestLimit},
		{"af", "GET / HTTP/1.1\r\n\r\n", os.ErrDeadlineExceeded, time.Hour}, // its reply may take long
		{"af", "an unknown protocol may owe no answer", os.ErrDeadlineExceeded, time.Hour},
	} {
		inOneWorld(t, true, "a", func(t *testing.T, w *world) {
			_, _ = w.ask("dc", bind, time.Second)
			time.Sleep(time.Second)
			w.set("", "f")
			time.AfterFunc(hop, func() { w.set("", c.others) })
			if took, err := w.ask("dc", c.request, time.Hour); !errors.Is(err, c.want) || took > c.within {
				t.Errorf("%q among %s: %v after %s", c.request, c.others, err, took)
			}
		})
	}
}

func TestASilentStreamIsNotConfirmed(t *testing.T) {
	inOneWorld(t, true, "a", func(t *testing.T, w *world) {
		result, err := w.dial(t.Context(), "dc:389")
		if err != nil {
			t.Fatal(err)
		}
		defer result.Conn.Close()
		time.Sleep(time.Hour)
		if result.Status().State != dial.Presumed || w.opens.Load() != 1 {
			t.Errorf("it is %+v, after %d streams", result.Status(), w.opens.Load())
		}
	})
}

func TestAReplicaThatCannotServeFailsNoLogin(t *testing.T) {
	for _, fates := range []string{"aan", "an", "aag"} {
		for _, request := range []string{startTLS, bind} {
			inWorld(t, fates, func(t *testing.T, w *world) {
				for i := range 1500 {
					if i%10 == 0 {
						w.restart()
					}
					if _, err := w.ask("dc", request, time.Second); err != nil || len(w.take()) != 1 {
						t.Fatalf("login %d arrived twice, or ended with %v", i, err)
					}
					time.Sleep(time.Duration(i%2) * time.Minute)
				}
			})
		}
	}
}

func TestAVerdictHoldsForOneDestination(t *testing.T) {
	for fates, want := range map[string]error{"n": wire.ErrNoAgent, "f": wire.ErrAgentSilent} {
		inWorld(t, fates, func(t *testing.T, w *world) {
			w.set("served", "a")
			var wg sync.WaitGroup
			for range 300 {
				wg.Go(func() {
					if took, err := w.ask("worker", bind, time.Minute); !errors.Is(err, want) || took > 7*time.Second {
						t.Errorf("the worker: %v after %s", err, took)
					}
				})
				if took, err := w.ask("served", bind, time.Second); err != nil || took > 100*time.Millisecond {
					t.Fatalf("the other: %v after %s", err, took)
				}
			}
			wg.Wait()
			w.set("", "a")
			time.Sleep(doomedFor)
			if _, err := w.ask("worker", bind, time.Second); err != nil {
				t.Errorf("with an agent: %v", err)
			}
		})
	}
}

func TestWhatIsKeptIsBounded(t *testing.T) {
	const maxRivals = 256
	inWorld(t, "f", func(t *testing.T, w *world) {
		var wg sync.WaitGroup
		for i := range 2 * maxHosts {
			wg.Go(func() { _, _ = w.ask(fmt.Sprint("dc", i), startTLS, 10*time.Second) })
		}
		for range 100 {
			time.Sleep(100 * time.Millisecond)
			w.Agents.mu.Lock()
			if w.hosts.Len() > maxHosts || w.open.Load() > 2*maxHosts+maxRivals || w.Agents.probes > maxProbes {
				t.Errorf("%d hosts, %d streams, %d probes", w.hosts.Len(), w.open.Load(), w.Agents.probes)
			}
			w.Agents.mu.Unlock()
		}
		wg.Wait()
	})
}

// An old server keeps each dial that it has given to a lost agent.
func TestLittleIsLeftWithALostAgent(t *testing.T) {
	const logins = 80
	for fates, most := range map[string]int64{"aaf": logins, "f": 2 * logins} {
		for _, hosts := range []int{1, 8} {
			inOneWorld(t, true, "a", func(t *testing.T, w *world) {
				_, _ = w.ask("dc0", startTLS, time.Second)
				w.set("", fates)
				var wg sync.WaitGroup
				for i := range logins {
					wg.Go(func() {
						if _, err := w.ask(fmt.Sprint("dc", i%hosts), startTLS, 10*time.Second); (err == nil) != (fates == "aaf") {
							t.Errorf("%s: login %d: %v", fates, i, err)
						}
					})
					time.Sleep(time.Second / 2)
				}
				if wg.Wait(); w.frozen.Load() > most {
					t.Errorf("%s, %d hosts: %d dials were left", fates, hosts, w.frozen.Load())
				}
			})
		}
	}
}

func TestALateTargetIsNoLostAgent(t *testing.T) {
	inOneWorld(t, true, "a", func(t *testing.T, w *world) {
		w.sometimes = 1500 * time.Millisecond
		for range 200 {
			if _, err := w.ask("dc", startTLS, time.Minute); err != nil {
				t.Fatal(err)
			}
		}
		if w.settle(); w.winners[dial.Other] > 0 || w.winners[dial.First] == 0 {
			t.Errorf("the winners were %v", w.winners)
		}
	})
}

func TestALateProbeShortensNoTimeout(t *testing.T) {
	for _, request := range []string{"GET / HTTP/1.1\r\n\r\n", bind} {
		inOneWorld(t, true, "a", func(t *testing.T, w *world) {
			_, _ = w.ask("dc", startTLS, time.Second)
			w.slow.Store(int64(90 * time.Second))
			time.AfterFunc(time.Second/2, func() { w.set("", "al") })
			if took, err := w.ask("dc", request, 5*time.Minute); err != nil {
				t.Errorf("%q: %v after %s", request, err, took)
			}
		})
	}
}

// Each connection's close holds up an agent on a full link, so more of them make every login slower.
func TestAFullLinkIsNoLostAgent(t *testing.T) {
	for _, queue := range []time.Duration{300 * time.Millisecond, 700 * time.Millisecond, 1500 * time.Millisecond} {
		inWorld(t, "a", func(t *testing.T, w *world) {
			_, _ = w.ask("dc", startTLS, time.Second)
			w.queue.Store(int64(queue))
			extra := func(logins int) int64 {
				before := w.opens.Load() + w.probes.Load()
				var wg sync.WaitGroup
				for i := range logins {
					wg.Go(func() {
						if _, err := w.ask(fmt.Sprint("dc", logins, i), startTLS, time.Minute); err != nil {
							t.Error(err)
						}
					})
					time.Sleep(200 * time.Millisecond)
				}
				wg.Wait()
				return w.opens.Load() + w.probes.Load() - before - int64(logins)
			}
			// Until a probe has been answered, a full link looks like a lost agent.
			if first, later := extra(20), extra(100); first > 2*20 || later > wideProbes {
				t.Errorf("%s: the first 20 logins made %d more dials, and the next 100 made %d", queue, first, later)
			}
		})
	}
}

func TestASlowTargetIsReachedPastAFrozenAgent(t *testing.T) {
	inWorld(t, "aaf", func(t *testing.T, w *world) {
		w.slow.Store(int64(600 * time.Millisecond))
		var wg sync.WaitGroup
		for range 300 {
			wg.Go(func() {
				if took, err := w.ask("dc", startTLS, 4*time.Second); err != nil {
					t.Errorf("after %s: %v", took, err)
				}
			})
			time.Sleep(100 * time.Millisecond)
		}
		wg.Wait()
	})
}

func TestTheEndOfAnOlderSurveyIsNoLackOfAgents(t *testing.T) {
	inWorld(t, "a", func(t *testing.T, w *world) {
		const probeTime = 2 * hop
		h := w.hostOf("dc:389")
		never := func() bool { return false }
		go w.await(t.Context(), h, time.Now(), true, never)

		// Only its last probe meets a server without an agent, and a dial joins it meanwhile.
		time.Sleep((wideProbes-1)*probeTime - hop)
		w.set("dc", "n")
		time.Sleep(probeTime)
		w.set("dc", "a")
		if answered, verdict := w.awaitAnswer(t.Context(), h, time.Now()); !answered {
			t.Errorf("no agent answered; the verdict was %v", verdict)
		}
	})
}
