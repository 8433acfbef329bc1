//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/container"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/pressure"
)

// How long a client waits for a place: while no stream ends, and at most.
const (
	waitWhileNoneEnds = 5 * time.Second
	longestWait       = 30 * time.Second
)

func TestAClientWaitsForAPlace(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	t.Parallel()
	sideBySide(t, map[string]func(*testing.T){
		"none ends":        refusedOnceNoneEnds,
		"some keep ending": refusedAfterTheLongestWait,
	})
}

// startFull returns a sidecar whose every place is taken by a stream, and those streams.
func startFull(t *testing.T) (pressure.Sidecar, []*net.TCPConn) {
	s := pressure.Start(t, shipped, pressure.Options{Limit: container.SmallLimit, Mode: lab.HTTPConnect})
	held := pressure.Open(t, s.Endpoint, s.Direct(), s.Room, 10)
	if len(held) != s.Room {
		t.Fatalf("it took %d streams, want %d", len(held), s.Room)
	}
	return s, held
}

// refusedAfter requires that err is a refusal as overloaded, which came about so long after start.
func refusedAfter(err error, start time.Time, want time.Duration) error {
	took := time.Since(start)
	if !pressure.Overloaded(err) || (took-want).Abs() > time.Second {
		return fmt.Errorf("after %s it got the error %q, want a refusal after %s", took.Round(time.Millisecond), fmt.Sprint(err), want)
	}
	return nil
}

func refusedOnceNoneEnds(t *testing.T) {
	s, held := startFull(t)
	pressure.EchoAndClose(t, held[:1])
	open(t, s.Address, s.Direct())
	for _, wait := range []time.Duration{waitWhileNoneEnds, 0} {
		start := time.Now()
		_, err := client.Open(client.Connect, s.Address, s.Direct())
		labtest.Check(t, refusedAfter(err, start, wait))
	}
	_, err := client.Open(client.SOCKS5, s.Address, s.Direct())
	if _, refused := errors.AsType[*client.Refusal](err); !refused {
		t.Errorf("a SOCKS5 client got the error %v, want a refusal", err)
	}
	pressure.EchoAndClose(t, held[1:])
	labtest.Eventually(t, time.Second, s.LogIn)
}

// More wait than get a place in that time.
func refusedAfterTheLongestWait(t *testing.T) {
	const waiting, ending = 30, 20
	s, held := startFull(t)
	var admitted atomic.Int64
	var wg sync.WaitGroup
	wg.Go(func() {
		labtest.All(t, "streams that end", ending, longestWait/ending, func(i int) error {
			return errors.Join(client.Exchange(held[i], "echo -\n", "echo -\n"), held[i].Close())
		})
	})
	labtest.All(t, "waiting clients", waiting, 0, func(int) error {
		start := time.Now()
		conn, err := client.OpenBy(start.Add(2*longestWait), client.Connect, s.Address, s.Direct())
		if err != nil {
			return refusedAfter(err, start, longestWait)
		}
		t.Cleanup(func() { _ = conn.Close() })
		admitted.Add(1)
		return nil
	})
	wg.Wait()
	// The last stream ends as the wait does.
	if got := admitted.Load(); got < ending-1 || got > ending {
		t.Errorf("%d got a place, of %d that came free", got, ending)
	}
}
