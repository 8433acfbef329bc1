package proxy

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"

	"github.com/kegress/kegress/internal/base/socks5"
	"github.com/kegress/kegress/internal/core/relay"
	"github.com/kegress/kegress/resolver"
	"github.com/kegress/kegress/tunnel"
)

// Hop is the part of the path that failed.
type Hop string

// The hops.
const (
	HopClient          Hop = "client"
	HopKegress         Hop = "kegress"
	HopKonnectivity    Hop = "konnectivity"
	HopAgent           Hop = "agent"
	HopDNS             Hop = "dns"
	HopLocalDNS        Hop = "local-dns"
	HopKubernetes      Hop = "kube-api"
	HopCustomerProxy   Hop = "customer-proxy"
	HopManagementProxy Hop = "mgmt-proxy"
	HopTarget          Hop = "target"
)

// Cause is what went wrong at a hop. Test for one with errors.Is.
type Cause string

// The causes. They are also the values of the log's and the metrics' "result".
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
}

func (e *Error) Error() string {
	if e.Err == nil {
		return e.summary()
	}
	return e.summary() + ": " + strings.ReplaceAll(e.Err.Error(), "\n", ": ")
}

// summary holds no outside text, so it is safe as a reason phrase.
func (e *Error) summary() string { return string(e.Hop) + ": " + e.Cause.Error() }

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

// Is matches e's Cause.
func (e *Error) Is(other error) bool { return other == error(e.Cause) }

// Timeout reports whether the cause is [Timeout].
func (e *Error) Timeout() bool { return e.Cause == Timeout }

func (e *Error) tunnelDown() bool {
	return e.Hop == HopKonnectivity && (e.Cause == NoAgent || e.Cause == Unreachable)
}

// wire gives the HTTP status and SOCKS5 reply code of e.
func (e *Error) wire() (int, socks5.Code) {
	switch {
	case e.tunnelDown():
		return http.StatusServiceUnavailable, socks5.NetworkUnreachable
	case e.Hop == HopClient && e.Cause == Timeout:
		return http.StatusRequestTimeout, socks5.TTLExpired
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

// blames maps errors to causes; the first match wins. An empty hop is the one being dialled.
var blames = []struct {
	err   error
	hop   Hop
	cause Cause
}{
	{context.Canceled, HopClient, Canceled},
	{syscall.EMFILE, HopKegress, Overloaded},
	{syscall.ENFILE, HopKegress, Overloaded},
	{resolver.ErrBusy, HopKegress, Overloaded},
	{tunnel.ErrNoAgent, HopKonnectivity, NoAgent},
	{tunnel.ErrUnreachable, HopKonnectivity, Unreachable},
	{tunnel.ErrAgentSilent, HopAgent, Timeout},
	{tunnel.ErrAgentBusy, HopAgent, Overloaded},
	{relay.ErrStalled, HopClient, Stalled},
	{relay.ErrClientGone, HopClient, Canceled},
	{relay.ErrBroken, "", Broken},
	{tunnel.ErrTLS, "", TLSFailure},
	{tunnel.ErrBadReply, "", BadReply},
	{tunnel.ErrNoSuchHost, "", NoSuchHost},
	{tunnel.ErrRefused, "", Refused},
	{syscall.ECONNREFUSED, "", Refused},
	{tunnel.ErrTimeout, "", Timeout},
	{context.DeadlineExceeded, "", Timeout},
	{os.ErrDeadlineExceeded, "", Timeout},
	{net.ErrClosed, HopKegress, Canceled},
}

// blame names the cause of an error met on the way to hop, or gives it the cause otherwise.
func blame(err error, hop Hop, otherwise Cause) *Error {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*Error](err); ok && !errors.Is(err, tunnel.ErrUnreachable) {
		return e
	}
	if refusal, ok := errors.AsType[*tunnel.StatusError](err); ok {
		return blameProxy(refusal, hop)
	}
	for _, b := range blames {
		if errors.Is(err, b.err) {
			if b.hop != "" {
				hop = b.hop
			}
			return &Error{hop, b.cause, err}
		}
	}
	if late, ok := errors.AsType[net.Error](err); ok && late.Timeout() {
		otherwise = Timeout
	}
	return &Error{hop, otherwise, err}
}

// blameTunnel is blame for a dial through Konnectivity, whose server is the
// only party there to speak TLS or HTTP with.
func blameTunnel(err error, hop Hop, otherwise Cause) *Error {
	if errors.Is(err, tunnel.ErrTLS) || errors.Is(err, tunnel.ErrBadReply) {
		hop = HopKonnectivity
	}
	return blame(err, hop, otherwise)
}

// blameLookup keeps a name server's refusal from passing for the target's.
func blameLookup(err error, hop Hop) *Error {
	e := blameTunnel(err, hop, LookupFailed)
	if e.Hop == hop && e.Cause != Timeout {
		e.Cause = LookupFailed
	}
	return e
}

func blameProxy(refusal *tunnel.StatusError, hop Hop) *Error {
	cause := ProxyFailure
	switch {
	case refusal.Code == http.StatusForbidden:
		cause = ProxyForbidden
	case refusal.Code == http.StatusProxyAuthRequired:
		cause = ProxyAuth
	case refusal.Code == http.StatusLoopDetected:
		cause = Loop
	case refusal.Err != nil:
		hop, cause = HopTarget, blame(refusal.Err, hop, Unreachable).Cause
	}
	return &Error{hop, cause, refusal}
}
