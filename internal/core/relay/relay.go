// Package relay carries a client's stream to the far end and back.
//
// Where the path has a half-close, a stream is ordinary TCP. Konnectivity and
// HTTP proxies have none: an EOF ends both directions. There a client's FIN is
// held back while a reply may still come; see timer.go.
package relay

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
)

// LastWords is how much a client may send to a far end that has closed, with
// nothing lost: a TLS close_notify, an LDAP unbind, an HTTP/2 GOAWAY.
const LastWords = 128

var errWriteClosed = errors.New("the far end closed while the client was sending")

// Observer follows one stream.
type Observer interface {
	// Sent is given bytes that went to the far end; it must not keep them.
	Sent(p []byte)
	// Received counts bytes that went to the client.
	Received(n int)
	// Ended is called once, last, when both connections are closed.
	Ended(failure *fault.Error)
}

type relay struct {
	client   *Client
	far      path.Conn
	observer Observer

	moved       atomic.Int64 // bytes in both directions
	unanswered  atomic.Int64 // bytes sent since the far end last spoke
	dropped     atomic.Int64 // bytes that the far end no longer took
	refused     atomic.Int64 // bytes that the client no longer took
	answered    atomic.Bool  // the far end has spoken
	watching    atomic.Bool  // resetWatch is due
	writeClosed atomic.Bool  // the far end takes no more

	mu                    sync.Mutex
	clientDone, finPassed bool // nothing more is read from the client; its FIN went to the far end
	farDone, closed       bool
	running               int // of the two directions and the close
	failure               *fault.Error
	timer, resetWatch     *time.Timer
	movedAtFIN, seen      int64
	quiet, ending         time.Duration // since the last byte, and since one side ended
}

// Start relays between client and far, and closes both. It returns at once:
// the caller's stack, grown by handshakes, need not live as long as the stream.
func Start(client *Client, far path.Conn, observer Observer) {
	client.HoldsUp(far)
	ResetIfKilled(far)
	r := &relay{client: client, far: far, observer: observer, running: 3}
	client.handOver(func(error) { go r.abort() })
	go r.down()
	go r.up()
}

// ResetIfKilled has far's target see a reset if the process dies, once far is connected. Plain Konnectivity passes on none.
func ResetIfKilled(far path.Conn) {
	if info := far.Info(); !info.SharedQueue && info.State == dial.Connected {
		sock.ResetIfKilled(far.Conn)
	}
}

func (r *relay) abort() {
	r.mu.Lock()
	defer r.unlock()
	r.close(ErrClientGone)
}

type toFar struct{ *relay }

func (r toFar) Write(p []byte) (int, error) {
	var n int
	if !r.writeClosed.Load() {
		const recordHandshake = 22
		if r.moved.Load() == 0 && len(p) > 0 && p[0] == recordHandshake {
			r.client.isTLS.Store(true)
		}
		r.unanswered.Add(int64(len(p)))
		var err error
		r.watchForReset(len(p))
		n, err = r.client.Send(r.far.Conn, p)
		r.moved.Add(int64(n))
		r.observer.Sent(p[:n])
		if err != nil {
			r.writeClosed.Store(true)
		}
	}
	if n < len(p) && r.dropped.Add(int64(len(p)-n)) > LastWords {
		return n, errWriteClosed
	}
	return len(p), nil
}

func (r toFar) Room() int {
	r.watchForReset(0)
	return r.client.SendRoom(r.far.Conn)
}

type toClient struct{ *relay }

func (r toClient) Room() int { return r.client.Room() }

func (r toClient) Write(p []byte) (int, error) {
	r.unanswered.Store(0)
	r.answered.Store(true)
	n, err := r.client.Write(p)
	r.moved.Add(int64(n))
	r.observer.Received(n)
	switch {
	case err == nil:
		return n, nil
	case r.isGoodbye(len(p)-n, err):
		return len(p), nil
	}
	return n, ErrClientGone
}

// isGoodbye reports whether bytes that the client refused may be the far end's
// close_notify. TCP takes those after a close, but a Unix socket fails at once.
func (r toClient) isGoodbye(refused int, err error) bool {
	return r.client.isTLS.Load() && errors.Is(err, syscall.EPIPE) && r.client.LocalAddr().Network() == "unix" &&
		r.refused.Add(int64(refused)) <= LastWords
}

func (r *relay) up() {
	_, err := r.client.WriteTo(toFar{r})
	passed := err == nil && r.passFIN()
	r.mu.Lock()
	defer r.unlock()
	r.running--
	r.clientDone = true
	r.finPassed = passed
	r.movedAtFIN = r.moved.Load()
	switch {
	case errors.Is(err, errWriteClosed):
		r.startTimer() // a reset now could destroy a reply that is on its way
	case err != nil:
		r.close(ErrClientGone)
	case r.farDone, !passed && r.unanswered.Load() == 0 && r.client.Peer().Gone:
		r.close(nil)
	default:
		r.startTimer()
	}
}

func (r *relay) passFIN() bool {
	return r.far.Info().HalfClose && sock.CloseWrite(r.far.Conn)
}

func (r *relay) down() {
	if r.far.Info().State == dial.Dialling && dial.Wait(context.Background(), r.far.Conn) == nil {
		ResetIfKilled(r.far) // the dial may have ended on a fallback
	}
	_, err := sock.Copy(toClient{r}, r.far.Conn)
	r.client.releaseHeld(false)
	if err != nil && !errors.Is(err, ErrClientGone) {
		r.client.awaitDelivery()
	}
	r.mu.Lock()
	defer r.unlock()
	r.running--
	r.farDone = true
	switch info := r.far.Info(); {
	case err != nil:
		r.close(fault.Blame(err, info.Hop, fault.Broken))
	case r.dropped.Load() > LastWords:
		r.startTimer()
	case info.HalfClose && r.writeClosed.Load():
		// The write has met the reset, and left this read an EOF.
		r.close(fault.New(info.Hop, fault.Broken, errWriteClosed))
	case r.clientDone || !sock.CloseWrite(r.client.Conn):
		r.close(nil)
	case !info.HalfClose:
		r.writeClosed.Store(true)
		r.client.CloseFar(r.far.Conn)
		r.startTimer()
	}
}

// close runs with mu held. A failure resets both sides.
func (r *relay) close(failure *fault.Error) {
	if r.closed {
		return
	}
	r.running--
	r.closed = true
	r.failure = failure
	if r.timer != nil {
		r.timer.Stop()
	}
	if r.resetWatch != nil {
		r.resetWatch.Stop()
	}
	if failure == nil {
		_ = r.client.Close()
	} else {
		r.client.Reset()
	}
	// Plain Konnectivity passes on no reset, and one would only drop what it has yet to deliver.
	if failure != nil && !r.far.Info().SharedQueue {
		sock.Reset(r.far.Conn)
	}
	r.client.CloseFar(r.far.Conn)
}

// unlock releases mu, and reports the end if this was the last thing to happen.
func (r *relay) unlock() {
	ended := r.running == 0
	if ended {
		r.running--
	}
	r.mu.Unlock()
	if ended {
		r.observer.Ended(r.client.Blame(r.failure))
	}
}
