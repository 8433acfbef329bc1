package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kegress/kegress/internal/base/httphead"
	"github.com/kegress/kegress/internal/base/socks5"
	"github.com/kegress/kegress/internal/base/stack"
	"github.com/kegress/kegress/internal/base/target"
)

var (
	connectVerb        = []byte("CONNECT ")
	connectEstablished = []byte("HTTP/1.1 200 Connection established\r\n\r\n")
)

// serve reads what the client wants and hands the connection on.
func (c *session) serve() {
	stack.ForDial()
	timeout := c.server.HandshakeTimeout
	if c.surplus {
		timeout = min(timeout, time.Second)
	}
	_ = c.client.SetReadDeadline(time.Now().Add(timeout))
	if err := c.client.Fill(); err != nil {
		// A port check, or a client's spare: nothing was asked, so nothing is logged.
		_ = c.client.Close()
		c.end()
		return
	}
	switch first := c.client.Pending[0]; {
	case first == socks5.Version:
		c.front = frontSOCKS
		c.serveSOCKS()
	case first < ' ' && first != '\r' && first != '\n':
		c.refuse(&Error{HopClient, BadRequest, errors.New("this port speaks SOCKS5 and HTTP, not SOCKS4 or TLS")})
	default:
		c.serveHTTP()
	}
}

// await reads until done has seen enough of the pending bytes.
func (c *session) await(done func(pending []byte) bool) *Error {
	for !done(c.client.Pending) {
		if len(c.client.Pending) >= c.server.MaxHeaderBytes {
			return c.tooLarge()
		}
		if err := c.client.Fill(); errors.Is(err, os.ErrDeadlineExceeded) {
			return &Error{HopClient, Timeout, errors.New("the request did not arrive in time")}
		} else if err != nil {
			return &Error{HopClient, Canceled, errors.New("the client left before its request was complete")}
		}
	}
	return nil
}

func (c *session) tooLarge() *Error {
	return &Error{HopClient, TooLarge, fmt.Errorf("the limit is %d bytes", c.server.MaxHeaderBytes)}
}

// awaitSOCKS reads one message with parse.
func (c *session) awaitSOCKS(parse func([]byte) (int, error)) *Error {
	var n int
	var err error
	if failure := c.await(func(pending []byte) bool {
		n, err = parse(pending)
		return !errors.Is(err, socks5.ErrShort)
	}); failure != nil {
		return failure
	}
	if err != nil {
		return &Error{HopClient, BadRequest, err}
	}
	c.client.Pending = c.client.Pending[n:]
	return nil
}

func (c *session) serveSOCKS() {
	if failure := c.awaitSOCKS(socks5.ParseGreeting); failure != nil {
		c.finish(c.begin(), failure, socks5.MethodRefused)
		return
	}
	_, _ = c.client.Write(socks5.MethodAccepted) // the next read reports a failure
	var req socks5.Request
	if failure := c.awaitSOCKS(func(pending []byte) (n int, err error) {
		req, n, err = socks5.ParseRequest(pending)
		return n, err
	}); failure != nil {
		c.refuse(failure)
		return
	}
	t, err := target.New(req.Host, req.Port)
	if err != nil {
		c.refuse(&Error{HopClient, BadRequest, err})
		return
	}
	c.carry(t, "", false, nil)
}

func (c *session) serveHTTP() {
	// RFC 9112 has a server skip empty lines before a request.
	start := func() []byte { return bytes.TrimLeft(c.client.Pending, "\r\n") }
	failure := c.await(func([]byte) bool { return len(start()) >= len(connectVerb) || !bytes.HasPrefix(connectVerb, start()) })
	c.client.Pending = start()
	switch {
	case failure != nil:
		c.refuse(failure)
	case bytes.HasPrefix(c.client.Pending, connectVerb):
		c.front = frontConnect
		c.serveConnect()
	case c.surplus:
		c.refuse(c.overloaded())
	default:
		c.server.forwarder.serve(c)
	}
}

func (c *session) serveConnect() {
	var head httphead.Head
	failure := c.await(func(pending []byte) (whole bool) {
		head, whole = httphead.Cut(pending)
		return whole
	})
	if len(head) > c.server.MaxHeaderBytes {
		failure = c.tooLarge()
	}
	if failure != nil {
		c.refuse(failure)
		return
	}
	c.client.Discard(len(head))
	address, err := head.Target()
	if err != nil {
		c.refuse(&Error{HopClient, BadRequest, err})
		return
	}
	c.connect(address, slices.Collect(head.Values("Via")))
}

// connect serves a CONNECT whose head has been read.
func (c *session) connect(address string, via []string) {
	// Its own copy, or the stream would keep the whole head alive.
	t, err := target.Parse(strings.Clone(address))
	failure := c.server.Dialer.checkLoop(via)
	if err != nil {
		failure = &Error{HopClient, BadRequest, err}
	}
	if failure != nil {
		c.refuse(failure)
		return
	}
	c.carry(t, "", false, via)
}

// success is the answer that opens a stream.
func (c *session) success() []byte {
	if c.front == frontSOCKS {
		return socks5.Reply(socks5.Succeeded)
	}
	return connectEstablished
}

// refusal is the answer that names a failure. Go clients show only the reason
// phrase of a failed CONNECT, so the hop and the cause go there.
func (c *session) refusal(failure *Error) []byte {
	if _, code := failure.wire(); c.front == frontSOCKS {
		return socks5.Reply(code)
	}
	return httpRefusal(failure, http.MethodConnect)
}

func httpRefusal(failure *Error, method string) []byte {
	status, _ := failure.wire()
	body := "kegress: " + failure.Error() + "\n"
	head := fmt.Appendf(nil, "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\n"+
		"Content-Length: %d\r\nConnection: close\r\n\r\n", status, failure.summary(), len(body))
	if method == http.MethodHead {
		return head
	}
	return append(head, body...)
}
