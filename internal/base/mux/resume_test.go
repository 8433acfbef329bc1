package mux

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// transfer sends data in pieces of chance, half-closes, and requires the other end to read exactly that.
func (w *world) transfer(wg *sync.WaitGroup, from, to *Stream, seed uint64, size int) {
	want := noise(seed, size)
	wg.Go(func() {
		for rest, rng := want, rand.New(rand.NewPCG(seed, 1)); len(rest) > 0; {
			n, err := from.Write(rest[:min(len(rest), 1+rng.IntN(1<<rng.IntN(17)))])
			if rest = rest[n:]; err != nil {
				w.Errorf("a write failed: %v", err)
				return
			}
		}
		_ = from.CloseWrite() // the reader tells
	})
	wg.Go(func() {
		if got, err := io.ReadAll(to); err != nil || !bytes.Equal(got, want) {
			w.Errorf("%d of %d bytes, equal: %t; %v", len(got), len(want), bytes.Equal(got, want), err)
		}
	})
}

func (w *world) holdsNothing() {
	w.Helper()
	time.Sleep(2 * time.Second)
	for _, b := range []*Budget{w.client.Budget, w.servers[0].Budget, w.servers[len(w.servers)-1].Budget} {
		if b.Held() != 0 || b.lent() != 0 {
			w.Errorf("%d bytes are still held, and %d promised", b.Held(), b.lent())
		}
	}
}

// Each transport fails after a number of bytes of chance, in its hellos too. It is
// cut, or frozen for good, or frozen and then delivers late what it held.
func TestNoByteIsLostWhereverTheTransportFails(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			inWorld(t, nil, func(w *world) {
				var ends [][2]*Stream
				for range 4 {
					near, far := w.open()
					ends = append(ends, [2]*Stream{near, far})
				}
				w.shape = func(l *link) {
					l.delay = time.Duration(1+rng.IntN(5)) * time.Millisecond
					l.failAt[rng.IntN(2)] = rng.Int64N(1 << (7 + rng.IntN(10)))
					late := time.Duration(rng.IntN(3000)) * time.Millisecond
					l.fail = []func(*link){(*link).cut, (*link).cut, (*link).freeze, func(l *link) {
						l.freeze()
						time.AfterFunc(late, l.thaw)
						time.AfterFunc(late+2*l.delay, l.cut)
					}}[rng.IntN(4)]
				}
				w.each((*link).cut)
				var wg sync.WaitGroup
				for i, e := range ends {
					w.transfer(&wg, e[0], e[1], seed<<8|uint64(2*i), 100_000>>i)
					w.transfer(&wg, e[1], e[0], seed<<8|uint64(2*i+1), 100_000>>i)
				}
				if wg.Wait(); w.session.Resumptions() < 2 {
					w.Errorf("only %d resumptions were tried out", w.session.Resumptions())
				}
				w.mu.Lock()
				w.shape = nil
				w.mu.Unlock()
				w.each((*link).cut)
				for _, e := range ends {
					_, _ = e[0].Close(), e[1].Close()
				}
				w.holdsNothing()
			})
		})
	}
}

// A whole short stream, from its request to its close, with the cut at each byte in turn.
func TestACutAtEveryOffset(t *testing.T) {
	for _, way := range []int{up, down} {
		for offset, reached := int64(0), true; reached; offset++ {
			reached = false
			inWorld(t, nil, func(w *world) {
				w.open() // it keeps the session worth resuming
				w.shape = func(l *link) {
					l.delay, l.failAt[way], w.shape = time.Millisecond, offset, nil
					l.fail = func(l *link) { reached = true; l.cut() }
				}
				near := must(w.session.Open("b.test:2", ""))
				w.each((*link).cut)
				must(io.WriteString(near, "ping"))
				must(0, near.CloseWrite())
				far := <-w.accepted
				far.Grant()
				asked, err := io.ReadAll(far)
				must(io.WriteString(far, "pong"))
				must(0, far.Close())
				if got, err2 := io.ReadAll(near); string(asked) != "ping" || string(got) != "pong" || err != nil || err2 != nil || len(w.accepted) > 0 {
					w.Errorf("way %d, offset %d: %q, %v; %q, %v; %d more streams", way, offset, asked, err, got, err2, len(w.accepted))
				}
			})
			const least = 82 + segmentHead + 3*frameHead + len("b.test:2ping") // the sidecar's hellos, and its frames
			if !reached && int(offset) < least {
				t.Errorf("way %d had only %d bytes", way, offset)
			}
		}
	}
}

func TestAPauseIsShortWhileAnotherWayExists(t *testing.T) {
	for name, fail := range map[string]func(*link){"cut": (*link).cut, "frozen": (*link).freeze} {
		inWorld(t, func(l *link) { l.delay = 10 * time.Millisecond }, func(w *world) {
			near, far := w.open()
			time.Sleep(time.Minute)
			unlucky := 3 // so many attempts meet the frozen agent too
			w.shape = func(l *link) {
				if unlucky--; unlucky >= 0 {
					l.freeze()
				}
			}
			w.each(fail)
			start := time.Now()
			w.works(near, far)
			synctest.Wait()
			if took := time.Since(start); took > 2500*time.Millisecond || len(w.pauses) != 1 || !w.pauses[0].Resumed || !w.session.Usable() {
				w.Errorf("%s: it took %s, and reported %v", name, took, w.pauses)
			}
		})
	}
}

func TestStreamsWaitAMinuteAndNewOnesDoNot(t *testing.T) {
	for name, fail := range map[string]func(*link){"cut": (*link).cut, "frozen": (*link).freeze} {
		for _, outage := range []time.Duration{MaxPause - 2*time.Second, time.Hour} {
			inWorld(t, nil, func(w *world) {
				near, far := w.open()
				synctest.Wait()
				server, start := w.server, time.Now()
				w.reach(nil)
				w.each(fail)
				defer time.AfterFunc(outage, func() { w.reach(server) }).Stop()
				late, err := w.session.Open("a.test:1", "")
				if err == nil {
					err = late.Await(w.Context())
				}
				if err == nil || time.Since(start) > 700*time.Millisecond || w.session.Usable() {
					w.Errorf("%s: a new stream got %v after %s", name, err, time.Since(start))
				}
				if outage < MaxPause {
					w.works(near, far)
					return
				}
				for _, end := range []*Stream{near, far} {
					_, err := end.Read(make([]byte, 1))
					if took := time.Since(start); !errors.Is(err, ErrSessionLost) || took < MaxPause || took > MaxPause+gatewayGrace+2*time.Second {
						w.Errorf("%s: %v after %s", name, err, took)
					}
				}
			})
		}
	}
}

// As when another client's paused download holds up the agent.
func TestSilenceAloneCutsNothing(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		near, far := w.open()
		w.shape = (*link).freeze
		w.each((*link).freeze)
		time.Sleep(MaxPause - 2*time.Second)
		w.each((*link).thaw)
		w.works(near, far)
		if time.Sleep(2 * MaxPause); !w.session.Usable() {
			w.Error("the attempts that came late have harmed it")
		}
		w.works(near, far)
	})
}

func TestASessionIsResumedOnceItsOwnGatewayIsFound(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		near, far := w.open()
		own := w.server
		w.reach(w.newServer("another node"))
		w.each((*link).cut)
		time.Sleep(30 * time.Second)
		if n := len(w.server.all()); n > 0 {
			w.Errorf("the search has left %d sessions at the other gateway", n)
		}
		w.reach(own)
		w.works(near, far)
	})
}

func TestAGatewayThatIsGoneGivesAReset(t *testing.T) {
	for name, replace := range map[string]func(*world){
		"restarted": func(w *world) { w.reach(w.newServer("here")) },
		"refusing":  func(w *world) { w.client.Dial = func(context.Context) (net.Conn, error) { return nil, ErrGone } },
	} {
		inWorld(t, nil, func(w *world) {
			near, far := w.open()
			must(io.WriteString(far, "half of it"))
			synctest.Wait()
			replace(w)
			w.each((*link).cut)
			start := time.Now()
			if got, err := io.ReadAll(near); !errors.Is(err, ErrGone) || string(got) != "half of it" || time.Since(start) > 2*goneAfter || w.session.Err() == nil {
				w.Errorf("%s: %q, %v after %s", name, got, err, time.Since(start))
			}
		})
	}
}

func TestADrainingGatewayLetsItsSessionsResume(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		near, far := w.open()
		w.server.Drain()
		w.each((*link).cut)
		w.works(near, far)
	})
}

func TestOnlyItsOwnSidecarResumesASession(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		near, far := w.open()
		s := w.session
		greet := func(c challenge) (net.Conn, answer) {
			conn := must(w.dial(w.Context()))
			must(0, readHello(conn))
			must(conn.Write(encode(encode(nil, ownHello), query{s.id, c})))
			return conn, must(decode[answer](conn))
		}
		_, earlier := greet(challenge{})
		for name, forge := range map[string]func(answer) claim{
			"no key":                func(a answer) claim { return claim{9, new(key).prove(a.Challenge, 9)} },
			"a replay":              func(answer) claim { return claim{9, s.key.prove(earlier.Challenge, 9)} },
			"a changed number":      func(a answer) claim { return claim{9, s.key.prove(a.Challenge, 2)} },
			"an old transport's":    func(a answer) claim { return claim{1, s.key.prove(a.Challenge, 1)} },
			"the gateway's proof":   func(a answer) claim { _, b := greet(a.Challenge); return claim{0, b.Key} },
			"the answer as the key": func(a answer) claim { return claim{9, a.Key.prove(a.Challenge, 9)} },
		} {
			conn, a := greet(challenge{1})
			must(conn.Write(encode(nil, forge(a))))
			must(io.WriteString(far, "secret"))
			if got, _ := io.ReadAll(conn); len(got) > 0 {
				w.Errorf("%s was sent %q", name, got)
			}
			must(io.ReadFull(near, make([]byte, len("secret"))))
		}
		if s.Resumptions() > 0 {
			w.Error("the forgeries have disturbed the transport")
		}
	})
}

func TestAStrangerCannotPoseAsTheGateway(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		near, far := w.open()
		own, stranger := w.server, w.newServer("here")
		posed := newSession(near, stranger.Budget, false) // with the id, but not the key
		posed.release = func() {}
		posed.server, stranger.sessions = stranger, map[sessionID]*Session{w.session.id: posed}
		w.reach(stranger)
		w.each((*link).cut)
		if time.Sleep(10 * time.Second); w.session.transports != 1 {
			w.Error("the sidecar has claimed the stranger's transport")
		}
		w.reach(own)
		w.works(near, far)
	})
}

func TestTheOrderOfTimeouts(t *testing.T) {
	for name, c := range map[string][2]time.Duration{
		"a new stream is asked about before the next beat":  {slowAnswer, heartbeat},
		"a frozen transport is found and raced within 3 s":  {heartbeat + minPatience + 5*silentGaps[0], 3 * time.Second},
		"an attempt has time for its hellos":                {helloTimeout, attemptTimeout},
		"the gateway waits longer than an attempt":          {attemptTimeout, serverHelloTimeout},
		"the gateway waits for a sidecar that comes lately": {restingBeat + minPatience, gatewayGrace},
	} {
		if c[0] >= c[1] {
			t.Errorf("%s: %s is not under %s", name, c[0], c[1])
		}
	}
}

func TestASuspendedSidecarIsToldTheTrueReason(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		near, _ := w.open()
		synctest.Wait()
		// Its timers run late, after the gateway has given the session up.
		w.session.mu.Lock()
		w.session.timer.Stop()
		w.session.mu.Unlock()
		w.each((*link).freeze)
		time.Sleep(72 * time.Second)
		w.each((*link).cut)
		if _, err := near.Read(make([]byte, 1)); !errors.Is(err, errExpired) {
			w.Errorf("got %v", err)
		}
	})
}

func TestAnIdleSessionThatIsCutIsNoLoss(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		near, far := w.open()
		_, _ = far.Close(), near.Close()
		w.reach(w.newServer("here"))
		w.each((*link).cut)
		if <-w.session.Done(); w.session.Err() != nil {
			w.Error(w.session.Err())
		}
	})
}

func TestALinkThatSlowsDownKeepsItsTransport(t *testing.T) {
	inWorld(t, func(l *link) { l.delay = 10 * time.Millisecond; l.rate.Store(6e6) }, func(w *world) {
		got := w.download()
		time.Sleep(3 * time.Second)
		w.each(func(l *link) { l.rate.Store(250e3) })
		before := got.Load()
		for range 100 {
			if time.Sleep(100 * time.Millisecond); !w.session.Usable() {
				w.Fatal("new streams are refused")
			}
		}
		if w.each(func(*link) {}); len(w.links) != 1 || got.Load()-before < 2e6 {
			w.Errorf("%d transports, and %d bytes in 10 s", len(w.links), got.Load()-before)
		}
	})
}

// In the agent's pod, each attempt reaches one node's gateway by chance.
func TestASessionFindsItsGatewayAmongAHundredNodes(t *testing.T) {
	for seed := range uint64(30) {
		inWorld(t, func(l *link) { l.delay = 10 * time.Millisecond }, func(w *world) {
			near, far := w.open()
			own, other, rng := w.server, w.newServer("another node"), rand.New(rand.NewPCG(seed, 0))
			shape := w.shape
			w.shape = func(l *link) {
				if w.server = other; rng.IntN(100) == 0 {
					w.server = own
				}
				shape(l)
			}
			w.each((*link).cut)
			w.works(near, far)
		})
	}
}

func TestAnOutageCostsFewDialsOutOfStep(t *testing.T) {
	last := map[time.Duration]bool{}
	for range 5 {
		inWorld(t, nil, func(w *world) {
			w.open()
			dials, start := make(chan time.Duration, 1000), time.Now()
			w.client.Dial = func(context.Context) (net.Conn, error) {
				dials <- time.Since(start)
				return nil, errNoAgent
			}
			w.each((*link).cut)
			if time.Sleep(8 * time.Second); len(dials) > 25 {
				w.Errorf("%d dials", len(dials))
			}
			for len(dials) > 1 {
				<-dials
			}
			last[<-dials] = true
		})
	}
	if len(last) < 5 {
		t.Errorf("five sidecars made their last dials at %v", last)
	}
}
