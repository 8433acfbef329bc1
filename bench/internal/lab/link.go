package lab

import (
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/kegress/kegress/internal/base/sock"
)

// StartLink starts a TCP relay that deals its connections out in turn to the
// backends that accept, as a Service does, and delays each direction by half of
// rtt. Like a Service's NAT, it passes a FIN on as a FIN and a reset as a reset.
func (l *Lab) StartLink(rtt time.Duration, backends ...string) (*Server, error) {
	return l.startLink(shape{rtt: rtt}, func() []string { return backends })
}

// shape is how slow a link is. A bandwidth of 0 has no limit.
type shape struct {
	rtt       time.Duration
	bandwidth int
}

func (l *Lab) startLink(s shape, backends func() []string) (*Server, error) {
	var turn atomic.Uint64
	return l.listen("", eachConn(func(near net.Conn) {
		far := dialInTurn(&turn, backends())
		if far == nil {
			resetOnClose(near) // it is too late to refuse
			return
		}
		defer far.Close()
		a, b := newLinkEnd(near), newLinkEnd(far)
		var wg sync.WaitGroup
		wg.Go(func() { a.passTo(b, s) })
		b.passTo(a, s)
		wg.Wait()
	}))
}

// dialInTurn returns nil if no backend accepts. One that is gone uses up its turn, so the rest share alike.
func dialInTurn(turn *atomic.Uint64, backends []string) net.Conn {
	first := turn.Add(1) - 1
	for i := range uint64(len(backends)) {
		if conn, err := net.DialTimeout("tcp", backends[(first+i)%uint64(len(backends))], time.Second); err == nil {
			turn.Add(i)
			return conn
		}
	}
	return nil
}

// linkEnd is one of a link's two connections.
type linkEnd struct {
	net.Conn
	// broken is set by a failed write, which takes the error that a read would have had.
	broken atomic.Bool
	// ended is set once nothing more will be written to it.
	ended atomic.Bool
}

// newLinkEnd keeps the kernel from growing buffers of many megabytes, which a NAT does not have.
func newLinkEnd(conn net.Conn) *linkEnd {
	if tcp, ok := conn.(interface {
		SetReadBuffer(int) error
		SetWriteBuffer(int) error
	}); ok {
		_, _ = tcp.SetReadBuffer(256<<10), tcp.SetWriteBuffer(256<<10)
	}
	return &linkEnd{Conn: conn}
}

// passTo gives dst all that e sends, and then how e ended, as slowly as s says.
func (e *linkEnd) passTo(dst *linkEnd, s shape) {
	delay, pace := s.rtt/2, rate.NewLimiter(rate.Limit(s.bandwidth), 32<<10)
	type piece struct {
		data []byte
		err  error
		due  time.Time
	}
	inFlight := make(chan piece, min(1024, delay.Microseconds())) // a link without delay holds nothing
	go func() {
		defer close(inFlight)
		var err error
		for buf := make([]byte, 32<<10); err == nil; {
			var n int
			if n, err = e.Read(buf); s.bandwidth > 0 {
				time.Sleep(pace.ReserveN(time.Now(), n).Delay())
			}
			inFlight <- piece{slices.Clone(buf[:n]), err, time.Now().Add(delay)}
		}
		if errors.Is(err, io.EOF) && e.awaitReset() {
			inFlight <- piece{nil, net.ErrClosed, time.Now().Add(delay)}
		}
	}()
	for p := range inFlight {
		switch time.Sleep(time.Until(p.due)); {
		case p.err == nil:
			if _, err := dst.Write(p.data); err != nil {
				dst.broken.Store(true)
			}
		case errors.Is(p.err, io.EOF):
			dst.ended.Store(true)
			sock.CloseWrite(dst.Conn)
		default:
			dst.ended.Store(true)
			resetOnClose(dst.Conn)
			_ = dst.Close()
		}
	}
}

// awaitReset polls, because no read tells of a reset that follows a FIN.
func (e *linkEnd) awaitReset() bool {
	for pause := time.Millisecond; ; pause = min(pause*5/4, 100*time.Millisecond) {
		// In this order, since WasReset also holds once both sides have sent their FIN.
		reset := e.broken.Load() || sock.WasReset(e.Conn) || e.SetReadDeadline(time.Time{}) != nil
		if ended := e.ended.Load(); ended || reset {
			return !ended
		}
		time.Sleep(pause)
	}
}
