package integration

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

// A deadlock lasts for ever, so the wait for the agent can be long.
const deadlockAfter = 40 * time.Second

// eachWayRoundTheDeadlock runs test on the setups that docs/konnectivity.md says are safe.
func eachWayRoundTheDeadlock(t *testing.T, test func(*testing.T, *lab.Lab, *lab.Tunnel, sidecar)) {
	atOnce(t, []string{labtest.BuiltIn + ",grpc,", labtest.BuiltIn + ",http-connect," + lab.GatewayAddress, labtest.EarlyOK + ",http-connect,"}, func(t *testing.T, way string) {
		parts := strings.Split(way, ",")
		l, server := labtest.Start(t, serverOf(t, parts[0], parts[1]))
		labtest.Must(l.StartGateways(lab.GatewayAddress))(t)
		test(t, l, server, startSidecar(t, subject.At(l, server), "serve --stall-timeout=1m --gateway="+parts[2], subject.Settings{}))
	})
}

func TestAbortDuringAPauseLeavesTheAgentAlive(t *testing.T) {
	t.Parallel()
	eachWayRoundTheDeadlock(t, func(t *testing.T, l *lab.Lab, server *lab.Tunnel, s sidecar) {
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
	eachWayRoundTheDeadlock(t, abortBesideUploads)
}

func abortBesideUploads(t *testing.T, l *lab.Lab, server *lab.Tunnel, s sidecar) {
	watch := l.Watch(lab.Raw, 0)
	s.upload(0)
	s.upload(0)
	for range 4 {
		abort(s.download(endless))
	}
	seen := func() (closed int, uploaded int64) {
		for _, c := range watch.Connections() {
			if uploaded += c.Bytes; c.Closed {
				closed++
			}
		}
		return closed, uploaded
	}
	// kegress delays its closes, and it is those that deadlock. After them, more must be uploaded than all buffers hold.
	var before int64
	labtest.Eventually(t, deadlockAfter, func() error {
		var closed int
		if closed, before = seen(); closed < 4 {
			return fmt.Errorf("the agent has closed %d of the four downloads", closed)
		}
		return nil
	})
	labtest.Eventually(t, deadlockAfter, func() error {
		if _, uploaded := seen(); uploaded-before < 50e6 {
			return fmt.Errorf("the uploads stand still after %d bytes", uploaded-before)
		}
		return nil
	})
	labtest.Check(t, agentLives(t, l, server))
}
