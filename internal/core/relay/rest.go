package relay

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/core/fault"
)

const (
	// longestCall is the most that kube-apiserver waits for a webhook.
	longestCall = 30 * time.Second
	// answerGap tells the end of an answer from a gap in it.
	answerGap = 50 * time.Millisecond
	// unusedAfter is for a connection on which no call comes, to be ended with its answer.
	unusedAfter = 5 * time.Second
)

// EndBetweenCalls is for a drain that lasts until ctx's deadline. A client's pool goes on using its connections meanwhile,
// so the deadline would meet a call on each busy one. If the drain is long enough for a call to finish in either half, its
// last part ends each stream with its next answer. That is for TLS only, which shows a client whether it has had everything.
func EndBetweenCalls(ctx context.Context, clients func() []*Client, reason *fault.Error) (stop func()) {
	deadline, ok := ctx.Deadline()
	if !ok || time.Until(deadline).Round(time.Second) < 2*longestCall {
		return func() {}
	}
	timer := time.AfterFunc(time.Until(deadline)-longestCall, func() {
		for _, c := range clients() {
			if c.isTLS.Load() {
				c.beginLastCall(reason)
			}
		}
	})
	return func() { timer.Stop() }
}

// lastCall holds back the last byte of each write until the next. So the client gets an answer's end and the
// stream's together, and has no moment in which to begin another call.
type lastCall struct {
	reason *fault.Error
	timer  *time.Timer

	mu    sync.Mutex
	held  []byte
	ended bool
}

// ending is the part of a Client that a drain uses.
type ending struct {
	// asked is set while the last bytes were the client's.
	asked atomic.Bool
	last  atomic.Pointer[lastCall]
}

func (c *Client) beginLastCall(reason *fault.Error) {
	last := &lastCall{reason: reason}
	last.mu.Lock()
	defer last.mu.Unlock()
	last.timer = time.AfterFunc(unusedAfter, func() { c.releaseHeld(true) })
	c.last.Store(last)
}

func (c *Client) writeHolding(last *lastCall, p []byte) (int, error) {
	last.mu.Lock()
	defer last.mu.Unlock()
	if last.ended && len(p) > LastWords {
		c.Abort(last.reason)
		return 0, last.reason
	}
	if last.ended || len(p) == 0 {
		return len(p), nil
	}
	end := len(p) - 1
	for _, part := range [][]byte{last.held, p[:end]} {
		if _, err := c.in.write(c.place, c.far, c.Conn, part); err != nil {
			return 0, err
		}
	}
	last.held = []byte{p[end]}
	last.timer.Reset(answerGap)
	return len(p), nil
}

// releaseHeld passes on the byte that is held, and then the stream's end if the client has had its answer.
func (c *Client) releaseHeld(mayEnd bool) {
	last := c.last.Load()
	if last == nil {
		return
	}
	last.mu.Lock()
	defer last.mu.Unlock()
	if mayEnd && last.timer.Stop() { // a write has come first
		last.timer.Reset(answerGap)
		return
	}
	answered := !c.asked.Load() && !c.in.waiting()
	_, isTCP := sock.Unwrap(c.Conn).(*net.TCPConn)
	delivered := sock.Undelivered(c.Conn) == 0 // or a reset would destroy some
	if len(last.held) > 0 {
		_, _ = c.Conn.Write(last.held) // the relay meets the same failure
		last.held = nil
	}
	switch {
	case !mayEnd || !answered || last.ended:
	case isTCP && delivered:
		// Go may hand the connection to a waiting call at once. It makes that call again after a reset, but not after an EOF.
		c.Abort(last.reason)
	default:
		last.ended = sock.CloseWrite(c.Conn)
	}
}
