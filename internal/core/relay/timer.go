package relay

import (
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/core/fault"
)

// How long a stream that one side has ended may be silent.
const (
	tick = 500 * time.Millisecond
	// awaitReply applies while the client's last bytes are unanswered.
	awaitReply = 30 * time.Second
	// awaitMore applies to a reply that came after the FIN and may have more
	// parts. It is short because the far end may be waiting for that FIN.
	awaitMore = 3 * time.Second
	// awaitDial is added for a dial that has not ended, since the client's bytes wait for that.
	awaitDial = 7 * time.Second
	forever   = time.Duration(1<<63 - 1)
)

const (
	// safeTail is how many unanswered bytes surely fit a target's socket buffer.
	// The agent drops what it has not yet written when a stream is closed.
	safeTail = 64 << 10
	// A longer tail is given time to reach a target that reads slowTarget bytes a
	// second. The buffers on the way hold about maxTail.
	slowTarget = 100_000
	maxTail    = 16 << 20
)

// startTimer and limit run with mu held.
func (r *relay) startTimer() {
	r.quiet = 0
	if r.closed || r.timer != nil {
		return
	}
	r.seen = r.moved.Load()
	r.timer = time.AfterFunc(tick, r.check)
}

func (r *relay) check() {
	r.mu.Lock()
	defer r.unlock()
	if r.closed {
		return
	}
	r.quiet += tick
	r.ending += tick
	// A target may pause for any time. What is left in the socket of one that has died, the kernel gives up.
	queued := r.clientDone && r.dropped.Load() == 0 && sock.Undelivered(r.far.Conn) > 0 && !sock.WasReset(r.far.Conn)
	dialling := r.ending < awaitDial && r.far.Info().State == dial.Dialling
	moved := r.moved.Load()
	if moved != r.seen || queued || dialling || r.client.in.waiting() {
		r.seen = moved
		r.quiet = 0
	}
	if r.clientDone && !r.finPassed && r.dropped.Load() == 0 {
		r.finPassed = r.passFIN() // the dial may have ended on another path
	}
	if limit, failure := r.limit(); r.quiet >= limit {
		r.close(failure)
	} else {
		r.timer.Reset(tick)
	}
}

// limit returns how long the stream may be silent, and how it then ends. It
// ends in good order only if no byte can be lost by that.
func (r *relay) limit() (time.Duration, *fault.Error) {
	dropped, unanswered, peer := r.dropped.Load(), r.unanswered.Load(), r.client.Peer()
	undelivered := !peer.Gone && sock.Undelivered(r.client.Conn) > 0
	switch {
	case dropped > LastWords && (!r.farDone || undelivered):
		return awaitReply, fault.New(fault.Target, fault.Broken, errWriteClosed)
	case dropped > LastWords:
		return tick, fault.New(fault.Target, fault.Broken, errWriteClosed)
	case r.farDone && undelivered:
		return forever, nil
	case r.farDone && dropped > 0:
		return awaitMore, fault.New(fault.Target, fault.Broken, errWriteClosed)
	case r.farDone:
		return awaitMore, nil
	case r.finPassed && !peer.Gone:
		return forever, nil
	case !r.finPassed && unanswered > safeTail:
		limit := awaitReply + time.Duration(min(unanswered, maxTail)/slowTarget)*time.Second
		const text = "the target did not answer an upload within %s of its end, and may not have read it all"
		return limit, fault.Newf(fault.Kegress, fault.Timeout, text, limit)
	case peer.Gone:
		return tick, nil
	case undelivered:
		return forever, nil
	}
	limit := r.replyLimit()
	if !peer.Known && limit == tick {
		return limit, fault.Newf(fault.Client, fault.Canceled, "the client closed or half-closed, and the path has no half-close")
	}
	const text = "the path has no half-close, and the target was silent for %s after the client's"
	return limit, fault.Newf(fault.Kegress, fault.Timeout, text, limit)
}

func (r *relay) replyLimit() time.Duration {
	switch {
	case r.unanswered.Load() > 0:
		return awaitReply
	case r.client.isTLS.Load():
		// Session tickets look like a reply, and a TLS server never waits for a FIN.
		return awaitReply
	case r.moved.Load() != r.movedAtFIN, !r.answered.Load():
		return awaitMore
	}
	return tick
}

// watchForReset looks for the client's reset, which nobody would read while
// the far end takes nothing. A write can wait only if it fills the buffers.
func (r *relay) watchForReset(size int) {
	if r.moved.Load()+int64(size) >= safeTail && !r.watching.Load() && !r.watching.Swap(true) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !r.closed {
			r.resetWatch = time.AfterFunc(tick, r.checkReset)
		}
	}
}

func (r *relay) checkReset() {
	r.mu.Lock()
	defer r.unlock()
	r.watching.Store(false)
	switch {
	case r.closed || !r.client.out.waiting():
	case !r.farDone && sock.WasReset(r.client.Conn):
		r.close(ErrClientGone)
	case !r.watching.Swap(true):
		r.resetWatch.Reset(tick)
	}
}
