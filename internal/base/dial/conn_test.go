package dial

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const roundTrip = 10 * time.Millisecond

var errDial = errors.New("the dial failed")

// attempt is a connection whose dial ends when the test says so.
type attempt struct {
	net.Conn
	far    net.Conn
	ended  chan struct{}
	unread bool
	err    error

	mu  sync.Mutex
	got []byte
}

func newAttempt(t *testing.T) *attempt {
	a := &attempt{ended: make(chan struct{})}
	a.Conn, a.far = net.Pipe()
	t.Cleanup(func() { _ = a.far.Close() })
	go func() {
		for buf := make([]byte, 32<<10); ; {
			n, err := a.far.Read(buf)
			if err != nil {
				return
			}
			a.mu.Lock()
			a.got = append(a.got, buf[:n]...)
			a.mu.Unlock()
		}
	}()
	return a
}

func (a *attempt) Hold(context.Context, time.Duration) error { return nil }

func (a *attempt) Confirmed() bool { return true }

func (a *attempt) Await(ctx context.Context, _ func() Sent) error {
	select {
	case <-a.ended:
	case <-ctx.Done():
		return net.ErrClosed
	}
	if a.unread {
		return Unread{a.err}
	}
	return a.err
}

func (a *attempt) end(unread bool, err error) {
	a.unread, a.err = unread, err
	close(a.ended)
	synctest.Wait()
}

func (a *attempt) wantBytes(t *testing.T, want string) {
	t.Helper()
	synctest.Wait()
	a.mu.Lock()
	defer a.mu.Unlock()
	if string(a.got) != want {
		t.Errorf("the far end has %d bytes, %.20q; want %d, %.20q", len(a.got), a.got, len(want), want)
	}
}

type opener = func(context.Context, bool) (net.Conn, error)

// dial returns a connection on first that is followed by each of retries in turn.
func dial(ctx context.Context, t *testing.T, first *attempt, retries ...opener) net.Conn {
	runner := NewRunner(nil)
	runner.Link.Measure(roundTrip)
	result, err := runner.Run(ctx, func(_ context.Context, d *Dial) error {
		err := d.Try([]Attempt{{Open: pending(first), Link: &runner.Link}})
		for _, retry := range retries {
			if err != nil && d.CanGoOn() {
				err = d.Try([]Attempt{{Open: retry, Link: &runner.Link}})
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = result.Conn.Close() })
	return result.Conn
}

func pending(a *attempt) opener {
	return func(context.Context, bool) (net.Conn, error) { return a, nil }
}

func connected(a *attempt) opener {
	return func(context.Context, bool) (net.Conn, error) { return a.Conn, nil }
}

func write(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	if n, err := io.WriteString(conn, text); n != len(text) || err != nil {
		t.Errorf("wrote %d of %d bytes: %v", n, len(text), err)
	}
}

func wantFailure(t *testing.T, conn net.Conn, want error) {
	t.Helper()
	_, readErr := conn.Read(make([]byte, 1))
	_, copyErr := io.Copy(io.Discard, conn)
	_, writeErr := conn.Write([]byte("x"))
	for _, err := range []error{readErr, copyErr, writeErr} {
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestUnreadBytesFollowEachRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second, third := newAttempt(t), newAttempt(t), newAttempt(t)
		conn := dial(t.Context(), t, first, pending(second), func(context.Context, bool) (net.Conn, error) {
			time.Sleep(time.Second)
			return third.Conn, nil
		})
		write(t, conn, "a")
		first.end(true, errDial)
		write(t, conn, "b")
		second.end(true, errDial)
		write(t, conn, "c") // while there is no attempt
		if Wait(t.Context(), conn) != nil {
			t.Fatal("the dial failed")
		}
		write(t, conn, "d")
		first.wantBytes(t, "a")
		second.wantBytes(t, "ab")
		third.wantBytes(t, "abcd")
		go func() {
			write(t, third.far, "reply")
			_ = third.far.Close()
		}()
		if got, err := io.ReadAll(conn); string(got) != "reply" || err != nil {
			t.Errorf("read %q, %v", got, err)
		}
	})
}

func TestWhatIsSentAgain(t *testing.T) {
	for _, c := range []struct {
		size            int
		unread, retried bool
	}{
		{0, false, true}, {1, false, false}, {1, true, true}, {MaxKept, true, true}, {MaxKept + 1, true, false},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				first, second, text := newAttempt(t), newAttempt(t), strings.Repeat("x", c.size)
				conn := dial(t.Context(), t, first, connected(second))
				write(t, conn, text)
				first.end(c.unread, errDial)
				if !c.retried {
					second.wantBytes(t, "")
					wantFailure(t, conn, errDial)
					return
				}
				write(t, conn, ".")
				second.wantBytes(t, text+".")
			})
		})
	}
}

func TestBytesThatARetryMayHaveDeliveredGoNoFurther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second, third := newAttempt(t), newAttempt(t), newAttempt(t)
		conn := dial(t.Context(), t, first, pending(second), connected(third))
		write(t, conn, "pay")
		first.end(true, errDial)
		second.end(false, errDial)
		third.wantBytes(t, "")
		wantFailure(t, conn, errDial)
	})
}

// The target answers only after the upload, so a write must not wait for the outcome.
func TestLargeUploadSurvivesQuickFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second, third := newAttempt(t), newAttempt(t), newAttempt(t)
		conn := dial(t.Context(), t, first, pending(second), pending(third))
		upload := strings.Repeat("a", MaxKept) + strings.Repeat("b", MaxKept)
		go func() {
			write(t, conn, upload[:MaxKept])
			write(t, conn, upload[MaxKept:])
		}()
		for _, a := range []*attempt{first, second} {
			time.Sleep(2 * roundTrip)
			a.end(true, errDial)
		}
		time.Sleep(4 * roundTrip)
		third.wantBytes(t, upload)
	})
}

func TestRetryKeepsTheDialsDeadlineButNotItsCancellation(t *testing.T) {
	for failsAfter, want := range map[time.Duration]error{time.Second: context.DeadlineExceeded, time.Minute: errDial} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
			first := newAttempt(t)
			conn := dial(ctx, t, first, func(ctx context.Context, _ bool) (net.Conn, error) {
				<-ctx.Done()
				return nil, ctx.Err()
			})
			cancel()
			time.Sleep(failsAfter)
			first.end(true, errDial)
			wantFailure(t, conn, want)
		})
	}
}

func TestCloseEndsARetryAndWhatItBrings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second := newAttempt(t), newAttempt(t)
		conn := dial(t.Context(), t, first, func(ctx context.Context, _ bool) (net.Conn, error) {
			<-ctx.Done()
			return second.Conn, nil
		})
		write(t, conn, "a")
		first.end(true, errDial)
		time.AfterFunc(time.Second, func() { _ = conn.Close() })
		if _, err := conn.Write(make([]byte, MaxKept)); !errors.Is(err, net.ErrClosed) {
			t.Errorf("a waiting write got %v", err)
		}
		second.wantBytes(t, "")
		if _, err := second.far.Write([]byte("x")); err == nil {
			t.Error("the retry's connection is still open")
		}
	})
}

func TestDeadlinesHoldBeforeAndAfterTheOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := newAttempt(t)
		conn := dial(t.Context(), t, first, func(context.Context, bool) (net.Conn, error) {
			time.Sleep(time.Minute)
			return newAttempt(t).Conn, nil
		})
		first.end(true, errDial)
		timesOut := func(after time.Duration, call func([]byte) (int, error)) {
			t.Helper()
			start := time.Now()
			_ = conn.SetDeadline(start.Add(after))
			if _, err := call(make([]byte, MaxKept+1)); !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(start) != after {
				t.Errorf("got %v after %s, want a timeout after %s", err, time.Since(start), after)
			}
		}
		timesOut(time.Second, conn.Read)
		timesOut(time.Second, conn.Write)
		timesOut(time.Hour, conn.Read) // the retry succeeds meanwhile
		timesOut(time.Second, conn.Read)
	})
}
