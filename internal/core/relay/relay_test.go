package relay

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
)

const stall = 10 * time.Second

var (
	direct    = path.Info{Hop: fault.Target, HalfClose: true}
	tunnelled = path.Info{Hop: fault.Konnectivity, SharedQueue: true}
	proxied   = path.Info{Hop: fault.ManagementProxy}
)

// stream is a relay between two pipes, with the ends that the test plays.
type stream struct {
	t           *testing.T
	accepted    *Client
	client, far *pipe.Conn
	ended       chan *fault.Error
}

func (*stream) Sent([]byte)                  {}
func (*stream) Received(int)                 {}
func (s *stream) Ended(failure *fault.Error) { s.ended <- failure }

// elsewhere is a client in another pod, of which the kernel tells nothing.
type elsewhere struct {
	net.Conn
	closer *pipe.Conn
}

func (e elsewhere) CloseWrite() error { return e.closer.CloseWrite() }
func (e elsewhere) Reset()            { e.closer.Reset() }

func start(t *testing.T, info path.Info, remote bool) *stream {
	s := &stream{t: t, ended: make(chan *fault.Error, 2)}
	var accepted, dialled *pipe.Conn
	s.client, accepted = pipe.New()
	s.far, dialled = pipe.New()
	if s.accepted = NewClient(accepted, nil, stall); remote {
		s.accepted = NewClient(elsewhere{accepted, accepted}, nil, stall)
	}
	Start(s.accepted, path.NewConn(dialled, info), s)
	t.Cleanup(func() {
		s.client.Reset()
		s.far.Reset()
	})
	return s
}

// play takes steps such as "client:text", "far:close" or "20s", each to its last consequence.
func (s *stream) play(steps string) {
	for step := range strings.FieldsSeq(steps) {
		who, what, _ := strings.Cut(step, ":")
		conn := map[string]*pipe.Conn{"client": s.client, "far": s.far}[who]
		switch pause, err := time.ParseDuration(step); {
		case err == nil:
			time.Sleep(pause)
		case step == "abort":
			s.accepted.Abort(fault.New(fault.Kegress, fault.Canceled, nil))
		case what == "fin":
			_ = conn.CloseWrite()
		case what == "close":
			_ = conn.Close()
		case what == "reset":
			conn.Reset()
		case what == "reads":
			go func() { _, _ = io.Copy(io.Discard, conn) }()
		case what == "much":
			go func() { _, _ = conn.Write(make([]byte, much)) }()
		default:
			_, _ = io.WriteString(conn, strings.Replace(what, "tls", "\x16\x03\x01", 1))
		}
		synctest.Wait()
	}
}

// much is more than the pipes and the relay hold.
const much = 500_000

// sees returns what has arrived, with "…" for filler, and how the stream stands.
func sees(conn net.Conn) string {
	_ = conn.SetReadDeadline(time.Now().Add(time.Millisecond))
	data, err := io.ReadAll(conn)
	text := strings.ReplaceAll(string(data), "\x00", "")
	switch filler := len(data) - len(text); {
	case filler == much:
		text += "much"
	case filler > 0:
		text += "…"
	}
	switch {
	case err == nil:
		return text + "<EOF>"
	case errors.Is(err, syscall.ECONNRESET):
		return text + "<reset>"
	case errors.Is(err, os.ErrDeadlineExceeded):
		return text
	}
	return "-"
}

// result is the record, or "open" if there is none within limit.
func (s *stream) result(limit time.Duration) string {
	select {
	case failure := <-s.ended:
		if synctest.Wait(); len(s.ended) > 0 {
			s.t.Error("it ended twice")
		}
		if failure == nil {
			return "ok"
		}
		return failure.Summary()
	case <-time.After(limit):
		return "open"
	}
}

func TestHowAStreamEnds(t *testing.T) {
	long := strings.Repeat("\x00", LastWords+1)
	for _, c := range []struct {
		info                       path.Info
		steps, client, far, result string // "-" is an end that the test has closed
	}{
		{direct, "client:a far:b 1h", "b", "a", "open"},
		{direct, "client:a client:fin 1h", "", "a<EOF>", "open"},
		{direct, "client:a client:fin far:b 33s far:c 1h far:d far:close", "bcd<EOF>", "-", "ok"},
		{direct, "far:b far:fin 1h client:a client:fin", "b<EOF>", "a<EOF>", "ok"},
		{direct, "far:much 1h", "much", "", "open"},
		{direct, "client:fin far:much 1h", "much", "<EOF>", "open"},
		{direct, "client:much 1h", "", "much", "open"},
		{direct, "client:a client:close", "-", "a<EOF>", "ok"},
		{direct, "client:a client:reset", "-", "a<reset>", "client: canceled"},
		{direct, "client:much 1h client:reset 4s", "-", "…<reset>", "client: canceled"},
		{direct, "far:much client:close", "-", "<reset>", "client: canceled"},
		{direct, "far:b far:reset", "b<reset>", "-", "target: broken"},
		{direct, "client:fin far:b far:reset", "b<reset>", "-", "target: broken"},
		{direct, "client:much far:b far:close", "b<reset>", "-", "target: broken"},
		{direct, "client:a abort", "<reset>", "a<reset>", "kegress: canceled"},

		{tunnelled, "client:a far:b 1h", "b", "a", "open"},
		{tunnelled, "client:a client:fin 29s far:b far:close", "b<EOF>", "-", "ok"},
		{tunnelled, "client:a client:fin far:b", "b<reset>", "a<EOF>", "kegress: timeout"},
		{tunnelled, "client:a far:b client:close", "-", "a<EOF>", "ok"},
		{tunnelled, "client:a client:close", "-", "a<EOF>", "ok"},
		{tunnelled, "client:a client:fin 5s client:close", "-", "a<EOF>", "ok"},
		{tunnelled, "far:reads client:much client:close", "-", "<EOF>", "kegress: timeout"},
		{tunnelled, "client:a client:reset", "-", "a<EOF>", "client: canceled"},
		{tunnelled, "far:b far:close", "b<EOF>", "-", "ok"},
		{tunnelled, "far:b far:close client:bye client:close", "-", "-", "ok"},
		{tunnelled, "far:b far:close client:more", "b<reset>", "-", "target: broken"},
		{tunnelled, "far:b far:close client:" + long + " client:fin", "b<reset>", "-", "target: broken"},
		{tunnelled, "client:much far:b far:close", "b<reset>", "-", "target: broken"},
		{tunnelled, "far:b far:reset", "b<reset>", "-", "konnectivity: broken"},
		{tunnelled, "far:much 9s client:reads", "", "", "open"},
		{tunnelled, "far:much 12s", "…<reset>", "<EOF>", "client: stalled"},
		{tunnelled, "far:b 1h client:fin far:much 12s", "b…<reset>", "<EOF>", "client: stalled"},
		{tunnelled, "client:much 1h", "", "much", "open"},
		{tunnelled, "client:much 1h client:close", "-", "…", "open"},
		{tunnelled, "client:much abort", "<reset>", "…<EOF>", "kegress: canceled"},

		{proxied, "far:much 1h", "much", "", "open"},
		{proxied, "client:a client:reset", "-", "a<reset>", "client: canceled"},
		{proxied, "client:a client:fin", "<reset>", "a<reset>", "kegress: timeout"},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := start(t, c.info, false)
			s.play(c.steps)
			if result, client, far := s.result(time.Hour), sees(s.client), sees(s.far); result != c.result || client != c.client || far != c.far {
				t.Errorf("%s, %.60q: %s, the client saw %q and the far end %q; want %s, %q and %q", c.info.Hop, c.steps, result, client, far, c.result, c.client, c.far)
			}
		})
	}
}

// A reply may have been cut, so none of these is an orderly end.
func TestHowLongAFINIsHeld(t *testing.T) {
	for steps, want := range map[string]time.Duration{
		"far:! client:? client:fin":                       awaitReply,
		"client:? far:! client:fin":                       tick,
		"client:tls client:fin far:!":                     awaitReply,
		"client:fin":                                      awaitMore,
		"client:? client:fin 20s far:! 2s far:! 2s far:!": awaitMore,
		"far:reads client:much client:fin":                awaitReply + much/slowTarget*time.Second,
	} {
		for _, remote := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				s := start(t, tunnelled, remote)
				s.play(steps)
				began := time.Now()
				result := s.result(time.Hour)
				if took, saw := time.Since(began), sees(s.client); result == "ok" || took < want || took > want+tick || !strings.HasSuffix(saw, "<reset>") {
					t.Errorf("%s: %s after %s, and the client saw %q; want a reset after %s", steps, result, took, saw, want)
				}
			})
		}
	}
}

func TestADirectStreamWaitsForAClientElsewhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, direct, true)
		s.play("client:a client:fin 1h far:b far:close")
		if result, saw := s.result(time.Second), sees(s.client); result != "ok" || saw != "b<EOF>" {
			t.Errorf("%s, and the client saw %q", result, saw)
		}
	})
}

// trickling is a client that reads so slowly that only the kernel's count shows it.
type trickling struct {
	net.Conn
	until time.Time
}

func (c trickling) Peer() sock.Peer {
	return sock.Peer{Known: true, Unread: uint32(max(0, time.Until(c.until)/(stall-time.Second)))}
}

func TestASlowReaderIsNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, accepted := pipe.New()
		began, client := time.Now(), NewClient(trickling{accepted, time.Now().Add(time.Hour)}, nil, stall)
		client.HoldsUp(path.NewConn(nil, tunnelled))
		_ = client.SetWriteDeadline(began.Add(2 * time.Hour))
		_, err := client.Write(make([]byte, much))
		if took := time.Since(began); took < time.Hour || !errors.Is(client.Blame(ErrClientGone), fault.Stalled) {
			t.Errorf("after %s: %v", took, err)
		}
	})
}

// The agent takes megabytes ahead of the target, and drops them when the stream is closed.
func TestALongUploadReachesASlowTarget(t *testing.T) {
	const size, rate = 12_000_000, 200_000
	for _, ending := range []string{"client:fin", "client:close"} {
		synctest.Test(t, func(t *testing.T) {
			s := start(t, tunnelled, false)
			s.play("far:greeting far:reads")
			_ = s.client.SetWriteDeadline(time.Now().Add(time.Minute))
			if _, err := s.client.Write(make([]byte, size)); err != nil {
				t.Fatal(err)
			}
			s.play(ending)
			if result := s.result(size / rate * time.Second); result != "open" {
				t.Fatalf("%s: %s before the target had read it all", ending, result)
			}
			if s.play("far:close"); s.result(time.Second) != "ok" {
				t.Errorf("%s: it did not end well", ending)
			}
		})
	}
}

func TestRefuseIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, accepted := pipe.New()
		go NewClient(accepted, nil, stall).Refuse([]byte("no"))
		began := time.Now()
		for _, err := client.Write(nil); err == nil && time.Since(began) < time.Minute; _, err = client.Write([]byte("x")) {
			time.Sleep(tick / 5)
		}
		if took, saw := time.Since(began), sees(client); took < 5*time.Second || took > 6*time.Second || saw != "no<EOF>" {
			t.Errorf("it was closed after %s, and the client saw %q", took, saw)
		}
	})
}

func TestAnAbortJustBeforeTheRelayEndsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &stream{t: t, ended: make(chan *fault.Error, 2)}
		_, accepted := pipe.New()
		_, dialled := pipe.New()
		client := NewClient(accepted, nil, stall)
		client.Pending = make([]byte, much) // their write waits, so no read meets the reset
		client.Abort(errStalled)
		client.Abort(ErrClientGone)
		Start(client, path.NewConn(dialled, tunnelled), s)
		if got, want := s.result(time.Millisecond), errStalled.Summary(); got != want {
			t.Errorf("got %q, want the first reason, %q", got, want)
		}
	})
}
