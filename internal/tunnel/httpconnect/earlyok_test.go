package httpconnect

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kegress/kegress/internal/tunnel/wire"
)

// after answers 200, and is silent for a time before it says the pieces.
func after(silence time.Duration, pieces ...string) play {
	return func(p *peer) {
		p.say(earlyOK)
		time.Sleep(silence)
		p.say(pieces...)
	}
}

// thawed is long after a silent stream has been taken for connected.
const thawed = time.Minute

func TestRefusalNeverPassesForPayload(t *testing.T) {
	said := earlyOK + lateRefusal + refusedText
	plays := []play{says(strings.Split(said, "")...)}
	for at := 1; at < len(said); at++ {
		plays = append(plays, says(said[:at], said[at:]))
		if at > len(earlyOK) {
			plays = append(plays, after(5*time.Second, said[len(earlyOK):at], said[at:]), after(thawed, said[len(earlyOK):at], said[at:]))
		}
	}
	for i, refusal := range plays {
		synctest.Test(t, func(t *testing.T) {
			if got, err := newScript(t, agentLives, refusal).ask("hello"); got != "" || !errors.Is(err, wire.ErrRefused) {
				t.Errorf("play %d: got %q, %v", i, got, err)
			}
		})
	}
}

func TestRefusalThatBreaksOffIsAFailure(t *testing.T) {
	for at := surelyRefusal; at < len(lateRefusal); at++ {
		for _, broken := range []play{says(earlyOK, lateRefusal[:at]), saysAndStays(earlyOK, lateRefusal[:at])} {
			synctest.Test(t, func(t *testing.T) {
				if got, err := newScript(t, agentLives, broken).ask("hello"); got != "" || !errors.Is(err, wire.ErrNoRoute) {
					t.Errorf("%q: got %q, %v", lateRefusal[:at], got, err)
				}
			})
		}
	}
}

func TestTargetMayResembleARefusal(t *testing.T) {
	for _, text := range []string{"H", "HTTP/", "HTTP/1.1 503 Service Unavailable\r\n\r\nNo agent available", "HTTP/0.0 200 OK\r\n\r\n", "HTTP/0.0 503 Service Unavailable\r\nServer: x\r\n\r\n"} {
		for _, silence := range []time.Duration{0, thawed} {
			synctest.Test(t, func(t *testing.T) {
				s := newScript(t, agentLives, func(p *peer) {
					after(silence, strings.Split(text, "")...)(p)
					time.Sleep(time.Minute) // as if it waited for the client
					p.say("more")
				})
				conn, err := s.open()
				if err != nil {
					t.Fatal(err)
				}
				_ = conn.SetReadDeadline(time.Now().Add(silence + time.Second))
				if got, err := io.ReadAll(conn); string(got) != text || !errors.Is(err, os.ErrDeadlineExceeded) {
					t.Errorf("%q after %s: got %q, %v", text, silence, got, err)
				}
				s.wantSent("")
			})
		}
	}
}

func TestScreeningLeavesNoDeadlineBehind(t *testing.T) {
	for _, silence := range []time.Duration{0, thawed} {
		synctest.Test(t, func(t *testing.T) {
			got, err := newScript(t, agentLives, func(p *peer) {
				after(silence, "H")(p)
				time.Sleep(time.Minute)
				p.say("ello")
			}).ask("")
			if got != "Hello" || err != nil {
				t.Errorf("after %s: got %q, %v", silence, got, err)
			}
		})
	}
}

func TestHealthyDialWaitsForNothingAndSendsNoProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScript(t, agentLives, after(100*time.Millisecond, "reply"))
		_, _ = s.ask("first contact")
		probes, start := s.probeCount(), time.Now()
		conn, err := s.open()
		if took := time.Since(start); err != nil || took != time.Millisecond {
			t.Fatalf("the dial took %s, want only the 200's own millisecond: %v", took, err)
		}
		if got, err := io.ReadAll(conn); string(got) != "reply" || err != nil || s.probeCount() != probes {
			t.Errorf("got %q, %v, after %d more probes", got, err, s.probeCount()-probes)
		}
	})
}

func TestQuietTargetsShareTheirProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScript(t, agentLives, says(earlyOK, "hello"), after(5*time.Minute, "at last"))
		_, _ = s.ask("")
		time.Sleep(time.Second)
		probes := s.probeCount()
		var wg sync.WaitGroup
		for range 50 {
			wg.Go(func() {
				if got, err := s.ask("hello"); got != "at last" || err != nil {
					t.Errorf("got %q, %v", got, err)
				}
			})
		}
		if wg.Wait(); s.probeCount() != probes+2 { // one as they fall quiet, and one as they all end
			t.Errorf("%d probes", s.probeCount()-probes)
		}
	})
}

func TestFrozenAgentIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScript(t, agentLives, says(earlyOK, "hello"), agentFrozen, after(time.Second, "back"))
		_, _ = s.ask("")
		time.Sleep(time.Second)
		s.setProbe(agentFrozen)
		if _, err := s.ask("pay"); !errors.Is(err, wire.ErrAgentSilent) {
			t.Errorf("the stream that met it got %v", err)
		}
		if _, err := s.open(); !errors.Is(err, wire.ErrAgentSilent) {
			t.Errorf("the next dial got %v", err)
		}
		s.setProbe(agentLives)
		if got, err := s.ask("again"); got != "back" || err != nil {
			t.Errorf("after the thaw: %q, %v", got, err)
		}
		s.wantSent("", "pay", "again")
	})
}

func TestHeldDialEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if conn, err := newScript(t, agentFrozen, agentFrozen).Dial(ctx, "10.0.0.1:7"); conn != nil || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, %v", conn, err)
		}
	})
}

func TestCloseWithoutAWord(t *testing.T) {
	for _, c := range []struct {
		name, request string
		probe         play
		want          error
		dials         int
	}{
		{"the target has read the request", "pay", agentLives, nil, 1},
		{"the agent died, perhaps after passing it on", "pay", noAgent, wire.ErrNoAgent, 1},
		{"nothing was carried, so it may have been a replica without an agent", "", agentLives, wire.ErrRefused, 3},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScript(t, agentLives, after(100*time.Millisecond))
				time.AfterFunc(50*time.Millisecond, func() { s.setProbe(c.probe) })
				if got, err := s.ask(c.request); got != "" || !errors.Is(err, c.want) {
					t.Errorf("got %q, %v; want %v", got, err, c.want)
				}
				s.wantSent(slices.Repeat([]string{c.request}, c.dials)...)
			})
		})
	}
}

func TestAServerThatFindsAnAgentJustBeforeTheProbesFailsNoDial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var foundAgent atomic.Bool
		dial := func(p *peer) {
			p.say(earlyOK)
			if foundAgent.Load() {
				p.say("hello")
			}
		}
		s := newScript(t, agentLives, says(earlyOK, "hello"), dial)
		_, _ = s.ask("") // so that the next dial needs no probe of its own
		s.setProbe(func(p *peer) {
			foundAgent.Store(true)
			agentLives(p)
		})
		if got, err := s.ask(""); got != "hello" || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
