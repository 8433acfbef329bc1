package mux

import "time"

// What is on its way queues ahead of every other stream on the agent. And if the
// peer is lost, all of it must fit the buffers before that peer, or the agent freezes.
const (
	minFlight = 32 << 10
	// firstFlight is for a socket that has yet to grow with its traffic.
	firstFlight = 64 << 10
	// maxFlight fits the agent's queue for a gateway: 150 packets.
	maxFlight = 1 << 20
	// maxInbound fits the server's socket for a sidecar, which grows least on a busy node (format.md), and a gRPC stream's window.
	maxInbound = 160 << 10
	// ownFlight is what a session may have on its way without a loan.
	ownFlight = 320 << 10
	// wideFlight is for a transport that has a link of its own, and so can hold up nobody. All that exceeds
	// ownFlight would wait in kube-apiserver's pod if the sidecar were lost, so maxFlying bounds the sum.
	wideFlight = 8 << 20
	maxFlying  = 16 << 20
	// strandedFor is how long a server keeps that, until TCP gives the sidecar up.
	strandedFor = 16 * time.Minute
	// slack is the queue that is allowed beyond one more round trip. On a short
	// link, bulk waits about so long for the CPUs along its way.
	slack = 12 * time.Millisecond
)

// flight bounds the bytes that a transport has sent and the peer has not
// acknowledged. Once a round trip it moves the bound to what the link needs.
type flight struct {
	limit, most int
	// base is the round trip without a queue of this transport's making, and latest the last one.
	base, latest time.Duration

	// The round that is being timed, if began is set. It ends with the answer for offset end.
	began time.Time
	end   uint64
	load  int // on its way as it began
	// limited is set if data has waited for the limit since the last round.
	limited bool
}

func (f *flight) asked(now time.Time, offset uint64, load int) {
	if f.began.IsZero() {
		f.began, f.end, f.load = now, offset, load
	}
}

func (f *flight) answered(now time.Time, offset uint64) {
	if f.began.IsZero() || offset < f.end {
		return
	}
	f.latest, f.began = max(now.Sub(f.began), time.Microsecond), time.Time{}
	if f.base == 0 || f.latest < f.base || f.limit == minFlight && f.latest > f.target() {
		f.base = f.latest // at the smallest limit, a delay is the link's or another sender's
	}
	switch fit := float64(f.target()) / float64(f.latest); {
	case fit > 1 && f.limited:
		f.limit = min(int(float64(f.limit)*min(fit, 2)), f.most)
	case fit < 1 && f.load >= minFlight:
		f.limit = max(int(float64(f.limit)*max(fit, 0.75)), minFlight)
	}
	f.limited = false
}

func (f *flight) target() time.Duration { return 2*f.base + slack }
