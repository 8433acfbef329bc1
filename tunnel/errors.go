package tunnel

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// A failed dial wraps one of these, or a [StatusError], or its context's error.
var (
	// ErrUnreachable means that the Konnectivity server gave no connection or no answer.
	ErrUnreachable = errors.New("the Konnectivity server is unreachable")
	// ErrNoAgent means that the server has no agent to hand the dial to.
	ErrNoAgent = errors.New("no Konnectivity agent is connected")
	// ErrAgentSilent means that the server took the request but the agent never answered.
	ErrAgentSilent = errors.New("the Konnectivity agent does not answer")
	// ErrAgentBusy means that the agent is out of descriptors.
	ErrAgentBusy = errors.New("the Konnectivity agent is out of descriptors")
	// ErrTLS means that the server or proxy and this side did not accept each other.
	ErrTLS = errors.New("the TLS handshake failed")
	// ErrBadReply means that the server or proxy broke its protocol.
	ErrBadReply = errors.New("the reply is malformed")

	// ErrRefused means that the target refused the connection.
	ErrRefused = errors.New("the target refused the connection")
	// ErrNoSuchHost means that the far end could not resolve the target.
	ErrNoSuchHost = errors.New("the far end could not resolve the target")
	// ErrTimeout means that the target did not answer the far end.
	ErrTimeout = errors.New("the target did not answer")
	// ErrNoRoute is any other failure of the far end's dial.
	ErrNoRoute = errors.New("the far end could not reach the target")
)

// errStale marks a kept connection that turned out dead before it carried
// anything of the caller's, so the dial is safe to repeat.
var errStale = fmt.Errorf("%w: it dropped the connection", ErrUnreachable)

// errClosedAtOnce is a stream that ended before it had carried a byte, on a
// server that cannot say whether its dial had succeeded.
var errClosedAtOnce = fmt.Errorf("%w: it closed the connection at once", ErrRefused)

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

// dialFailure reads the cause out of Konnectivity's text. The status code will
// not do: no agent is 500 or 503 by version, and any target with "timeout" in
// its name gets 504. Each phrase has a space, which a target cannot contain.
func dialFailure(text string) error {
	lower := strings.ToLower(text)
	has := func(phrases ...string) bool {
		for _, phrase := range phrases {
			if strings.Contains(lower, phrase) {
				return true
			}
		}
		return false
	}
	cause := ErrNoRoute
	switch {
	case has("no agent available", "no tunnels available", "no backend available", "backend connection closed", "backend context error", "failed to tunnel dial request"):
		return ErrNoAgent
	case has("waiting for backend"):
		cause = ErrAgentSilent
	case has("too many open files"):
		cause = ErrAgentBusy
	case has("no such host"):
		cause = ErrNoSuchHost
	case has("i/o timeout", "timed out", "deadline exceeded"):
		cause = ErrTimeout
	case has("connection refused") && !has("lookup "):
		cause = ErrRefused
	}
	return fmt.Errorf("%w: %.200q", cause, strings.TrimSpace(text))
}

// fromAgent reports whether err is an agent's account of its own dial.
func fromAgent(err error) bool {
	return errors.Is(err, ErrRefused) || errors.Is(err, ErrNoSuchHost) || errors.Is(err, ErrTimeout) || errors.Is(err, ErrNoRoute)
}
