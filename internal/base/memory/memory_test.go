package memory

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTheSharesAddUpToTheLimit(t *testing.T) {
	for cost, perMiB := range map[Cost]float64{SidecarStream: 4.0 / 3, GRPCStream: 1, GatewayStream: 9.0 / 4} {
		for _, limit := range []int64{56, 64, 100, 256, 800, 2048, 65536} {
			b := NewBudget(cost)
			b.SetLimit(limit * mib)
			lendable := b.Sockets.Size() + b.Sessions.Size() + b.Buffers.Size() + b.Heads.Size()
			worst := program + b.Places()*(cost.Kernel+cost.Heap) + lendable
			if worst > limit*mib || b.Places() < int64(float64(limit-24)*perMiB) {
				t.Errorf("%+v in %d MiB: %d places, and %d MiB at worst", cost, limit, b.Places(), worst/mib)
			}
			if heap := program - code + b.Places()*cost.Heap + lendable - b.Sockets.Size(); b.HeapLimit() < heap {
				t.Errorf("%+v in %d MiB: Go may hold %d bytes, and needs %d", cost, limit, b.HeapLimit(), heap)
			}
		}
	}
}

// full returns a budget whose places are all taken.
func full() (b *Budget, taken []*Place) {
	b = NewBudget(SidecarStream)
	b.SetLimit(64 * mib)
	for {
		place, err := b.Admit()
		if err != nil {
			return b, taken
		}
		taken = append(taken, place)
	}
}

func TestAResizeCutsNothing(t *testing.T) {
	b, taken := full()
	b.SetLimit(32 * mib)
	for _, place := range taken[b.Places():] {
		place.Release()
	}
	if _, err := b.Admit(); err == nil || !strings.Contains(err.Error(), "32 MiB has room for 10 streams") {
		t.Errorf("with as many as the new limit admits: %v", err)
	}
	b.SetLimit(0)
	if _, err := b.Admit(); err != nil {
		t.Errorf("with no limit: %v", err)
	}
}

func TestAClientWaitsOnlyWhileStreamsEnd(t *testing.T) {
	for _, c := range []struct {
		ending, admitted int
		refusedAfter     time.Duration
	}{
		{0, 0, noneEnding},
		{3, 3, 3*900*time.Millisecond + noneEnding},
		{50, 33, MaxWait},
	} {
		synctest.Test(t, func(t *testing.T) {
			b, taken := full()
			taken[len(taken)-1].Release()
			_, _ = b.Await(t.Context(), nil)
			for i, place := range taken[:c.ending] {
				defer time.AfterFunc(time.Duration(i+1)*900*time.Millisecond, place.Release).Stop()
			}
			start := time.Now()
			admitted := 0
			for range 100 {
				if _, err := b.Await(t.Context(), func() time.Duration { return time.Since(start) }); err == nil {
					admitted++
				}
			}
			if took := time.Since(start); admitted != c.admitted || took != c.refusedAfter {
				t.Errorf("%+v: %d were admitted, and the last was refused after %s", c, admitted, took)
			}
		})
	}
}

// gRPC mode has the fewest places. At 200 ms, a login takes under a second, and a sidecar's first ones some seconds.
func TestABurstOfSlowLoginsIsAdmitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(GRPCStream)
		b.SetLimit(64 * mib)
		start := time.Now()
		for i := range int64(800) {
			place, err := b.Await(t.Context(), func() time.Duration { return time.Since(start) })
			if err != nil {
				t.Fatalf("login %d, after %s: %v", i, time.Since(start), err)
			}
			takes := time.Second
			if i < b.Places() {
				takes = 4 * time.Second
			}
			defer time.AfterFunc(takes, place.Release).Stop()
		}
	})
}

func TestNobodyWaitsLongerWhenStreamsEndInPairs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, taken := full()
		for i, place := range taken {
			defer time.AfterFunc(time.Duration(i/2)*2*time.Second, place.Release).Stop()
		}
		synctest.Wait()
		start := time.Now()
		for range 250 {
			_, _ = b.Await(t.Context(), func() time.Duration { return time.Since(start) })
		}
		if took := time.Since(start); took != MaxWait {
			t.Errorf("the last of the queue waited for %s", took)
		}
	})
}

func TestAPlaceKeepsItsLoansUntilNobodyHoldsIt(t *testing.T) {
	b, taken := full()
	place := taken[0]
	if place.Borrow(&b.Sockets, b.Sockets.Size()/2+1) || !place.Borrow(&b.Sockets, mib) {
		t.Fatal("it was lent over half of the pool, or nothing")
	}
	release := place.Hold()
	place.Release()
	if _, err := b.Admit(); err == nil || b.Sockets.Lent() != mib {
		t.Errorf("while it is held: %v, with %d bytes lent", err, b.Sockets.Lent())
	}
	release()
	place.Hold()() // too late to count
	_, first := b.Admit()
	_, second := b.Admit()
	if first != nil || second == nil || place.Borrow(&b.Sockets, 1) || b.Sockets.Lent() != 0 {
		t.Errorf("once it is free: %v and %v, with %d bytes lent", first, second, b.Sockets.Lent())
	}
}
