//go:build guest

package guest

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/container"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/pressure"
)

var smallSidecars = []struct {
	name string
	layout
}{
	{"plain", layout{lab.HTTPConnect, 1, container.SmallLimit, 0, few}},
	{"grpc", layout{lab.GRPC, 1, container.SmallLimit, 0, few}},
	{"attached", layout{lab.HTTPConnect, 1, container.SmallLimit, container.GatewayLimit, few}},
}

// dialsAtOnce keeps each dial within its timeout, on one slow processor.
const dialsAtOnce = 50

func TestTenTimesTooMany(t *testing.T) {
	for _, small := range smallSidecars {
		eachTraffic(t, small.name, small.layout, func(t *testing.T, n *node) []stream {
			room := container.SidecarClients(n.sidecarLimit, n.mode)
			streams := n.offer(t, 10*room, 10*room)
			n.wantAdmitted(t, streams, room)
			return streams
		})
	}
	smallGateway := layout{lab.HTTPConnect, 1, container.SidecarLimit, container.SmallLimit, few}
	eachTraffic(t, "gateway", smallGateway, func(t *testing.T, n *node) []stream {
		room := container.GatewayStreams(n.gatewayLimit)
		streams := n.offer(t, 10*room, dialsAtOnce)
		if len(streams) != 10*room {
			t.Errorf("%d were admitted, though plain Konnectivity has room for the rest", len(streams))
		}
		carried := byGateway(streams)
		least := room - container.SessionStreams*n.sessions(t)
		if len(carried) < least || len(carried) == len(streams) {
			t.Errorf("the gateway took %d, want at least %d, and not all", len(carried), least)
		}
		return carried
	})
}

func TestAsManyAsPromised(t *testing.T) {
	const sidecarsToFillAGateway = container.GatewayPromise / container.SidecarPromise
	admitsAll := func(t *testing.T, n *node) []stream {
		promised := n.sidecars * container.SidecarPromise
		streams := n.offer(t, promised, dialsAtOnce)
		n.wantAdmitted(t, streams, promised)
		return streams
	}
	eachTraffic(t, "plain", layout{lab.HTTPConnect, 1, container.SidecarLimit, 0, thousands}, admitsAll)
	eachTraffic(t, "attached", layout{lab.HTTPConnect, 1, container.SidecarLimit, container.GatewayLimit, thousands}, admitsAll)
	eachTraffic(t, "gateway", layout{lab.HTTPConnect, sidecarsToFillAGateway, container.SidecarLimit, container.GatewayLimit, thousands}, admitsAll)
}

func TestABurstOfLogins(t *testing.T) {
	const logins = 800
	for _, small := range smallSidecars {
		t.Run(small.name, func(t *testing.T) {
			n := startNode(t, small.layout, "")
			login := client.Visit{Protocol: client.HTTPS, Target: n.loginAddress, Roots: n.lab.OriginCA.Pool, Timeout: pressure.BurstTimeout}
			var underWay atomic.Int64
			atOnce := make([]int64, logins)
			start := time.Now()
			labtest.All(t, "logins", logins, 2*time.Second/logins, func(i int) error {
				atOnce[i] = underWay.Add(1)
				defer underWay.Add(-1)
				return login.Through(client.SOCKS5, n.endpoints[0].Address)
			})
			most := int(slices.Max(atOnce))
			t.Logf("%d were under way at once, and the last ended after %.1f s", most, time.Since(start).Seconds())
			if most <= container.SidecarClients(n.sidecarLimit, n.mode) {
				t.Error("the sidecar was never full, so this shows nothing")
			}
		})
	}
}

// eachTraffic runs each kind on a new node, over the streams that open returns.
func eachTraffic(t *testing.T, name string, shape layout, open func(*testing.T, *node) []stream) {
	t.Run(name, func(t *testing.T) {
		for _, traffic := range traffics {
			t.Run(traffic.name, func(t *testing.T) {
				n := startNode(t, shape, traffic.sidecarFlags)
				streams := open(t, n)
				traffic.run(t, n, streams)
				stillWork(t, streams)
			})
		}
	})
}

// offer deals streams out to the sidecars, and returns those that are admitted. The others must be refused as overloaded.
func (n *node) offer(t *testing.T, count, atOnce int) []stream {
	var mu sync.Mutex
	var admitted []stream
	turns := make(chan struct{}, atOnce)
	labtest.All(t, "requests for a stream", count, 0, func(i int) error {
		turns <- struct{}{}
		defer func() { <-turns }()
		s, err := n.target.open(t, n.endpoints[i%n.sidecars].Address)
		if pressure.Overloaded(err) {
			return nil
		}
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		admitted = append(admitted, s)
		return nil
	})
	t.Logf("%d of %d were admitted, %d of them by the gateway", len(admitted), count, len(byGateway(admitted)))
	return admitted
}

// wantAdmitted also requires that a gateway, if there is one, carries them all.
func (n *node) wantAdmitted(t *testing.T, streams []stream, want int) {
	if len(streams) != want {
		t.Errorf("%d were admitted, want %d", len(streams), want)
	}
	plain := len(streams) - len(byGateway(streams))
	if n.gatewayLimit > 0 && plain > 0 {
		t.Errorf("%d went by plain Konnectivity", plain)
	}
}

func byGateway(streams []stream) []stream {
	return slices.DeleteFunc(slices.Clone(streams), func(s stream) bool { return !s.byGateway })
}
