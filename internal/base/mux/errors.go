package mux

import (
	"errors"
	"fmt"
)

// The ways that a stream or a session ends badly.
var (
	ErrCut         = errors.New("the connection was reset at its far end")
	ErrSessionLost = errors.New("the session with the gateway has ended")
	// ErrProtocol means that the peer does not speak this protocol, or broke it.
	ErrProtocol = errors.New("it does not speak the gateway's protocol")
	// ErrSilent means that the peer has stopped answering.
	ErrSilent = errors.New("it does not answer")
	// ErrGone means that the gateway which held a session is no more. [Client.Dial] may say so too.
	ErrGone = errors.New("the gateway has stopped or restarted")
	// ErrRestarted is for a Dial that is sure of that at once.
	ErrRestarted = fmt.Errorf("%w", ErrGone)

	errUnknown   = errors.New("the session is not known here")
	errElsewhere = errors.New("another gateway answered")
	errExpired   = errors.New("nothing got through for over a minute, so the gateway gave it up")
	errClosed    = errors.New("it was closed")

	errTransportClosed = errors.New("its transport was closed")
)

func breach(format string, n int) error {
	return fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, n))
}

// lost explains why a stream has gone with its session.
func lost(cause error) error { return fmt.Errorf("%w: %w", ErrSessionLost, cause) }

// Cause is why the gateway has not connected. An unknown one counts as Unreachable.
type Cause byte

// The causes.
const (
	Unreachable Cause = iota
	Refused
	NoSuchHost
	Timeout
	// Busy and Draining are the gateway's own state. The sidecar goes another way.
	Busy
	Draining
)

// Refusal is the gateway's answer that it has not connected, takes no session, or has cut a stream.
type Refusal struct {
	Cause Cause
	Text  string
}

// Error quotes the text, since the gateway is the tenant's.
func (r *Refusal) Error() string { return fmt.Sprintf("the gateway says %.200q", r.Text) }

func (r *Refusal) bytes() []byte {
	if r == nil {
		return nil
	}
	return append([]byte{byte(r.Cause)}, r.Text...)
}
