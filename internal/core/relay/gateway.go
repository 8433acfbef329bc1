package relay

import (
	"net"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
)

// awaitTarget is how long a target behind the gateway may take nothing from a
// client that has left. A slowTarget opens its TCP window about once a second.
const awaitTarget = 2 * time.Second

// windowed is a stream between a sidecar and the gateway.
type windowed interface {
	sock.Roomy
	// Progress changes when the far end takes data. It is not known while the way there is to blame.
	Progress() (taken int64, known bool)
}

func windowOf(conn net.Conn) windowed {
	w, _ := sock.Unwrap(conn).(windowed)
	return w
}

// Room implements [sock.Roomy].
func (r toFar) Room() int {
	w := windowOf(r.far.Conn)
	if w == nil {
		return 0
	}
	r.startSending(0)
	defer r.sending.Store(false)
	return w.Room()
}

// Room implements [sock.Roomy].
func (r toClient) Room() int {
	w := windowOf(r.client.Conn)
	if w == nil {
		return 0
	}
	r.delivering.Store(true)
	defer r.delivering.Store(false)
	return w.Room()
}

// sendingWatch says how often a write that waits is looked at, and how long it may once its client has left.
func (r *relay) sendingWatch() (every, limit time.Duration) {
	if windowOf(r.far.Conn) != nil {
		return tick, awaitTarget
	}
	return awaitMore, awaitReply
}

// progressed reports whether the far end may have taken something since the last call. It runs with mu held.
func (r *relay) progressed() bool {
	before, known := r.movedAtCheck, true
	if w := windowOf(r.far.Conn); w != nil {
		r.movedAtCheck, known = w.Progress()
	} else {
		r.movedAtCheck = r.moved.Load()
	}
	return !known || r.movedAtCheck != before
}
