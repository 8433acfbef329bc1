package attach

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/kegress/kegress/internal/base/mux"
)

// Each look is a connection through the customer's proxy, and some lines in the server's log.
const (
	// While a server is missing, looks are a quarter of that time apart, from minLook to maxLook.
	// They are at most urgentLook apart while sessions wait for any server at all.
	minLook    = 50 * time.Millisecond
	urgentLook = 2500 * time.Millisecond
	maxLook    = 24 * time.Second
	// restingLook is for when all are known. A lone server's successor is up for 70 s before that one stops, and must be found by then.
	restingLook = time.Minute
	loneLook    = 15 * time.Second
	// After a refusal they are refusedLook apart, doubling up to restingLook. A proxy may lock an account that tries more often.
	refusedLook = 10 * time.Second
	// A look that has been silent for lookPatience gets a second beside it, since it may have met a frozen server.
	lookPatience = time.Second
	maxLooks     = 2
)

// refusal is an answer that another look would only get again.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// Refusal marks such an error of [Config.Dial].
func Refusal(err error) error { return refusal{err} }

func (l *Listener) seek() {
	underWay := make(chan struct{}, maxLooks)
	for {
		select {
		case underWay <- struct{}{}:
		case <-l.life.Done():
			return
		}
		looked := make(chan struct{})
		l.running.Go(func() {
			l.noteLook(l.look())
			<-underWay
			close(looked)
		})
		select {
		case <-looked:
		case <-time.After(lookPatience):
		}
		if !l.awaitNextLook() {
			return
		}
	}
}

// awaitNextLook reports false once the Listener is closed.
func (l *Listener) awaitNextLook() bool {
	last := time.Now()
	jitter := 1 + rand.Float64()/4
	for {
		wait := time.Duration(float64(l.pauseAfter(last))*jitter) - time.Since(last)
		if wait <= 0 {
			return l.life.Err() == nil
		}
		select {
		case <-time.After(wait):
		case <-l.news:
		case <-l.life.Done():
			return false
		}
	}
}

// pauseAfter returns how long to wait after a look that was made then.
func (l *Listener) pauseAfter(last time.Time) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	attached := l.attached()
	missing := last.Sub(l.missingSince)
	var pause time.Duration
	switch {
	case attached >= l.count && l.count == 1:
		pause = loneLook
	case attached >= l.count:
		pause = restingLook
	case attached == 0 && missing < mux.MaxPause:
		pause = min(max(missing/4, minLook), urgentLook)
	default:
		pause = min(max(missing/4, minLook), maxLook)
	}
	if l.refusals > 0 {
		pause = max(pause, min(refusedLook<<min(l.refusals-1, 3), restingLook))
	}
	return pause
}

func (l *Listener) noteLook(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, refused := errors.AsType[refusal](err)
	if refused {
		l.refusals++
	} else {
		l.refusals = 0
	}
	if err != nil && l.life.Err() == nil && (refused || l.attached() < l.count) {
		l.failures.Do(func() { l.Log.Warn("a Konnectivity server cannot be attached to", "error", err) })
	}
	l.tellSeeker()
}

// noteLoss runs with mu held.
func (l *Listener) noteLoss() {
	l.missingSince = time.Now()
	l.tellSeeker()
}

func (l *Listener) tellSeeker() {
	select {
	case l.news <- struct{}{}:
	default:
	}
}
