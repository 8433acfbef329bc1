package gateway

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
)

// A way with too small an MTU connects, and then loses the answer to a TLS handshake. That shows only once a client has given up.
// Its first messages are repeatable, so they are then sent again by the gateway and by an agent, to see whose fault it is.
const (
	// unansweredAfter is how long that client must have waited.
	unansweredAfter = 2 * time.Second
	// maxMessage is longer than a CONNECT or a ClientHello.
	maxMessage = 4 << 10
)

// unanswered is a stream's first messages: a ClientHello, perhaps behind a CONNECT. As an error, it keeps its address from that gateway.
type unanswered struct{ messages [][]byte }

func (unanswered) Error() string { return "it connects, but a TLS handshake is not answered" }

// compareOpenings returns the gateway's failure if only an agent is answered. Otherwise it clears the gateway.
func (c *Carrier) compareOpenings(s *session, goal path.Goal, address string, opening unanswered) *fault.Error {
	byGateway := func(_ context.Context, address string) (net.Conn, error) { return s.Open(address, goal.Name) }
	byAgent := path.AsDialer(c.Runner, c.Plain, goal.Hop)
	lost := errors.Is(c.replay(byGateway, address, opening), os.ErrDeadlineExceeded) && s.Paused() == nil
	onlyByAgent := lost && c.replay(byAgent, address, opening) == nil
	if !onlyByAgent {
		c.Runner.History.Succeed(s.key(address))
		return nil
	}
	failure := fault.New(goal.Hop, fault.Timeout, opening).At(address, s.name)
	c.Runner.History.Fail(s.key(address), failure, recheckLimit)
	return failure
}

// replay returns nil if each message is answered.
func (c *Carrier) replay(open path.DialFunc, address string, opening unanswered) error {
	ctx, cancel := context.WithTimeout(dial.Repeatable(c.Pool.life), recheckLimit)
	defer cancel()
	conn, err := open(ctx, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(deadline.Past) })
	defer stop()
	answer := make([]byte, maxMessage)
	for _, message := range opening.messages {
		if _, err := conn.Write(message); err != nil {
			return err
		}
		if _, err := conn.Read(answer); err != nil {
			return err
		}
	}
	return nil
}
