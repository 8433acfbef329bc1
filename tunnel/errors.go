package tunnel

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/kegress/kegress/internal/tunnel/httpproxy"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

// A failed dial wraps one of these, or a [StatusError], or its context's error.
var (
	// ErrUnreachable means that the Konnectivity server gave no connection or no answer.
	ErrUnreachable = wire.ErrUnreachable
	// ErrNoAgent means that the server has no agent to hand the dial to.
	ErrNoAgent = wire.ErrNoAgent
	// ErrAgentSilent means that the server took the request but the agent never answered.
	ErrAgentSilent = wire.ErrAgentSilent
	// ErrAgentBusy means that the agent is out of descriptors.
	ErrAgentBusy = wire.ErrAgentBusy
	// ErrTLS means that the server or proxy and this side did not accept each other.
	ErrTLS = wire.ErrTLS
	// ErrBadReply means that the server or proxy broke its protocol.
	ErrBadReply = wire.ErrBadReply

	// ErrRefused means that the target refused the connection.
	ErrRefused = wire.ErrRefused
	// ErrNoSuchHost means that the far end could not resolve the target.
	ErrNoSuchHost = wire.ErrNoSuchHost
	// ErrTimeout means that the target did not answer the far end.
	ErrTimeout = wire.ErrTimeout
	// ErrNoRoute is any other failure of the far end's dial.
	ErrNoRoute = wire.ErrNoRoute
)

// ErrCannotForward is an [ErrNoRoute] for which the proxy found nowhere to
// connect to. Squid 5 says so of a CONNECT to a name that it cannot resolve.
var ErrCannotForward = httpproxy.ErrCannotForward

// StatusError is an HTTP proxy's refusal. The proxy's own words are left out,
// since it may repeat the request and its credentials.
type StatusError struct {
	Code int
	// Err is what befell the proxy's own dial, if it said so.
	Err error
	// Schemes lists the authentication schemes that a 407 offers, as in "Negotiate, NTLM".
	Schemes string
}

func (e *StatusError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("the proxy answered %d %s", e.Code, http.StatusText(e.Code)))
	if e.Schemes != "" {
		text += " and offers " + e.Schemes
	}
	if e.Err != nil {
		text += ": " + e.Err.Error()
	}
	return text
}

func (e *StatusError) Unwrap() error { return e.Err }

// NewStatusError reads a proxy's refusal. values returns the reply's fields of
// a name, as [http.Header.Values] does.
func NewStatusError(code int, values func(name string) []string) *StatusError {
	if code == http.StatusProxyAuthRequired {
		return &StatusError{Code: code, Schemes: httpproxy.Schemes(values("Proxy-Authenticate"))}
	}
	return &StatusError{Code: code, Err: httpproxy.Cause(code, values)}
}
