// Package wire holds what all of the tunnel's protocols share: their errors, CONNECT and TLS.
package wire

import (
	"errors"
	"fmt"
	"strings"
)

// Package tunnel exports and explains these.
var (
	ErrUnreachable = errors.New("the Konnectivity server is unreachable")
	ErrNoAgent     = errors.New("no Konnectivity agent is connected")
	ErrAgentSilent = errors.New("the Konnectivity agent does not answer")
	ErrAgentBusy   = errors.New("the Konnectivity agent is out of descriptors")
	ErrTLS         = errors.New("the TLS handshake failed")
	ErrBadReply    = errors.New("the reply is malformed")

	ErrRefused    = errors.New("the target refused the connection")
	ErrNoSuchHost = errors.New("the far end could not resolve the target")
	ErrTimeout    = errors.New("the target did not answer")
	ErrNoRoute    = errors.New("the far end could not reach the target")
)

// ErrStale marks a kept connection that turned out dead before it carried
// anything of the caller's, so the dial is safe to repeat.
var ErrStale = fmt.Errorf("%w: it dropped the connection", ErrUnreachable)

// ErrClosedAtOnce is a stream that ended before it had carried a byte, on a
// server that cannot say whether its dial had succeeded.
var ErrClosedAtOnce = fmt.Errorf("%w: it closed the connection at once", ErrRefused)

// DialFailure reads the cause out of Konnectivity's text. The status code will
// not do: no agent is 500 or 503 by version, and any target with "timeout" in
// its name gets 504. Each phrase has a space, which a target cannot contain.
func DialFailure(text string) error {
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
	case has("context canceled", "rpc error:"), lower == "eof": // the server's send, on a link that has just ended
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

// FromAgent reports whether err is an agent's account of its own dial.
func FromAgent(err error) bool {
	return errors.Is(err, ErrRefused) || errors.Is(err, ErrNoSuchHost) || errors.Is(err, ErrTimeout) || errors.Is(err, ErrNoRoute)
}
