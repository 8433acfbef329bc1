package mux

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/nettest"
)

func TestStreamIsANetConn(t *testing.T) {
	nettest.TestConn(t, func() (_, _ net.Conn, _ func(), _ error) {
		w := newWorld(t, nil)
		near, far := w.open()
		return near, far, w.close, nil
	})
}

func TestHowAStreamEnds(t *testing.T) {
	for name, c := range map[string]struct {
		end        func(w *world, far *Stream)
		want       error // from reading on; nil is an EOF
		writeFails bool
	}{
		"half-close": {func(_ *world, far *Stream) { _ = far.CloseWrite() }, nil, false},
		"close":      {func(_ *world, far *Stream) { _ = far.Close() }, nil, true},
		"reset":      {func(_ *world, far *Stream) { far.Reset() }, ErrCut, true},
		"session":    {func(_ *world, far *Stream) { far.session.Abort() }, ErrSessionLost, true},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, nil, func(w *world) {
				near, far := w.open()
				must(io.WriteString(far, "413"))
				synctest.Wait()
				c.end(w, far)
				time.Sleep(time.Second) // the end has arrived before anything is read
				if got, err := io.ReadAll(near); !errors.Is(err, c.want) || string(got) != "413" {
					w.Errorf("read %q, %v", got, err)
				}
				if _, err := near.Write([]byte("x")); (err != nil) != c.writeFails {
					w.Errorf("writing gave %v", err)
				}
			})
		})
	}
}

func TestCloseDeliversAndIsToldFromAHalfClose(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		near, far := w.open()
		must(near.Write(make([]byte, firstWindow)))
		must(0, near.CloseWrite())
		if n := must(io.Copy(io.Discard, far)); n != firstWindow || far.Peer().Gone {
			w.Errorf("%d bytes, %+v", n, far.Peer())
		}
		must(0, near.Close())
		if synctest.Wait(); !far.Peer().Gone || far.WasReset() {
			w.Error("the close went unnoticed, or passed for a reset")
		}
		near, far = w.open()
		must(near.Write(make([]byte, firstWindow)))
		must(0, near.Close())
		w.session.Close()
		<-w.session.Done()
		if n, err := io.Copy(io.Discard, far); n != firstWindow || err != nil || w.session.Err() != nil {
			w.Errorf("after the session's close: %d bytes, %v, %v", n, err, w.session.Err())
		}
	})
}

// Deadlines that pass in the middle of frames must lose neither bytes nor window.
func TestTimeoutsLoseNothing(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		near, far := w.open()
		want := noise(1, 2<<20)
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
			w.Errorf("%d of %d bytes, after %d timeouts", got.Len(), len(want), timeouts.Load())
		}
	})
}

func TestASlowTargetIsNoHungGateway(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		time.AfterFunc(5*time.Second, func() { (<-w.accepted).Refuse(Refusal{Timeout, "i/o timeout\r\nX: y"}) })
		err := must(w.session.Open("a.test:1", "")).Await(w.Context())
		if r, ok := errors.AsType[*Refusal](err); !ok || r.Cause != Timeout || err.Error() != `the gateway says "i/o timeout\r\nX: y"` {
			w.Errorf("got %v", err)
		}
		if time.Sleep(10 * time.Minute); !w.session.Usable() || len(w.links) != 1 {
			w.Errorf("a quiet session was given up, or took %d transports", len(w.links))
		}
	})
}

func TestDataTravelsWithTheRequest(t *testing.T) {
	const trip = 20 * time.Millisecond
	inWorld(t, func(l *link) { l.delay = trip / 2 }, func(w *world) {
		go func() {
			far := <-w.accepted
			far.Grant()
			_, _ = io.CopyN(far, far, 7)
		}()
		start, near := time.Now(), must(w.session.Open("proxy.test:3128", ""))
		must(io.WriteString(near, "CONNECT"))
		if must(io.ReadFull(near, make([]byte, 7))); time.Since(start) != trip {
			w.Errorf("the answer took %s", time.Since(start))
		}
	})
}

func TestAClosedSessionEndsAtBothEndsAfterItsLastStream(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		near, far := w.open()
		w.session.Close()
		time.Sleep(time.Minute)
		w.works(near, far)
		must(0, near.Close())
		time.Sleep(time.Second)
		if len(w.server.all()) > 0 || w.session.Err() != nil {
			w.Errorf("it lives on, or ended with %v", w.session.Err())
		}
	})
}

func TestTheGatewayIsToldNamesAsText(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		requests := make(chan Request, 2)
		server := w.newServer("there")
		server.Accept = func(_ *Stream, r Request) { requests <- r }
		w.reach(server)
		w.client.Name = "oauth\n1"
		session := must(w.client.Connect(w.Context()))
		defer session.Abort()
		must(session.Open("10.0.0.1:443", "idp.test"))
		must(session.Open("10.0.0.2:443", ""))
		for _, want := range []Request{{"10.0.0.1:443", "idp.test", "oauth_1"}, {"10.0.0.2:443", "", "oauth_1"}} {
			if got := <-requests; got != want {
				w.Errorf("got %+v, want %+v", got, want)
			}
		}
	})
}

func TestAGatewayThatTakesNoSessionSaysWhy(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		for range w.server.MaxSessions - 1 {
			defer must(w.client.Connect(w.Context())).Abort()
		}
		for _, want := range []Cause{Busy, Draining} {
			_, err := w.client.Connect(w.Context())
			if r, ok := errors.AsType[*Refusal](err); !ok || r.Cause != want {
				w.Errorf("got %v, want cause %d", err, want)
			}
			w.server.Drain()
		}
	})
}
