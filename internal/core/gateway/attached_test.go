package gateway

import (
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/core/fault"
)

// fork is OpenShift's server, which picks one of a name's links at random. Upstream's builds cannot show that.
// It has no agent, and two gateways, of which the first is frozen.
type fork struct {
	delay   time.Duration // of each dial
	ids     [2]mux.ID
	gateway mux.Server

	mu      sync.Mutex
	rng     *rand.Rand
	tickets []string
	// stranded counts the dials that the frozen gateway was given. alone leaves the other out.
	stranded int
	alone    bool
}

func (f *fork) connect(ctx context.Context, address string, hop fault.Hop) (net.Conn, error) {
	name, _, _ := net.SplitHostPort(address)
	time.Sleep(f.delay)
	f.mu.Lock()
	ticketed := slices.Contains(f.tickets, name)
	links := slices.DeleteFunc(slices.Clone(f.ids[:]), func(id mux.ID) bool { return name != id.Door() && !slices.Contains(id.SharedDoors(), name) })
	if f.alone {
		links = slices.DeleteFunc(links, func(id mux.ID) bool { return id != f.ids[0] })
	}
	frozen, ticket := len(links) > 0 && links[f.rng.IntN(len(links))] == f.ids[0], f.ids[1].NewTicket()
	f.tickets = append(f.tickets, ticket.Name())
	if frozen {
		f.stranded++
	}
	f.mu.Unlock()
	near, far := pipe.New()
	switch {
	case ticketed:
		go func() { _, _, _ = f.gateway.Attach(far) }()
	case hop != fault.Gateway:
		return nil, fault.New(fault.Konnectivity, fault.NoAgent, nil)
	case len(links) == 0:
		return nil, fault.New(fault.Gateway, fault.Unreachable, nil)
	case frozen:
		<-ctx.Done()
		return nil, ctx.Err()
	default:
		_, _ = far.Write(ticket.Bytes())
	}
	return near, nil
}

func onFork(t *testing.T, seed uint64, delay time.Duration, test func(*world, *fork)) {
	synctest.Test(t, func(t *testing.T) {
		w, f := &world{T: t}, &fork{delay: delay, rng: rand.New(rand.NewPCG(seed, 0))}
		f.ids = [2]mux.ID{{byte(seed)}, {byte(seed) ^ byte(1+f.rng.IntN(255))}}
		f.gateway = mux.Server{Budget: newBudget(), Admit: admitAll, MaxSessions: 16, Wide: true, Accept: w.accept}
		w.setUp(Address{Attached: true}, f.connect)
		test(w, f)
		w.Pool.Close()
		time.Sleep(time.Hour)
	})
}

func TestAFrozenGatewayIsPassedWhereTheServerPicksAtRandom(t *testing.T) {
	for seed := range uint64(300) {
		onFork(t, seed, roundTrip, func(w *world, _ *fork) { _ = w.open(true, 3*time.Second).Close() })
	}
}

func TestSparseLoginsToADistantGatewayUseIt(t *testing.T) {
	onFork(t, 1, 3*150*time.Millisecond, func(w *world, _ *fork) {
		w.Pool.KeepOpen()
		for range 4 {
			time.Sleep(36 * time.Second)
			_ = w.open(true, 0).Close()
		}
	})
}

func TestALoneFrozenGatewayIsGivenFewDials(t *testing.T) {
	for seed := range uint64(20) {
		onFork(t, seed, roundTrip, func(w *world, f *fork) {
			f.alone = true
			w.Pool.KeepOpen()
			for start := time.Now(); time.Since(start) < 65*time.Second; time.Sleep(time.Second) {
				_, _ = w.connect(w.Context(), "a.test")
			}
			f.mu.Lock()
			f.alone = false
			stranded := f.stranded
			f.mu.Unlock()
			if stranded > 10 {
				t.Errorf("%d dials are left in the server", stranded)
			}
			time.Sleep(maxRest * 5 / 4)
			_ = w.open(true, roundTrip).Close()
		})
	}
}
