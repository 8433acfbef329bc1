package mux

import (
	"context"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// These run on a simulated link and clock, so their times and sizes do not depend on the machine.

func distant(l *link) { l.delay = 10 * time.Millisecond }

// login is a dial and three exchanges, as with TLS and one request.
func (w *world) login() time.Duration {
	start := time.Now()
	near, far := w.open()
	defer near.Close()
	for range 3 {
		w.works(near, far)
	}
	return time.Since(start)
}

func TestALoginGoesAheadOfDownloads(t *testing.T) {
	const rate = 50e6 / 8
	inWorld(t, func(l *link) { l.delay = 10 * time.Millisecond; l.rate.Store(rate) }, func(w *world) {
		var downloads []*counter
		for range 100 {
			near, far := w.open()
			got := new(counter)
			time.AfterFunc(time.Duration(100-len(downloads))*20*time.Millisecond, func() { fill(far) }) // all at about once
			go func() { _, _ = near.WriteTo(got) }()
			downloads = append(downloads, got)
		}
		start := time.Now()
		for time.Since(start) < 4*time.Second {
			if took := w.login(); took > 700*time.Millisecond {
				w.Errorf("a login took %s", took)
			}
		}
		fair := int64(rate * time.Since(start).Seconds() / 100)
		for i, got := range downloads {
			if got.Load() < fair*7/10 {
				w.Errorf("download %d has %d bytes, where its share is %d", i, got.Load(), fair)
			}
		}
		if len(w.links) > 1 {
			w.Error("a full link passed for a lost one")
		}
	})
}

func TestWhatIsOnItsWayIsBounded(t *testing.T) {
	const leastSocket = 190_000 // what a server's socket has been seen to hold
	hangs := func(l *link) { distant(l); l.failAt[down], l.fail = 12<<20, func(l *link) { <-l.over } }
	inWorld(t, hangs, func(w *world) {
		for range 8 {
			w.download()
		}
		w.reach(nil)
		time.Sleep(MaxPause - time.Second)
		if held := int(w.links[0].queued[down].Load()); held > leastSocket || held < maxInbound*2/3 {
			w.Errorf("%d bytes were sent to a sidecar that has stopped", held)
		}
	})
}

// The server's socket has not grown yet, so it holds little.
func TestAFreshTransportSendsLittle(t *testing.T) {
	inWorld(t, distant, func(w *world) {
		var fars []*Stream
		for range 40 {
			_, far := w.open()
			fars = append(fars, far)
		}
		w.reach(nil)
		w.each((*link).freeze)
		for _, far := range fars {
			go fill(far)
		}
		if time.Sleep(10 * time.Second); w.links[0].queued[down].Load() > firstFlight+2*turn {
			w.Errorf("%d bytes are on their way", w.links[0].queued[down].Load())
		}
	})
}

func TestIdleStreamsGiveTheirWindowsBack(t *testing.T) {
	inWorld(t, distant, func(w *world) {
		const size = 6 << 20
		var first time.Duration
		for i := range 7 {
			near, far := w.open()
			start := time.Now()
			go func() { _, _ = far.Write(make([]byte, size)) }()
			must(io.CopyN(io.Discard, near, size))
			if took := time.Since(start); i == 0 {
				first = took
			} else if took > first*11/10 {
				w.Errorf("download %d took %s, and the first %s", i+1, took, first)
			}
			time.Sleep(time.Second)
		}
		w.holdsNothing()
		atFullFlight := 20 * time.Millisecond * size / maxInbound
		if first > atFullFlight*13/10 {
			w.Errorf("the first took %s, where a full flight takes %s", first, atFullFlight)
		}
	})
}

func TestANewStreamIsSoonAtFullSpeed(t *testing.T) {
	const size, rate, trip = 32 << 20, 200e6, 20 * time.Millisecond
	for way, name := range map[int]string{up: "upload", down: "download"} {
		inWorld(t, func(l *link) { distant(l); l.rate.Store(rate) }, func(w *world) {
			w.widen()
			var took time.Duration
			for range 2 { // the first widens the flight
				w.open() // as for a lookup
				from, to := w.open()
				if way == down {
					from, to = to, from
				}
				start := time.Now()
				go func() { _, _ = from.Write(make([]byte, size)) }()
				must(io.CopyN(io.Discard, to, size))
				took = time.Since(start)
				_, _ = from.Close(), to.Close()
				w.holdsNothing() // the idle one gives its head start back
			}
			lost := took - trip/2 - time.Duration(size/rate*float64(time.Second))
			if w.Logf("the %s lost %s", name, lost); lost > 2*trip {
				w.Fail()
			}
		})
	}
}

func TestPausedReadersLeaveRoom(t *testing.T) {
	t.Run("by an agent", func(t *testing.T) { pausedReadersLeaveRoom(t, func(*world) {}) })
	t.Run("attached", func(t *testing.T) { pausedReadersLeaveRoom(t, (*world).widen) })
}

func pausedReadersLeaveRoom(t *testing.T, prepare func(*world)) {
	inWorld(t, nil, func(w *world) {
		prepare(w)
		var paused []*Stream
		for range 300 {
			near, far := w.open()
			go fill(far)
			must(io.CopyN(io.Discard, near, 100<<10)) // what its client's socket takes
			paused = append(paused, near)
		}
		time.Sleep(10 * time.Minute)
		w.login()
		near, far := w.open()
		go fill(far)
		if must(io.CopyN(io.Discard, near, 4<<20)); near.session.widest(near) < maxFlight {
			w.Errorf("a download beside them has a window of %d bytes", near.session.widest(near))
		}
		if held := w.client.Budget.Held(); held > testBudget {
			w.Errorf("they hold %d bytes", held)
		}
		for _, near := range paused {
			if _, err := io.CopyN(io.Discard, near, 100<<10); err != nil {
				w.Fatalf("a paused stream cannot go on: %v", err)
			}
		}
	})
}

func (s *Session) widest(st *Stream) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return st.widest
}

func TestPausedReadersHoldTheirFirstWindowsAndWhatIsLent(t *testing.T) {
	// A queue has firstWindow, in chunks that may be half empty.
	const streams, each = 3000, 2 * firstWindow
	inWorld(t, nil, func(w *world) {
		var paused []*Stream
		for len(paused) < streams {
			near, far := w.open()
			go fill(far)
			must(io.CopyN(io.Discard, near, 50<<10))
			synctest.Wait()
			paused = append(paused, near)
			held := max(w.client.Budget.Held(), w.server.Budget.Held())
			if held > testBudget+int64(len(paused))*each {
				w.Fatalf("%d streams hold %d bytes", len(paused), held)
			}
		}
		time.Sleep(time.Hour)
		w.login()
		for _, near := range paused {
			must(io.CopyN(io.Discard, near, 50<<10))
			_ = near.Close()
		}
		w.holdsNothing()
	})
}

func TestWithNothingToLendEveryStreamArrives(t *testing.T) {
	const streams, size = 1000, 100_000
	inWorld(t, func(l *link) { distant(l); l.rate.Store(4e6) }, func(w *world) {
		w.session.Abort()
		w.server.Budget = newBudget(0)
		w.client.Budget = newBudget(0)
		w.session = must(w.client.Connect(context.Background()))
		var wg sync.WaitGroup
		for range streams {
			near, far := w.open()
			wg.Go(func() {
				must(far.Write(make([]byte, size)))
				_ = far.Close()
			})
			wg.Go(func() {
				defer near.Close()
				if n, err := io.Copy(io.Discard, near); n != size || err != nil {
					w.Errorf("%d bytes arrived, and then %v", n, err)
				}
			})
		}
		wg.Wait()
		w.holdsNothing()
	})
}

// What the peer has queued under a wider window may still come.
func TestAShrunkWindowIsLentUntilThePeerHasConfirmedIt(t *testing.T) {
	inWorld(t, distant, func(w *world) {
		near, far := w.open()
		go func() { _, _ = far.Write(make([]byte, 4<<20)) }()
		must(io.CopyN(io.Discard, near, 4<<20))
		w.reach(nil)
		w.each((*link).freeze)
		time.Sleep(5 * time.Second)
		if w.client.Budget.windows.Lent() == 0 {
			w.Error("the window was given back, though the gateway has not heard that it has shrunk")
		}
		must(far.Write(make([]byte, 8*firstWindow)))
		w.reach(w.servers[0])
		must(io.CopyN(io.Discard, near, 8*firstWindow))
		w.holdsNothing()
	})
}
