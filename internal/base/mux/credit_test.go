package mux

import (
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// growWindow reads size-byte writes as they come, until far's window is as large as it gets.
func growWindow(t *testing.T, p *pair, size int) (near, far *Stream) {
	t.Helper()
	time.Sleep(time.Second) // a window grows only once the round trip is known
	near, far = p.open()
	_ = far.SetWriteDeadline(time.Now().Add(time.Minute))
	chunk := make([]byte, size)
	for sent := 0; sent < 3*maxWindow; sent += size {
		if _, err := far.Write(chunk); err != nil {
			t.Fatalf("writes of %d bytes stalled after %d, though all were read: %v", size, sent, err)
		}
		must(io.ReadFull(near, chunk))
	}
	if grown := p.budget.used.Load(); grown != maxWindow-BaseWindow {
		t.Fatalf("the window grew by %d", grown)
	}
	return near, far
}

func TestAGrownWindowNeverStalls(t *testing.T) {
	// The first two pass the middle of each window by almost a whole frame.
	for _, size := range []int{32_700, maxData, 30_000, 16 << 10, 10_007} {
		inBubble(t, func(t *testing.T, p *pair) { growWindow(t, p, size) })
	}
}

func TestAGrownWindowCanBeUsedAndNotExceeded(t *testing.T) {
	inBubble(t, func(t *testing.T, p *pair) {
		near, far := growWindow(t, p, 16<<10)
		var unread, most atomic.Int64
		go fill(far, &unread)
		// Credit returns half a window at a time, so a whole one is read to see the peak.
		chunk := make([]byte, 16<<10)
		for range maxWindow / len(chunk) {
			synctest.Wait()
			most.Store(max(most.Load(), unread.Load()))
			unread.Add(-int64(must(io.ReadFull(near, chunk))))
		}
		if got := most.Load(); got > maxWindow || got < maxWindow*9/10 {
			t.Errorf("at most %d bytes were unread, with a window of %d", got, maxWindow)
		}
	})
}

func TestAnEndedStreamsWindowIsForgotten(t *testing.T) {
	inBubble(t, func(t *testing.T, p *pair) {
		near, far := p.open()
		held := func() int {
			synctest.Wait()
			return len(p.sidecar.link.credit.windows) + len(p.gateway.link.credit.windows)
		}
		open := held()
		must(0, near.Close())
		far.Reset()
		if ended := held(); open != 2 || ended != 0 {
			t.Errorf("%d windows while it was open, and %d after", open, ended)
		}
	})
}

func TestAWholeGrantIsLeftAlone(t *testing.T) {
	var c credit
	c.add(1)
	const whole = BaseWindow + BaseWindow/2 + 100
	if first, next := c.mend(1, whole), c.mend(1, BaseWindow); first != whole || next != BaseWindow {
		t.Errorf("granted %d, then %d", first, next)
	}
}
