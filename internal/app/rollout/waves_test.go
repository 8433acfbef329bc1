package rollout

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kegress/kegress/internal/app/inject"
)

// script plays the steps of control planes that are named by letters.
type script struct {
	*testing.T
	waves Waves
	woken string
}

func play(t *testing.T, pace string, do func(*script)) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{T: t}
		s.waves.Wake = func(name string) { s.woken += name }
		s.declare(pace)
		do(s)
	})
}

const everyone = "abcdefghij"

func (s *script) declare(pace string) {
	settings, err := inject.ParseSettings("kegress", []byte("rollout: {"+pace+"}"))
	if err != nil {
		s.Fatal(err)
	}
	s.waves.Declare(&Declaration{Digest: fmt.Sprint(pace, "."), settings: settings}, strings.Split(everyone, ""))
}

// step gives some control planes a result, and requires who gets a permit for that. It returns what holds for the last.
func (s *script) step(names string, result Result, want string) (last Result) {
	s.Helper()
	s.woken = ""
	for _, name := range strings.Split(names, "") {
		last, _ = s.waves.Note(name, s.waves.Order(name), result)
	}
	if s.woken != want {
		s.Fatalf("after %s were %s, %q got a permit, not %q", names, result.State, s.woken, want)
	}
	return last
}

var (
	isDue     = Result{State: Due}
	isRenewed = Result{State: Current, Proved: true}
	isPutBack = Result{State: Failed, held: true}
)

func TestWavesDoubleOnlyAfterARenewalHasSoaked(t *testing.T) {
	play(t, "max-wave: 3", func(s *script) {
		s.step(everyone, isDue, "a")
		s.step("a", Result{State: Current}, "b")
		s.step("b", Result{State: Soaking, Proved: true}, "")
		s.step("b", isRenewed, "cd")
		s.step("c", isRenewed, "")
		s.step("d", Result{State: Skipped}, "efg")
		s.declare("max-wave: 4")
		s.step(everyone, isDue, "a")
	})
}

func TestANewLeaderWaitsForWhatIsUnderWay(t *testing.T) {
	play(t, "", func(s *script) {
		s.step(everyone[:8], isDue, "")
		s.step("i", Result{State: Due, Begun: true}, "")
		s.step("j", Result{State: Soaking, Begun: true}, "")
		s.step("j", Result{State: Renewing, Begun: true}, "")
		s.step("j", Result{State: Current}, "i")
	})
}

func TestFailuresBeyondTheBudgetHaltTheFleet(t *testing.T) {
	play(t, "max-failures: 1", func(s *script) {
		s.step(everyone, isDue, "a")
		s.step("a", isPutBack, "b")
		s.step("b", isPutBack, "")
		if counts, halted := s.waves.Count(); !halted || counts[Failed] != 2 || counts[Due] != 8 {
			t.Error(counts, halted)
		}
		s.step("b", isDue, "b") // released
		s.waves.Declare(nil, nil)
		s.step("b", isRenewed, "")
	})
}

func TestOneThatIsBlockedIsTriedLastAndEverLessOften(t *testing.T) {
	play(t, "", func(s *script) {
		s.step(everyone[2:], Result{State: Waiting}, "")
		s.step("ab", isDue, "a")
		s.step("a", Result{State: Blocked}, "b")
		s.step("b", Result{State: Current}, "")
		for _, want := range []time.Duration{time.Minute, 2 * time.Minute, 4 * time.Minute} {
			if got := s.step("a", isDue, ""); got.State != Blocked || got.Again != want {
				t.Errorf("%+v, not after %s", got, want)
			}
			time.Sleep(want)
			s.step("a", isDue, "a")
			s.step("a", Result{State: Blocked}, "")
		}
	})
}

func TestAFailedRequestKeepsThePermitUntilTheTimeout(t *testing.T) {
	play(t, "timeout: 1m", func(s *script) {
		s.step(everyone, isDue, "a")
		attempts := 0
		for start := time.Now(); time.Since(start) < time.Minute; attempts++ {
			time.Sleep(s.step("a", Result{State: Unknown}, "").Again)
		}
		if got := s.step("a", Result{State: Unknown}, "b"); got.State != Blocked || attempts > 10 {
			t.Errorf("%+v after %d attempts", got, attempts)
		}
	})
}
