package fault

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/textproto"
	"os"
	"syscall"

	"github.com/kegress/kegress/resolver"
	"github.com/kegress/kegress/tunnel"
)

// blames maps errors to causes; the first match wins. An empty hop is the one being dialled.
var blames = []struct {
	err   error
	hop   Hop
	cause Cause
}{
	{context.Canceled, Client, Canceled},
	{syscall.EMFILE, Kegress, Overloaded},
	{syscall.ENFILE, Kegress, Overloaded},
	{resolver.ErrBusy, Kegress, Overloaded},
	{tunnel.ErrNoAgent, Konnectivity, NoAgent},
	{tunnel.ErrUnreachable, Konnectivity, Unreachable},
	{tunnel.ErrAgentSilent, Agent, Timeout},
	{tunnel.ErrAgentBusy, Agent, Overloaded},
	{tunnel.ErrTLS, "", TLSFailure},
	{tunnel.ErrBadReply, "", BadReply},
	{tunnel.ErrNoSuchHost, "", NoSuchHost},
	{tunnel.ErrRefused, "", Refused},
	{syscall.ECONNREFUSED, "", Refused},
	{tunnel.ErrTimeout, "", Timeout},
	{context.DeadlineExceeded, "", Timeout},
	{os.ErrDeadlineExceeded, "", Timeout},
	{net.ErrClosed, Kegress, Canceled},
}

// Blame names the cause of an error met on the way to hop, or gives it the cause otherwise.
func Blame(err error, hop Hop, otherwise Cause) *Error {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	if refusal, ok := errors.AsType[*tunnel.StatusError](err); ok {
		return BlameProxy(refusal, hop)
	}
	for _, b := range blames {
		if errors.Is(err, b.err) {
			if b.hop != "" {
				hop = b.hop
			}
			return New(hop, b.cause, err)
		}
	}
	if late, ok := errors.AsType[net.Error](err); ok && late.Timeout() {
		otherwise = Timeout
	}
	return New(hop, otherwise, err)
}

// BlameTunnel is Blame for a dial through Konnectivity, whose server is the
// only party there to speak TLS or HTTP with.
func BlameTunnel(err error, hop Hop, otherwise Cause) *Error {
	if errors.Is(err, tunnel.ErrTLS) || errors.Is(err, tunnel.ErrBadReply) {
		hop = Konnectivity
	}
	return Blame(err, hop, otherwise)
}

// BlameLookup keeps a name server's refusal from passing for the target's.
func BlameLookup(err error, hop Hop) *Error {
	e := BlameTunnel(err, hop, LookupFailed)
	if e.Hop == hop && e.Cause != Timeout {
		return New(hop, LookupFailed, e.Err)
	}
	return e.At("", "")
}

// WithoutQuote replaces net/http's error for a malformed trailer. That quotes
// the reply, which may repeat the request's credentials.
func WithoutQuote(err error) error {
	if _, quotes := errors.AsType[textproto.ProtocolError](err); quotes {
		return errors.New("the reply's trailer is malformed")
	}
	return err
}

// BlameProxy names the refusal of the proxy at hop.
func BlameProxy(refusal *tunnel.StatusError, hop Hop) *Error {
	cause := ProxyFailure
	switch {
	case refusal.Code == http.StatusForbidden:
		cause = ProxyForbidden
	case refusal.Code == http.StatusProxyAuthRequired:
		cause = ProxyAuth
	case refusal.Code == http.StatusLoopDetected:
		cause = Loop
	case refusal.Err != nil:
		hop, cause = Target, Blame(refusal.Err, hop, Unreachable).Cause
	}
	return New(hop, cause, refusal)
}
