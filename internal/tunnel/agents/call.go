package agents

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

// anyHost is served by no agent in particular. No DNS server has it (RFC 6761).
const anyHost = "agent.kegress.invalid:0"

// Call opens one stream to something that speaks first, and returns once that has spoken. It makes no second
// dial and no probe, since an old server keeps each that is not answered. The answer says nothing of the agents.
func (a *Agents) Call(ctx context.Context, address string) (net.Conn, error) {
	a.mu.Lock()
	mode := a.mode
	a.mu.Unlock()
	if mode == nil {
		return nil, net.ErrClosed
	}
	conn, err := mode.Open(dial.ForTransport(ctx), address, true)
	early, isEarly := conn.(Early)
	if !isEarly {
		return conn, err
	}
	err = early.Await(ctx)
	if err == nil {
		return early, nil
	}
	_ = early.Close()
	if errors.Is(err, io.EOF) {
		return nil, wire.ErrNoAgent
	}
	return nil, err
}

// Probe reports whether an agent that serves all hosts answers. known is false if no server could be asked.
func (a *Agents) Probe(ctx context.Context) (answers, known bool) {
	a.mu.Lock()
	h := a.hostOf(anyHost)
	a.mu.Unlock()
	answers, verdict := a.awaitAnswer(ctx, h, time.Now())
	return answers, answers || verdict != nil
}
