package tunnel

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
)

// maxPacket is what the server itself sends to an agent in http-connect mode.
const maxPacket = 32 << 10

func isDone(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// await waits until unread has data. It runs with readMu held.
func (s *grpcStream) await() error {
	expired := s.readDeadline.expired()
	switch {
	case isDone(s.closed):
		return net.ErrClosed
	case isDone(expired):
		return os.ErrDeadlineExceeded
	case len(s.unread) > 0:
		return nil
	}
	select {
	case data, open := <-s.packets:
		if s.unread = data; !open {
			return s.readErr
		}
		return nil
	case <-s.closed:
		return net.ErrClosed
	case <-expired:
		return os.ErrDeadlineExceeded
	}
}

// take moves what has arrived into p. It runs with readMu held.
func (s *grpcStream) take(p []byte) (n int) {
	for {
		copied := copy(p[n:], s.unread)
		n += copied
		if s.unread = s.unread[copied:]; len(s.unread) > 0 {
			return n
		}
		s.unread = nil
		if len(s.packets) == 0 {
			return n
		}
		s.unread = <-s.packets
	}
}

func (s *grpcStream) Read(p []byte) (int, error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	if err := s.await(); err != nil {
		return 0, err
	}
	return s.take(p), nil
}

func (s *grpcStream) WriteTo(w io.Writer) (total int64, err error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	for {
		if err := s.await(); err != nil {
			return total, sock.IgnoreEOF(err)
		}
		buf := sock.Borrow()
		n, err := w.Write(buf[:s.take(buf[:])])
		buf.Release()
		total += int64(n)
		if err != nil {
			return total, err
		}
	}
}

// Write hands each packet to a goroutine, because a Send that waits for flow
// control cannot be interrupted by a deadline. As with a socket, success means
// that the bytes are queued.
func (s *grpcStream) Write(p []byte) (n int, err error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	for {
		if err := s.awaitTurn(); err != nil {
			return n, err
		}
		data := bytes.Clone(p[n:min(len(p), n+maxPacket)])
		go s.send(data)
		if n += len(data); n == len(p) {
			return n, nil
		}
	}
}

// awaitTurn takes the sending slot, unless it fails.
func (s *grpcStream) awaitTurn() error {
	expired := s.writeDeadline.expired()
	if !isDone(s.closed) && !isDone(expired) && !isDone(s.ended) {
		select {
		case s.sending <- struct{}{}:
			err := s.writeErr
			if err != nil {
				<-s.sending
			}
			return err
		case <-s.closed:
		case <-expired:
		}
	}
	switch {
	case isDone(s.closed):
		return net.ErrClosed
	case isDone(expired):
		return os.ErrDeadlineExceeded
	}
	return io.ErrClosedPipe
}

func (s *grpcStream) send(data []byte) {
	if len(data) > 0 {
		if err := s.rpc.Send(dataPacket(s.order.id, data)); err != nil {
			s.writeErr = brokenStream(err)
		}
	}
	<-s.sending
}

func (s *grpcStream) SetDeadline(t time.Time) error {
	s.readDeadline.set(t)
	s.writeDeadline.set(t)
	return nil
}

func (s *grpcStream) SetReadDeadline(t time.Time) error {
	s.readDeadline.set(t)
	return nil
}

func (s *grpcStream) SetWriteDeadline(t time.Time) error {
	s.writeDeadline.set(t)
	return nil
}

// deadline is a channel that is closed while a time is in the past. Waiters
// keep the same channel when the time moves, so a change reaches them.
type deadline struct {
	mu     sync.Mutex
	signal chan struct{}
	timer  *time.Timer
}

func (d *deadline) expired() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.signal == nil {
		d.signal = make(chan struct{})
	}
	return d.signal
}

func (d *deadline) set(t time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timer != nil {
		d.timer.Stop()
		d.timer = nil
	}
	if d.signal == nil || isDone(d.signal) {
		d.signal = make(chan struct{})
	}
	switch wait := time.Until(t); {
	case t.IsZero():
	case wait <= 0:
		close(d.signal)
	default:
		var timer *time.Timer
		timer = time.AfterFunc(wait, func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			if d.timer == timer {
				close(d.signal)
			}
		})
		d.timer = timer
	}
}
