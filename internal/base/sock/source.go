package sock

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
)

// Source reads a socket into buffers that it borrows only once data is there.
type Source struct {
	// Limit bounds a read, unless it is 0.
	Limit int
	// With Yield, Next returns no buffer once it has waited, and its caller may ask again how much to read.
	Yield bool

	raw syscall.RawConn
	try func(fd uintptr) bool // s.read, bound once
	buf *Buffer
	n   int

	fail   error
	waited bool
}

// NewSource returns nil unless r is a plain socket.
func NewSource(r io.Reader) *Source {
	var conn syscall.Conn
	switch c := r.(type) {
	case *net.TCPConn:
		conn = c
	case *net.UnixConn:
		conn = c
	default:
		return nil
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil
	}
	s := &Source{raw: raw}
	s.try = s.read
	return s
}

// Next waits for data under the socket's read deadline. Unless it fails, the
// caller releases the buffer.
func (s *Source) Next() (*Buffer, int, error) {
	if err := s.raw.Read(s.try); err != nil {
		return nil, 0, err
	}
	buf := s.buf
	s.buf = nil
	return buf, s.n, s.fail
}

func (s *Source) read(fd uintptr) (done bool) {
	if s.waited {
		s.waited, s.n, s.fail = false, 0, nil
		return true
	}
	size := min(cmp.Or(s.Limit, MaxBuffer), MaxBuffer)
	buf := Borrow(size)
	p := (*buf)[:size]
	n, err := readNow(fd, p)
	if n > 0 {
		s.buf, s.n, s.fail = buf, n, nil
		return true
	}
	buf.Release()
	switch {
	case err == nil:
		s.n, s.fail = 0, io.EOF
	case errors.Is(err, syscall.EAGAIN):
		s.waited = s.Yield
		return false
	default:
		s.n, s.fail = 0, os.NewSyscallError("read", err)
	}
	return true
}
