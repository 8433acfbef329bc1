package memory

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// limit is where the guard of these tests begins to refuse.
const limit = 26 << 20

type heap struct{ live, garbage, collections atomic.Int64 }

func (h *heap) guard() *Guard {
	g := NewGuard(limit / 13 * 16)
	g.makeRoom = func(int64) {}
	g.inUse = func() int64 { return h.live.Load() + h.garbage.Load() }
	g.collect = func() {
		h.garbage.Store(0)
		h.collections.Add(1)
	}
	return g
}

func TestOnlyLiveMemoryRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := new(heap)
		g := h.guard()
		if h.garbage.Store(2 * limit); g.Check() != nil {
			t.Error("it refused for garbage")
		}
		h.live.Store(limit)
		for range 1000 {
			if time.Sleep(time.Millisecond); !errors.Is(g.Check(), ErrShort) {
				t.Fatal("it admitted work at its limit")
			}
		}
		h.garbage.Store(h.live.Swap(0))
		if time.Sleep(minPause); g.Check() != nil || h.collections.Load() > 13 {
			t.Errorf("with room again: %v, after %d collections", g.Check(), h.collections.Load())
		}
	})
}

func TestABurstGetsAllThatFitsAndNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const streamCost = 24 << 10
		h := new(heap)
		g := h.guard()
		var wg sync.WaitGroup
		for range 4000 {
			wg.Go(func() {
				if g.Reserve(t.Context()) == nil {
					time.Sleep(20 * time.Millisecond)
					h.live.Add(streamCost)
					g.Release()
				}
			})
		}
		if wg.Wait(); h.live.Load() < limit*15/16 || h.live.Load() > limit+dialCost || g.reserved.Load() != 0 {
			t.Errorf("%d bytes are live, and %d reserved", h.live.Load(), g.reserved.Load())
		}
	})
}

func TestTheWaitForOtherDialsEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := new(heap).guard()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		dials := 0
		for g.Reserve(ctx) == nil {
			dials++
		}
		if dials != limit/dialCost {
			t.Errorf("%d dials were admitted", dials)
		}
	})
}

func TestItSeesTheRuntimesMemory(t *testing.T) {
	g := NewGuard(64 << 20)
	held := make([]byte, 64<<20)
	if g.Check() == nil {
		t.Error("it admitted work at its limit")
	}
	runtime.KeepAlive(held)
	if g.shortUntil = time.Now(); g.Check() != nil {
		t.Error("it refused with room again")
	}
}
