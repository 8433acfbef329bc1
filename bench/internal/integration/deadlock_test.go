package integration

import (
	"io"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

// A deadlock lasts for ever, so the wait for the agent can be long.
const deadlockAfter = 40 * time.Second

func TestAbortDuringAPauseLeavesTheAgentAlive(t *testing.T) {
	t.Parallel()
	atOnce(t, lab.Modes, func(t *testing.T, mode string) {
		l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, mode))
		s := startSidecar(t, subject.At(l, server), "serve --stall-timeout=1m", subject.Settings{})
		s.upload(32 * time.Millisecond)
		const size = 50e6
		aborted := s.download(endless)
		go func() { _, _ = io.Copy(io.Discard, aborted) }()
		paused := s.command("source", size)
		time.Sleep(time.Second)
		abort(aborted)
		time.Sleep(8 * time.Second)
		_ = paused.SetDeadline(time.Now().Add(deadlockAfter))
		if got, want := lab.Checksum(paused), lab.Checksum(lab.Pattern(size)); got != want {
			t.Errorf("the paused reader got %s, want %s", got, want)
		}
		labtest.Check(t, agentLives(t, l, server))
	})
}

func TestAbortsBesideUploadsLeaveTheAgentAlive(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	s := startSidecar(t, subject.At(l, server), "serve", subject.Settings{})
	s.upload(0)
	s.upload(0)
	for range 4 {
		abort(s.download(endless))
	}
	time.Sleep(3 * time.Second) // until kegress has closed them too
	labtest.Check(t, agentLives(t, l, server))
}
