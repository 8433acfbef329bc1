// Package fault names a failure by its hop and its cause, and says how each is
// put to a client. Package proxy exports the same values.
package fault

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/kegress/kegress/internal/base/socks5"
)

// Hop is the part of the path that failed.
type Hop string

// The hops.
const (
	Client          Hop = "client"
	Kegress         Hop = "kegress"
	Konnectivity    Hop = "konnectivity"
	Agent           Hop = "agent"
	Gateway         Hop = "gateway"
	DNS             Hop = "dns"
	LocalDNS        Hop = "local-dns"
	Kubernetes      Hop = "kube-api"
	CustomerProxy   Hop = "customer-proxy"
	ManagementProxy Hop = "mgmt-proxy"
	Target          Hop = "target"
)

// Cause is what went wrong at a hop.
type Cause string

// The causes.
const (
	NoAgent        Cause = "no-agent"
	Unreachable    Cause = "unreachable"
	TLSFailure     Cause = "tls-failure"
	NoSuchHost     Cause = "no-such-host"
	LookupFailed   Cause = "lookup-failed"
	Refused        Cause = "refused"
	Timeout        Cause = "timeout"
	ProxyForbidden Cause = "proxy-403"
	ProxyAuth      Cause = "proxy-407"
	ProxyFailure   Cause = "proxy-failure"
	BadReply       Cause = "bad-reply"
	BadRequest     Cause = "bad-request"
	TooLarge       Cause = "header-too-large"
	BadConfig      Cause = "bad-config"
	Denied         Cause = "denied"
	Loop           Cause = "loop"
	Overloaded     Cause = "overloaded"
	Canceled       Cause = "canceled"
	Stalled        Cause = "stalled"
	Broken         Cause = "broken"
)

func (c Cause) Error() string { return strings.ReplaceAll(string(c), "-", " ") }

// Error is a failed dial, request or stream. It never holds credentials.
type Error struct {
	Hop   Hop
	Cause Cause
	// Err has the detail. It may be nil.
	Err error
	// Fallback is set if it befell the dial that was made in the tunnel's place.
	Fallback bool
	// Address is what was dialled, if it came to that, and Gateway names the one that dialled.
	Address, Gateway string
}

// At returns a copy that names where a dial has failed.
func (e *Error) At(address, gateway string) *Error {
	placed := *e
	placed.Address = address
	placed.Gateway = gateway
	return &placed
}

// New returns an error with err as its detail.
func New(hop Hop, cause Cause, err error) *Error { return &Error{Hop: hop, Cause: cause, Err: err} }

// Newf is New with fmt.Errorf.
func Newf(hop Hop, cause Cause, format string, args ...any) *Error {
	return New(hop, cause, fmt.Errorf(format, args...))
}

func (e *Error) Error() string {
	if e.Err == nil {
		return e.Summary()
	}
	return e.Summary() + ": " + strings.ReplaceAll(e.Err.Error(), "\n", ": ")
}

// Summary holds no outside text, so it is safe as a reason phrase.
func (e *Error) Summary() string { return string(e.Hop) + ": " + e.Cause.Error() }

func (e *Error) Unwrap() error { return e.Err }

// Is matches e's Cause.
func (e *Error) Is(other error) bool { return other == error(e.Cause) }

func (e *Error) noTunnel() bool {
	return e.Hop == Konnectivity && (e.Cause == NoAgent || e.Cause == Unreachable)
}

// TunnelDown reports that no other dial through the tunnel would fare better.
// Package resolver looks for this method.
func (e *Error) TunnelDown() bool { return e.noTunnel() || e.Hop == Agent && e.Cause == Timeout }

// IsTunnelDown is TunnelDown for any error.
func IsTunnelDown(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.TunnelDown()
}

// Codes gives the HTTP status and the SOCKS5 reply code of e.
func (e *Error) Codes() (int, socks5.Code) {
	switch {
	case e.noTunnel():
		return http.StatusServiceUnavailable, socks5.NetworkUnreachable
	case e.Hop == Client && e.Cause == Timeout:
		return http.StatusRequestTimeout, socks5.TTLExpired
	case errors.Is(e, ErrCoding):
		return http.StatusNotImplemented, socks5.GeneralFailure
	case errors.Is(e, socks5.ErrCommand):
		return http.StatusBadRequest, socks5.CommandNotSupported
	case errors.Is(e, socks5.ErrAddress):
		return http.StatusBadRequest, socks5.AddressNotSupported
	}
	switch e.Cause {
	case NoSuchHost, LookupFailed, Unreachable:
		return http.StatusBadGateway, socks5.HostUnreachable
	case Refused:
		return http.StatusBadGateway, socks5.ConnectionRefused
	case Timeout:
		return http.StatusGatewayTimeout, socks5.TTLExpired
	case Denied, ProxyForbidden:
		return http.StatusForbidden, socks5.NotAllowed
	case ProxyAuth:
		// A 407 would ask the client for credentials that are not its to give.
		return http.StatusBadGateway, socks5.NotAllowed
	case BadRequest:
		return http.StatusBadRequest, socks5.GeneralFailure
	case TooLarge:
		return http.StatusRequestHeaderFieldsTooLarge, socks5.GeneralFailure
	case Loop:
		return http.StatusLoopDetected, socks5.GeneralFailure
	case Overloaded:
		return http.StatusServiceUnavailable, socks5.GeneralFailure
	}
	return http.StatusBadGateway, socks5.GeneralFailure
}

// StatusText is e as it stands in a status line. Go clients show only the
// reason phrase of a failed CONNECT, so the hop and the cause go there.
func (e *Error) StatusText() string {
	status, _ := e.Codes()
	return fmt.Sprint(status, " ", e.Summary())
}

// HTTPReply is the whole reply to a request that failed with e.
func (e *Error) HTTPReply(method string) []byte {
	body := "kegress: " + e.Error() + "\n"
	head := fmt.Appendf(nil, "HTTP/1.1 %s\r\nContent-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\n"+
		"Content-Length: %d\r\nConnection: close\r\n\r\n", e.StatusText(), len(body))
	if method == http.MethodHead {
		return head
	}
	return append(head, body...)
}

// ErrCoding is a request whose body kegress cannot pass on.
var ErrCoding = errors.New("no transfer coding but chunked is implemented")

// ErrLoop is a request that has come back to the kegress that sent it.
var ErrLoop = Newf(Kegress, Loop, "an upstream proxy leads back to this kegress")
