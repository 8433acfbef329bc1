package dial

import (
	"context"
	"net"
	"time"
)

// Asked is a stream whose carrier will say whether it has connected. It takes bytes before that.
type Asked interface {
	net.Conn
	// Answer returns nil once it has connected.
	Answer(ctx context.Context) error
}

// awaitRight waits until stream is known to be a right one: its carrier has answered, and its address is confirmed.
// Meanwhile it is sent what is repeatable, which saves a round trip. It returns how much that was.
func (p *pursuit) awaitRight(ctx context.Context, stream net.Conn) (sent int, _ error) {
	asked, isAsked := stream.(Asked)
	if !isAsked && !p.dial.guess.isOpen() {
		return 0, nil
	}
	ctx, cancel := p.dial.bounded(ctx)
	defer cancel()
	// A gateway answers as soon as a lookup does. So any other caller loses nothing by waiting, and can be told of a failure.
	if isAsked && !IsRepeatable(ctx) {
		return 0, p.awaitAnswers(ctx, asked)
	}

	sending, stop := context.WithCancel(ctx)
	defer stop()
	count := make(chan int, 1)
	go func() { count <- p.sendAhead(sending, stream) }()
	if err := p.awaitAnswers(ctx, asked); err != nil {
		return 0, err
	}
	stop()
	select {
	case sent = <-count:
		return sent, nil
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// awaitAnswers waits for asked, unless that is nil, and for the lookup.
func (p *pursuit) awaitAnswers(ctx context.Context, asked Asked) error {
	if asked != nil {
		start := time.Now()
		if err := asked.Answer(ctx); err != nil {
			return err
		}
		p.noteAnswer(time.Since(start))
	}
	return p.dial.guess.await(ctx)
}

// sendAhead has the caller speak, and passes its repeatable bytes on until ctx ends. It needs no turn for those.
func (p *pursuit) sendAhead(ctx context.Context, stream net.Conn) (sent int) {
	if p.dial.guess.awaitLeaveToSend(ctx) != nil {
		return 0
	}
	conn := p.dial.conn
	conn.offer(stream, p.Key)
	for {
		first, changed := conn.watchRepeatable()
		if ctx.Err() != nil {
			return sent
		}
		if len(first) > sent {
			_, _ = stream.Write(first[sent:]) // a read tells why it failed
			sent = len(first)
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}
