package memory

import (
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
)

const stuckCost = 256 << 10

// paused is a stream whose writes wait until it is cut.
type paused struct {
	*Account
	buffer int
	cut    chan struct{}
}

func newPaused(g *Guard) *paused {
	p := &paused{cut: make(chan struct{})}
	p.Account = g.Account(streamOf{p})
	p.Bound()
	return p
}

type streamOf struct{ p *paused }

func (s streamOf) Bound(bytes int) { s.p.buffer = bytes }
func (s streamOf) Stuck() Cost     { return Cost{Process: stuckCost} }
func (s streamOf) Cut()            { close(s.p.cut) }

func (s streamOf) Write([]byte) (int, error) {
	<-s.p.cut
	return 0, io.ErrClosedPipe
}

func (p *paused) wasCut() bool {
	select {
	case <-p.cut:
		return true
	default:
		return false
	}
}

func TestOnlyTheLongestStuckAreCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := new(heap).guard()
		reading, login, data := newPaused(g), newPaused(g), make([]byte, 2*bulk)
		go func() { _, _ = login.Write(streamOf{login}, data[:bulk]) }()
		var streams []*paused
		for range 300 {
			p := newPaused(g)
			streams = append(streams, p)
			go func() {
				defer p.Close()
				_, _ = p.Write(streamOf{p}, data)
			}()
			synctest.Wait()
			if _, err := reading.Write(io.Discard, data); err != nil || reading.wasCut() || login.wasCut() {
				t.Fatal("a login or a stream that moves was cut:", err)
			}
		}
		synctest.Wait()
		left := 0
		for i, p := range streams {
			if !p.wasCut() {
				left++
				close(p.cut)
			} else if left > 0 {
				t.Errorf("stream %d was cut before an older one", i)
			}
		}
		if held := left * stuckCost; held > limit || held < limit*3/4 {
			t.Errorf("%d streams are left, with %d bytes", left, held)
		}
		close(login.cut)
		login.Close()
		reading.Close()
		if synctest.Wait(); g.sockets() != 0 || g.stuck != (Cost{}) || g.large != 0 || g.moved != 0 {
			t.Errorf("closed streams are still charged: %d, %v", g.sockets(), g.stuck)
		}
	})
}

func TestLargeBuffersPassToBusyStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, data := new(heap).guard(), make([]byte, 2*bulk)
		var streams []*paused
		for i := range maxLarge + 1 {
			p := newPaused(g)
			_, _ = p.Write(io.Discard, data)
			if streams = append(streams, p); p.buffer > sock.SmallBuffer != (i < maxLarge) {
				t.Fatalf("stream %d has %d bytes", i, p.buffer)
			}
		}
		time.Sleep(quiet)
		first, last := streams[0], streams[maxLarge]
		if _, _ = last.Write(io.Discard, data); last.buffer == sock.SmallBuffer || first.buffer != sock.SmallBuffer {
			t.Errorf("the busy stream has %d bytes, and the quiet one %d", last.buffer, first.buffer)
		}
	})
}

func TestStreamsThatAllMoveAtOnceAreCutToFit(t *testing.T) {
	for pause, allFit := range map[time.Duration]bool{0: false, quiet / 10: true} {
		synctest.Test(t, func(t *testing.T) {
			g, cut := new(heap).guard(), 0
			for range 500 {
				if _, err := newPaused(g).Write(io.Discard, make([]byte, 2*bulk)); err != nil {
					cut++
				}
				time.Sleep(pause)
			}
			if cut == 0 != allFit || cut > 300 {
				t.Errorf("%s apart, %d were cut", pause, cut)
			}
		})
	}
}

func TestCheapStreamsAreBoundedInNumber(t *testing.T) {
	g := new(heap).guard()
	for !errors.Is(g.Admit(), ErrShort) && g.open.Load() < 10_000 {
		newPaused(g)
	}
	if got, want := g.open.Load(), g.limit/streamShare; got != want {
		t.Errorf("it took %d streams, not %d", got, want)
	}
}
