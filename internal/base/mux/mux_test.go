package mux

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/net/nettest"

	"github.com/kegress/kegress/internal/base/pipe"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// pair is both ends of a session.
type pair struct {
	sidecar, gateway *Session
	budget           Budget
}

func newPair(near, far net.Conn) *pair {
	p := new(pair)
	var wg sync.WaitGroup
	wg.Go(func() { p.gateway = must(Server(far, new(Budget))) })
	p.sidecar = must(Client(context.Background(), near, &p.budget))
	wg.Wait()
	return p
}

func (p *pair) close() {
	p.sidecar.Abort()
	p.gateway.Abort()
}

func (p *pair) open() (near, far *Stream) {
	var wg sync.WaitGroup
	wg.Go(func() {
		far = must(p.gateway.Accept())
		must(far.Request(time.Minute))
		must(0, far.Grant())
	})
	near = must(p.sidecar.Open(context.Background(), "a.test:1"))
	wg.Wait()
	return near, far
}

func inBubble(t *testing.T, test func(t *testing.T, p *pair)) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(pipe.New())
		defer p.close()
		test(t, p)
	})
}

func TestStreamIsANetConn(t *testing.T) {
	nettest.TestConn(t, func() (_, _ net.Conn, _ func(), _ error) {
		p := newPair(pipe.New())
		near, far := p.open()
		return near, far, p.close, nil
	})
}

func TestHowAStreamEnds(t *testing.T) {
	for name, c := range map[string]struct {
		end        func(p *pair, far *Stream)
		want       error // from reading on; nil is an EOF
		writeFails bool
	}{
		"half-close":   {func(_ *pair, far *Stream) { _ = far.CloseWrite() }, nil, false},
		"close":        {func(_ *pair, far *Stream) { _ = far.Close() }, nil, true},
		"reset":        {func(_ *pair, far *Stream) { far.Reset() }, ErrCut, true},
		"session ends": {func(p *pair, _ *Stream) { _ = p.gateway.link.Conn.Close() }, ErrSessionLost, true},
	} {
		inBubble(t, func(t *testing.T, p *pair) {
			near, far := p.open()
			must(io.WriteString(far, "413"))
			synctest.Wait()
			c.end(p, far)
			synctest.Wait() // the end has arrived before anything is read
			got, err := io.ReadAll(near)
			if !errors.Is(err, c.want) || string(got) != "413" && !errors.Is(err, ErrSessionLost) {
				t.Errorf("%s: read %q, %v", name, got, err)
			}
			if _, err := near.Write([]byte("x")); (err != nil) != c.writeFails {
				t.Errorf("%s: writing gave %v", name, err)
			}
		})
	}
}

func TestCloseDeliversAndIsToldFromAHalfClose(t *testing.T) {
	inBubble(t, func(t *testing.T, p *pair) {
		near, far := p.open()
		must(near.Write(make([]byte, 200_000)))
		must(0, near.CloseWrite())
		if n := must(io.Copy(io.Discard, far)); n != 200_000 || far.Peer().Gone {
			t.Errorf("%d bytes, %+v", n, far.Peer())
		}
		must(0, near.Close())
		if synctest.Wait(); !far.Peer().Gone {
			t.Error("the close went unnoticed")
		}
		near, far = p.open()
		must(near.Write(make([]byte, 200_000)))
		must(0, near.Close())
		p.sidecar.Close()
		if n, err := io.Copy(io.Discard, far); n != 200_000 || err != nil {
			t.Errorf("after the session's close: %d bytes, %v", n, err)
		}
	})
}

// fill writes until the stream takes no more.
func fill(s *Stream, total *atomic.Int64) {
	for chunk := make([]byte, 16<<10); ; {
		n, err := s.Write(chunk)
		if total.Add(int64(n)); err != nil {
			return
		}
	}
}

func TestAThousandPausedStreamsLeaveRoom(t *testing.T) {
	inBubble(t, func(t *testing.T, p *pair) {
		const paused = 1000
		var held atomic.Int64
		for range paused {
			_, far := p.open()
			go fill(far, &held)
		}
		time.Sleep(time.Minute)
		if got := held.Load(); got > paused*BaseWindow || got < paused*BaseWindow*9/10 {
			t.Errorf("they hold %d bytes each", got/paused)
		}
		near, far := p.open()
		go func() { _, _ = io.Copy(far, far) }()
		must(io.WriteString(near, "login"))
		must(io.ReadFull(near, make([]byte, len("login"))))
	})
}

func TestWindowsGrowWithinTheBudget(t *testing.T) {
	var budget Budget
	first, second := must(budget.newShare()), must(budget.newShare())
	if first.ReserveMemory(MaxGrowth, 128) != nil || second.ReserveMemory(1, 128) == nil || second.ReserveMemory(BaseWindow, 255) != nil {
		t.Error("growth must end with the budget, and a new stream must not")
	}
	first.Done()
	first.Done()
	if first.ReserveMemory(1, 128) == nil || budget.used.Load() != 0 {
		t.Errorf("%d bytes are left reserved", budget.used.Load())
	}
}

// Deadlines that pass in the middle of records must lose neither bytes nor window.
func TestTimeoutsLoseNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, p *pair) {
		near, far := p.open()
		want := make([]byte, 3<<20)
		_, _ = rand.NewChaCha8([32]byte{1}).Read(want)
		var timeouts atomic.Int64
		go func() {
			for rest, rng := want, rand.New(rand.NewPCG(1, 1)); len(rest) > 0; {
				_ = far.SetWriteDeadline(time.Now().Add(time.Millisecond))
				n, err := far.Write(rest[:min(len(rest), 1+rng.IntN(1<<rng.IntN(18)))])
				if rest = rest[n:]; errors.Is(err, os.ErrDeadlineExceeded) {
					timeouts.Add(1)
				}
			}
			_ = far.Close()
		}()
		var got bytes.Buffer
		for buf := make([]byte, 20_000); ; time.Sleep(3 * time.Millisecond) {
			_ = near.SetReadDeadline(time.Now().Add(time.Duration(got.Len()%3) * time.Millisecond).Add(1))
			n, err := near.Read(buf)
			if got.Write(buf[:n]); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
				break
			}
		}
		if !bytes.Equal(got.Bytes(), want) || timeouts.Load() == 0 {
			t.Errorf("%d of %d bytes, after %d timeouts", got.Len(), len(want), timeouts.Load())
		}
	})
}

// scripted is a gateway that says hello and then only what the test has it say.
func scripted(hello string) (*Session, *pipe.Conn, error) {
	near, far := pipe.New()
	must(io.WriteString(far, hello))
	s, err := Client(context.Background(), near, new(Budget))
	return s, far, err
}

// These bytes are the format of version 1.
const hello1 = "kegress\n\x01\x01"

func frame(kind, flags, stream byte, body string) string {
	return string([]byte{0, kind, 0, flags, 0, 0, 0, stream, 0, 0, byte(len(body) >> 8), byte(len(body))}) + body
}

func TestVersion1OnTheWire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, far, _ := scripted("kegress\n\x01\x07") // a later gateway
		defer s.Abort()
		go func() {
			time.Sleep(time.Millisecond)
			must(io.WriteString(far, frame(0, flagACK, 1, "\x02\x00\x00\x04\x00\x02hi\x05\x00\x00")))
		}()
		stream := must(s.Open(t.Context(), "a.test:1"))
		must(io.WriteString(stream, "ho"))
		must(0, stream.CloseWrite())
		got := must(io.ReadAll(stream))
		synctest.Wait()
		sent := make([]byte, 1000)
		sent = sent[:must(far.Read(sent))]
		for _, want := range []string{hello1, frame(1, flagSYN, 1, ""), frame(0, 0, 1, "\x01\x00\x08a.test:1"), frame(0, 0, 1, "\x04\x00\x02ho"), frame(0, 0, 1, "\x05\x00\x00")} {
			if !bytes.Contains(sent, []byte(want)) || string(got) != "hi" {
				t.Errorf("got %q; no %q in %q", got, want, sent)
			}
		}
	})
}

func TestAStrangerIsSentNothing(t *testing.T) {
	for hello, want := range map[string]error{"SSH-2.0-OpenSSH": ErrProtocol, "kegress\n\x02\x03": ErrProtocol, "kegr": ErrSilent} {
		synctest.Test(t, func(t *testing.T) {
			_, far, err := scripted(hello)
			if sent, _ := io.ReadAll(far); !errors.Is(err, want) || len(sent) > 0 {
				t.Errorf("%q: %v, after sending %q", hello, err, sent)
			}
		})
	}
}

func TestAGatewayThatBreaksTheRulesLosesItsSession(t *testing.T) {
	for name, says := range map[string]string{
		"opens a stream":     frame(1, flagSYN, 2, ""),
		"sends a huge frame": "\x00\x00\x00\x00\x00\x00\x00\x01\x7f\xff\xff\xff",
		"exceeds the window": frame(0, flagACK, 1, "\x02\x00\x00") + string(bytes.Repeat([]byte(frame(0, 0, 1, string(make([]byte, 60_000)))), 6)),
	} {
		synctest.Test(t, func(t *testing.T) {
			s, far, _ := scripted(hello1)
			defer s.Abort()
			go func() { _, _ = s.Open(t.Context(), "a.test:1") }()
			synctest.Wait()
			_, _ = io.WriteString(far, says)
			if synctest.Wait(); s.Usable() {
				t.Errorf("it %s, and is still used", name)
			}
		})
	}
}

func TestAHungGateway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, far, _ := scripted(hello1)
		var taken atomic.Int64
		go func() {
			n, _ := io.Copy(io.Discard, far)
			taken.Store(n)
		}()
		// It grants a huge window, and then acknowledges nothing.
		time.AfterFunc(time.Millisecond, func() {
			must(io.WriteString(far, frame(0, flagACK, 1, "\x02\x00\x00")+"\x00\x01\x00\x00\x00\x00\x00\x01\x7f\x00\x00\x00"))
		})
		stream, start := must(s.Open(t.Context(), "a.test:1")), time.Now()
		go fill(stream, new(atomic.Int64))
		if _, err := s.Open(t.Context(), "a.test:1"); !errors.Is(err, ErrSilent) || time.Since(start) > time.Second || s.Usable() {
			t.Errorf("a new stream failed after %s with %v", time.Since(start), err)
		}
		if _, err := stream.Read(make([]byte, 1)); !errors.Is(err, ErrSilent) || time.Since(start) > 10*time.Second {
			t.Errorf("an open stream failed after %s with %v", time.Since(start), err)
		}
		if synctest.Wait(); taken.Load() < linkWindow || taken.Load() > linkWindow+2*frameSize {
			t.Errorf("it was sent %d bytes", taken.Load())
		}
	})
}

func TestASlowTargetIsNoHungGateway(t *testing.T) {
	inBubble(t, func(t *testing.T, p *pair) {
		go func() {
			far := must(p.gateway.Accept())
			time.Sleep(5 * time.Second)
			far.Refuse(Refusal{Timeout, "i/o timeout\r\nX: y"})
		}()
		_, err := p.sidecar.Open(t.Context(), "a.test:1")
		if r, ok := errors.AsType[*Refusal](err); !ok || r.Cause != Timeout || err.Error() != `the gateway says "i/o timeout\r\nX: y"` {
			t.Errorf("got %v", err)
		}
		if time.Sleep(time.Hour); !p.sidecar.Usable() {
			t.Error("a quiet session was given up")
		}
	})
}

// Whatever the gateway sends, the sidecar neither panics nor hangs, and delivers
// only bytes that were sent. With framed, the input is one stream's records.
func FuzzGatewaysBytes(f *testing.F) {
	for _, seed := range []string{"\x02\x00\x00\x04\x00\x02hi\x05\x00\x00", "\x02\x00\x00\x04\xff\xffhi", "\x03\x00\x02\x01x", "\x03\xff\xff", "\x02\x00\x00\x06\x00\x00", "\x02\x00\x00\x09\x00\x00"} {
		f.Add([]byte(seed), true)
		f.Add([]byte(frame(0, flagACK, 1, seed)+frame(2, flagSYN, 0, "")+frame(3, 0, 0, "")), false)
	}
	f.Fuzz(func(t *testing.T, says []byte, framed bool) {
		if says = says[:min(len(says), 60_000)]; framed {
			says = []byte(frame(0, flagACK, 1, string(says)))
		}
		synctest.Test(t, func(t *testing.T) {
			s, far, _ := scripted(hello1)
			defer s.Abort()
			time.AfterFunc(time.Millisecond, func() { _, _ = far.Write(says) })
			stream, err := s.Open(t.Context(), "a.test:1")
			if err != nil {
				return
			}
			defer stream.Close()
			got, err := io.ReadAll(stream)
			if len(got) > len(says) || err == nil && framed && !bytes.Contains(says, []byte{recordEnd}) {
				t.Errorf("%q gave %q, %v", says, got, err)
			}
		})
	})
}
