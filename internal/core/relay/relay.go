// Package relay carries a client's stream to the far end and back.
//
// Konnectivity and HTTP proxies have no half-close: an EOF ends both
// directions. So a client's FIN is held back while a reply may still come.
package relay

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
)

// How long a half-closed stream may be silent.
const (
	tick = 500 * time.Millisecond
	// awaitReply applies while the client's last bytes are unanswered.
	awaitReply = 30 * time.Second
	// awaitMore applies to a reply that came after the FIN and may have more
	// parts. It is short because the far end may be waiting for that FIN.
	awaitMore = 3 * time.Second
)

// safeTail is how many unanswered bytes surely fit a target's socket buffer.
// The agent drops what it has not yet written when a stream is closed.
const safeTail = 64 << 10

// The ways a stream ends badly, besides ErrStalled.
var (
	ErrClientGone = errors.New("the client reset the connection")
	ErrBroken     = errors.New("the stream broke")
)

// Observer follows one stream.
type Observer interface {
	// Sent is given bytes that went to the far end; it must not keep them.
	Sent(p []byte)
	// Received counts bytes that went to the client.
	Received(n int)
	// Ended is called once, last, when both connections are closed.
	Ended(err error)
}

type relay struct {
	client *Client
	far    io.ReadWriteCloser
	watch  Observer

	moved      atomic.Int64 // bytes in both directions
	unanswered atomic.Int64 // bytes sent since the far end last spoke
	answered   atomic.Bool  // the far end has spoken
	delivering atomic.Bool  // a write to the client is under way
	farDeaf    atomic.Bool  // the far end takes no more
	isTLS      atomic.Bool  // the client began with a TLS handshake
	running    atomic.Int32

	mu                 sync.Mutex
	clientDone, halved bool // the client sent FIN; it was passed on
	farDone, closed    bool
	err                error
	timer              *time.Timer
	movedAtFIN, seen   int64
	quiet              time.Duration
}

// Start relays between client and far, and closes both. It returns at once:
// the caller's stack, grown by handshakes, need not live as long as the stream.
func Start(client *Client, far io.ReadWriteCloser, watch Observer) {
	r := &relay{client: client, far: far, watch: watch}
	r.running.Store(2)
	go r.down()
	go r.up()
}

type toFar struct{ *relay }

// Write drops what the far end no longer takes. Failing here would reset the
// client and destroy a reply that is still on its way.
func (r toFar) Write(p []byte) (int, error) {
	if r.farDeaf.Load() {
		return len(p), nil
	}
	const recordHandshake = 22
	if r.moved.Load() == 0 && len(p) > 0 && p[0] == recordHandshake {
		r.isTLS.Store(true)
	}
	r.unanswered.Add(int64(len(p)))
	n, err := r.far.Write(p)
	r.moved.Add(int64(n))
	r.watch.Sent(p[:n])
	if err != nil {
		r.farDeaf.Store(true)
	}
	return len(p), nil
}

type toClient struct{ *relay }

func (r toClient) Write(p []byte) (int, error) {
	r.unanswered.Store(0)
	r.answered.Store(true)
	r.delivering.Store(true)
	n, err := r.client.Write(p)
	r.moved.Add(int64(n))
	r.delivering.Store(false)
	r.watch.Received(n)
	if err != nil {
		err = ErrClientGone
	}
	return n, err
}

func (r *relay) up() {
	defer r.leave()
	_, err := r.client.WriteTo(toFar{r})
	halved := err == nil && sock.CloseWrite(r.far)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.clientDone, r.halved, r.movedAtFIN = true, halved, r.moved.Load()
	switch {
	case err != nil:
		r.close(ErrClientGone)
	case r.farDone, r.unanswered.Load() == 0 && r.client.Peer().Gone:
		r.close(nil)
	default:
		r.startClock()
	}
}

func (r *relay) down() {
	defer r.leave()
	_, err := sock.Copy(toClient{r}, r.far)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.farDone = true
	switch {
	case errors.Is(err, ErrClientGone):
		r.close(err)
	case err != nil:
		r.close(errors.Join(ErrBroken, err))
	case r.clientDone || r.client.CloseWrite() != nil:
		r.close(nil)
	default:
		if _, canHalve := r.far.(interface{ CloseWrite() error }); !canHalve {
			r.farDeaf.Store(true)
			_ = r.far.Close()
		}
		r.startClock()
	}
}

// startClock, check, patience and close run with mu held.
func (r *relay) startClock() {
	if r.closed {
		return
	}
	r.seen = r.moved.Load()
	r.timer = time.AfterFunc(tick, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.check()
	})
}

func (r *relay) check() {
	if r.closed {
		return
	}
	r.quiet += tick
	if moved := r.moved.Load(); moved != r.seen || r.delivering.Load() {
		r.seen, r.quiet = moved, 0
	}
	if r.quiet >= r.patience() {
		r.close(nil)
		return
	}
	r.timer.Reset(tick)
}

func (r *relay) patience() time.Duration {
	unanswered := r.unanswered.Load()
	switch {
	case r.farDone && r.farDeaf.Load() && sock.Undelivered(r.client.Conn) == 0:
		return awaitMore
	case r.farDone, unanswered > safeTail:
		return awaitReply
	case r.client.Peer().Gone:
		return tick
	case r.halved, unanswered > 0:
		return awaitReply
	case r.isTLS.Load():
		// Session tickets look like a reply, and a TLS server never waits for a FIN.
		return awaitReply
	case r.moved.Load() != r.movedAtFIN, !r.answered.Load():
		return awaitMore
	}
	return tick
}

func (r *relay) close(err error) {
	if r.closed {
		return
	}
	r.closed, r.err = true, err
	if r.timer != nil {
		r.timer.Stop()
	}
	if err != nil {
		r.client.Reset()
	} else {
		_ = r.client.Close()
	}
	_ = r.far.Close()
}

func (r *relay) leave() {
	if r.running.Add(-1) > 0 {
		return
	}
	r.mu.Lock()
	err := r.err
	r.mu.Unlock()
	if r.client.stalled.Load() {
		err = ErrStalled // whichever direction met the reset first
	}
	r.watch.Ended(err)
}
