package grpcmode

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/sock"
)

// maxPacket leaves room for a packet's header in grpc's 32 KiB buffers. Its next size is 1 MB.
const maxPacket = 32<<10 - 64

// smallPacket is not worth a packetBuffer.
const smallPacket = 2 << 10

type packetBuffer [maxPacket]byte

var packetBuffers = sync.Pool{New: func() any { return new(packetBuffer) }}

// await waits until unread has data. It runs with readMu held.
func (s *stream) await() error {
	expired := s.readDeadline.Expired()
	switch {
	case deadline.IsClosed(s.closed):
		return net.ErrClosed
	case deadline.IsClosed(expired):
		return os.ErrDeadlineExceeded
	case len(s.unread.bytes) > 0:
		return nil
	}
	select {
	case data, open := <-s.packets:
		if s.unread = data; deadline.IsClosed(s.closed) {
			return net.ErrClosed
		} else if !open {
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
func (s *stream) take(p []byte) (n int) {
	for {
		copied := copy(p[n:], s.unread.bytes)
		n += copied
		if s.unread.bytes = s.unread.bytes[copied:]; len(s.unread.bytes) > 0 {
			return n
		}
		s.unread.release()
		// After Close, the packet before this one may have been dropped.
		if s.unread = s.queued(); len(s.unread.bytes) == 0 || deadline.IsClosed(s.closed) {
			return n
		}
	}
}

// queued returns the next packet, or an empty one if none has arrived.
func (s *stream) queued() (data payload) {
	select {
	case data = <-s.packets:
	default:
	}
	return data
}

// dropQueued frees what nobody will read. A closed stream lives on until the agent confirms that.
func (s *stream) dropQueued() {
	for data := s.queued(); len(data.bytes) > 0; data = s.queued() {
		data.release()
	}
}

func (s *stream) Read(p []byte) (int, error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	if err := s.await(); err != nil {
		return 0, err
	}
	return s.take(p), nil
}

func (s *stream) WriteTo(w io.Writer) (total int64, err error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	for {
		sock.Room(w)
		if err := s.await(); err != nil {
			return total, sock.IgnoreEOF(err)
		}
		buf := sock.Borrow()
		n, err := buf.Pass(w, s.take(buf[:]))
		total += int64(n)
		if err != nil {
			return total, err
		}
	}
}

// Write hands each packet to a goroutine, because a Send that waits for flow
// control cannot be interrupted by a deadline. As with a socket, success means
// that the bytes are queued.
func (s *stream) Write(p []byte) (n int, err error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	for {
		if err := s.awaitTurn(); err != nil {
			return n, err
		}
		if len(p)-n <= smallPacket {
			go s.send(bytes.Clone(p[n:]))
			return len(p), nil
		}
		buf := packetBuffers.Get().(*packetBuffer)
		size := copy(buf[:], p[n:])
		go func() {
			defer packetBuffers.Put(buf) // Send makes its own copy
			s.send(buf[:size])
		}()
		if n += size; n == len(p) {
			return n, nil
		}
	}
}

// awaitTurn takes the sending slot, unless it fails.
func (s *stream) awaitTurn() error {
	expired := s.writeDeadline.Expired()
	if !deadline.IsClosed(s.closed) && !deadline.IsClosed(expired) && !deadline.IsClosed(s.ended) {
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
	case deadline.IsClosed(s.closed):
		return net.ErrClosed
	case deadline.IsClosed(expired):
		return os.ErrDeadlineExceeded
	}
	return io.ErrClosedPipe
}

func (s *stream) send(data []byte) {
	if len(data) > 0 {
		if err := s.rpc.Send(dataPacket(s.order.id, data)); err != nil {
			s.writeErr = brokenStream(err)
		}
	}
	<-s.sending
}

func (s *stream) SetDeadline(t time.Time) error {
	s.readDeadline.Set(t)
	s.writeDeadline.Set(t)
	return nil
}

func (s *stream) SetReadDeadline(t time.Time) error {
	s.readDeadline.Set(t)
	return nil
}

func (s *stream) SetWriteDeadline(t time.Time) error {
	s.writeDeadline.Set(t)
	return nil
}
