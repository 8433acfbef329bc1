package server

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/kegress/kegress/internal/base/socks5"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/front/plainhttp"
	"github.com/kegress/kegress/internal/core/front/session"
	"github.com/kegress/kegress/internal/core/front/stream"
	"github.com/kegress/kegress/internal/core/record"
)

var (
	connectVerb        = []byte("CONNECT ")
	connectEstablished = []byte("HTTP/1.1 200 Connection established\r\n\r\n")
)

// handshake is a client that has yet to say what it wants.
type handshake struct {
	*session.Session
	// overloaded is set for a client beyond the limit.
	overloaded *fault.Error
}

// serve tells the protocol by the first byte, and hands the session on. With
// forward, there is no request to read.
func (h handshake) serve(forward *stream.Request) {
	h.Who.Address = h.Client.RemoteAddr().String()
	if h.Client.RemoteAddr().Network() == "unix" {
		h.Who.Address = "unix://" + h.Client.LocalAddr().String() // such a client has no address
	}
	if forward != nil {
		h.Front = record.Forward
	}
	timeout := h.HandshakeTimeout
	if h.overloaded != nil {
		timeout = min(timeout, time.Second)
	}
	_ = h.Client.SetReadDeadline(time.Now().Add(timeout))
	if !h.startTLS(timeout) {
		return
	}
	if forward != nil {
		h.open(*forward, nil)
		return
	}
	if err := h.Client.Fill(); err != nil {
		h.Close() // a port check, or a client's spare: nothing was asked, so nothing is logged
		return
	}
	switch first := h.Client.Pending[0]; {
	case first == socks5.Version:
		h.serveSOCKS()
	case first < ' ' && first != '\r' && first != '\n':
		h.refuseHTTP(fault.Newf(fault.Client, fault.BadRequest, "this port speaks SOCKS5 and HTTP, not SOCKS4 or TLS"))
	default:
		h.serveHTTP()
	}
}

// startTLS does the handshake of a TLS listener's client, so that a failure has a record.
func (h handshake) startTLS(timeout time.Duration) bool {
	secured, ok := h.Client.Conn.(*tls.Conn)
	if !ok {
		return true
	}
	_ = secured.SetWriteDeadline(time.Now().Add(timeout))
	switch err := secured.Handshake(); {
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET) && secured.ConnectionState().Version == 0:
		h.Close() // a health check
	case err != nil:
		h.EndRecord(fault.Blame(err, fault.Client, fault.TLSFailure))
		h.Close()
	default:
		_ = secured.SetWriteDeadline(time.Time{})
		if certs := secured.ConnectionState().PeerCertificates; len(certs) > 0 {
			h.Who.Name = nameOf(certs[0])
		}
		return true
	}
	return false
}

func nameOf(cert *x509.Certificate) string {
	switch {
	case cert.Subject.CommonName != "":
		return cert.Subject.CommonName
	case len(cert.DNSNames) > 0:
		return cert.DNSNames[0]
	case len(cert.URIs) > 0:
		return cert.URIs[0].Redacted()
	}
	return cmp.Or(cert.Subject.String(), "serial "+cert.SerialNumber.String())
}

// open serves a stream whose request has been read, with err if it was malformed.
func (h handshake) open(r stream.Request, err error) {
	switch {
	case err != nil:
		r.Fail(h.Session, fault.New(fault.Client, fault.BadRequest, err))
	case h.overloaded != nil:
		r.Fail(h.Session, h.overloaded)
	default:
		stream.Serve(h.Session, r)
	}
}

func answerSOCKS(failure *fault.Error) []byte {
	code := socks5.Succeeded
	if failure != nil {
		_, code = failure.Codes()
	}
	return socks5.Reply(code)
}

func (h handshake) serveSOCKS() {
	h.Front = record.SOCKS
	if failure := h.awaitSOCKS(socks5.ParseGreeting); failure != nil {
		h.Fail(failure, socks5.MethodRefused)
		return
	}
	_, _ = h.Client.Write(socks5.MethodAccepted) // the next read reports a failure
	var asked socks5.Request
	if failure := h.awaitSOCKS(func(pending []byte) (n int, err error) {
		asked, n, err = socks5.ParseRequest(pending)
		return n, err
	}); failure != nil {
		h.Fail(failure, answerSOCKS(failure))
		return
	}
	r := stream.Request{Answer: answerSOCKS}
	var err error
	r.Target, err = target.New(asked.Host, asked.Port)
	h.open(r, err)
}

// awaitSOCKS reads one message with parse.
func (h handshake) awaitSOCKS(parse func([]byte) (int, error)) *fault.Error {
	var n int
	var err error
	if failure := h.Await(func(pending []byte) bool {
		n, err = parse(pending)
		return !errors.Is(err, socks5.ErrShort)
	}); failure != nil {
		return failure
	}
	if err != nil {
		return fault.New(fault.Client, fault.BadRequest, err)
	}
	h.Client.Pending = h.Client.Pending[n:]
	return nil
}

func answerConnect(failure *fault.Error) []byte {
	if failure != nil {
		return failure.HTTPReply(http.MethodConnect)
	}
	return connectEstablished
}

func (h handshake) refuseHTTP(failure *fault.Error) { h.Fail(failure, answerConnect(failure)) }

func (h handshake) serveHTTP() {
	// RFC 9112 has a server skip empty lines before a request.
	start := func() []byte { return bytes.TrimLeft(h.Client.Pending, "\r\n") }
	failure := h.Await(func([]byte) bool { return len(start()) >= len(connectVerb) || !bytes.HasPrefix(connectVerb, start()) })
	h.Client.Pending = start()
	switch {
	case failure != nil:
		h.refuseHTTP(failure)
	case bytes.HasPrefix(h.Client.Pending, connectVerb):
		h.serveConnect()
	case h.overloaded != nil:
		h.refuseHTTP(h.overloaded)
	case plainhttp.Serve(h.Session, nil):
		h.serveConnect()
	}
}

func (h handshake) serveConnect() {
	h.Front = record.Connect
	head, failure := h.AwaitHead()
	if failure != nil {
		h.refuseHTTP(failure)
		return
	}
	h.Client.Discard(len(head))
	r := stream.Request{Answer: answerConnect}
	r.Via = slices.DeleteFunc(slices.Collect(head.Values("Via")), func(via string) bool { return !httpguts.ValidHeaderFieldValue(via) })
	if agent := head.Get("User-Agent"); httpguts.ValidHeaderFieldValue(agent) {
		r.UserAgent = agent
	}
	address, err := head.Target()
	if err == nil {
		// Its own copy, or the stream would keep the whole head alive.
		r.Target, err = target.Parse(strings.Clone(address))
	}
	h.open(r, err)
}
