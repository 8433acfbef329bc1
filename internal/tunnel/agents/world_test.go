package agents

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/tunnel/server"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

const (
	startTLS = "\x30\x1d\x02\x01\x01\x77\x18\x80\x161.3.6.1.4.1.1466.20037"
	bind     = "\x30\x0c\x02\x01\x01\x60\x07\x02\x01\x03\x04\x00\x80\x00"
	hop      = 5 * time.Millisecond
)

// world is a Mode on a fake clock, for the thousands of dials that show a rare failure.
// Each stream meets one of its host's fates at random: 'a' an agent, 'f' a frozen
// one, 'n' a replica with none, 'g' a server that is gone, 'l' an agent that is late. Targets echo.
type world struct {
	*Agents
	runner    *dial.Runner
	t         *testing.T
	earlyOK   bool
	slow      atomic.Int64  // the time before a target's first byte
	sometimes time.Duration // added to that for one connection in ten
	handshake time.Duration // with a server
	queue     atomic.Int64  // the time that each of an agent's answers waits on its link

	mu       sync.Mutex
	random   *rand.Rand
	fates    map[string]string // by host; "" is for all others
	received []string          // the first bytes of each connection that a target got
	winners  map[dial.Winner]int

	opens, probes, open, frozen atomic.Int64
}

// inWorld runs test with both kinds of server, and requires that no stream is left open.
func inWorld(t *testing.T, fates string, test func(*testing.T, *world)) {
	for _, earlyOK := range []bool{false, true} {
		t.Run(fmt.Sprint(fates, ", early ", earlyOK), func(t *testing.T) { inOneWorld(t, earlyOK, fates, test) })
	}
}

func inOneWorld(t *testing.T, earlyOK bool, fates string, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, earlyOK: earlyOK, random: rand.New(rand.NewPCG(1, 2)), fates: map[string]string{"": fates}, winners: map[dial.Winner]int{}}
		w.restart()
		test(t, w)
		time.Sleep(2 * time.Minute)
		w.Agents.mu.Lock()
		defer w.Agents.mu.Unlock()
		if open := w.open.Load(); open != 0 || w.Agents.probes != 0 {
			t.Errorf("%d streams and %d probes are left", open, w.Agents.probes)
		}
	})
}

// restart gives the world a sidecar that knows nothing of it.
func (w *world) restart() {
	w.runner = dial.NewRunner(func(winner dial.Winner) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.winners[winner]++
	})
	w.Agents = New(mode{w}, w.runner, func() {})
}

func (w *world) dial(ctx context.Context, address string) (dial.Result, error) {
	return w.runner.Run(ctx, func(_ context.Context, d *dial.Dial) error { return d.Try([]dial.Attempt{w.Attempt(address)}) })
}

func (w *world) set(host, fates string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fates[host] = fates
}

func (w *world) fate(host string) byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	fates, ok := w.fates[host]
	if !ok {
		fates = w.fates[""]
	}
	fate := fates[w.random.IntN(len(fates))]
	if fate == 'f' {
		w.frozen.Add(1)
	}
	return fate
}

// settle waits until all races have been reported.
func (w *world) settle() {
	time.Sleep(server.AgentTimeout)
	synctest.Wait()
}

// take returns what the targets have received since the last call.
func (w *world) take() (received []string) {
	time.Sleep(4 * hop)
	w.mu.Lock()
	defer w.mu.Unlock()
	received, w.received = w.received, nil
	return received
}

// ask sends request to host, and waits up to limit for its echo.
func (w *world) ask(host, request string, limit time.Duration) (took time.Duration, err error) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(w.t.Context(), limit)
	defer cancel()
	result, err := w.dial(ctx, host+":389")
	if err != nil {
		return time.Since(start), err
	}
	conn := result.Conn
	defer conn.Close()
	_ = conn.SetDeadline(start.Add(limit))
	_, _ = io.WriteString(conn, request) // the read tells why it failed
	echo := make([]byte, len(request))
	if _, err = io.ReadFull(conn, echo); err == nil && string(echo) != request {
		w.t.Errorf("%q came back as %q", request, echo)
	}
	return time.Since(start), err
}

type mode struct{ *world }

func (mode) Close() {}

func (m mode) Probe(ctx context.Context, host string) error {
	m.probes.Add(1)
	return m.answer(ctx, m.fate(host))
}

// answer is how a dial ends on a server that waits for it.
func (m mode) answer(ctx context.Context, fate byte) error {
	wait, err := 2*hop+time.Duration(m.queue.Load()), map[byte]error{'n': wire.ErrNoAgent, 'g': wire.ErrUnreachable, 'f': wire.ErrAgentSilent}[fate]
	switch fate {
	case 'f':
		wait = server.AgentTimeout
	case 'l':
		wait = 2 * time.Second
	}
	select {
	case <-time.After(wait):
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m mode) Open(ctx context.Context, address string, _ bool) (net.Conn, error) {
	m.opens.Add(1)
	time.Sleep(m.handshake)
	host, _, _ := strings.Cut(address, ":")
	fate := m.fate(host)
	if !m.earlyOK || fate == 'g' {
		if err := m.answer(ctx, fate); err != nil {
			return nil, err
		}
	}
	near, far := pipe.New()
	m.open.Add(1)
	conn := &counted{Conn: near, close: sync.OnceFunc(func() { m.open.Add(-1) })}
	switch fate {
	case 'a':
		go m.serve(far)
	case 'n':
		time.AfterFunc(hop, func() { _ = far.Close() })
	}
	if !m.earlyOK {
		return conn, nil
	}
	return &unconfirmed{Prefixed: sock.Prefixed{Conn: conn}, noAgent: fate == 'n'}, nil
}

func (w *world) serve(conn net.Conn) {
	defer conn.Close()
	time.Sleep(hop)
	first := make([]byte, 100)
	n, _ := conn.Read(first)
	w.mu.Lock()
	w.received = append(w.received, string(first[:n]))
	wait := time.Duration(w.slow.Load()+w.queue.Load()) + hop
	if w.earlyOK { // the server passes nothing on until the dial is answered
		wait += time.Duration(w.queue.Load())
	}
	if w.sometimes > 0 && w.random.IntN(10) == 0 {
		wait += w.sometimes
	}
	w.mu.Unlock()
	time.Sleep(wait)
	_, _ = conn.Write(first[:n])
	_, _ = io.Copy(conn, conn)
}

type counted struct {
	net.Conn
	close func()
}

func (c *counted) Close() error {
	c.close()
	return c.Conn.Close()
}

type unconfirmed struct {
	sock.Prefixed
	noAgent      bool
	heard, wrote atomic.Bool
}

func (u *unconfirmed) Write(p []byte) (int, error) {
	u.wrote.Store(true)
	_, _ = u.Conn.Write(p) // TCP takes it even after the peer's close
	return len(p), nil
}

func (u *unconfirmed) Await(ctx context.Context) error {
	stop := context.AfterFunc(ctx, func() { _ = u.SetReadDeadline(time.Now()) })
	defer stop()
	err := u.Fill()
	_ = u.SetReadDeadline(time.Time{})
	if u.heard.Store(err == nil); errors.Is(err, os.ErrDeadlineExceeded) {
		return ctx.Err()
	}
	return err
}

func (u *unconfirmed) Confirmed() bool { return u.heard.Load() }
func (u *unconfirmed) WasReset() bool  { return u.noAgent && u.wrote.Load() }
