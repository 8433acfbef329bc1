package proxy

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
)

// recordedConn is a library caller's stream. Its record ends with Close.
type recordedConn struct {
	net.Conn
	rec     *record
	failure atomic.Pointer[Error]
}

// halfCloser keeps CloseWrite on the one route that has it.
type halfCloser struct {
	*recordedConn
	tcp *net.TCPConn
}

func (c halfCloser) CloseWrite() error { return c.tcp.CloseWrite() }

func newRecordedConn(conn net.Conn, rec *record) net.Conn {
	c := &recordedConn{Conn: conn, rec: rec}
	if tcp, ok := conn.(*net.TCPConn); ok {
		return halfCloser{c, tcp}
	}
	return c
}

func (c *recordedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.rec.Received(n)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, net.ErrClosed) {
		c.failure.CompareAndSwap(nil, &Error{c.rec.farHop(), Broken, err})
	}
	return n, err
}

func (c *recordedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.rec.Sent(p[:n])
	return n, err
}

func (c *recordedConn) Close() error {
	defer c.rec.end(c.failure.Load())
	return c.Conn.Close()
}
