package load

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
)

// Each long stream has a piece echoed at every pace. They are read at once, so none holds up an agent.
const (
	longStreams = 12
	piece       = 2 << 10
	pace        = 25 * time.Millisecond
)

var errDamaged = errors.New("a stream delivered other bytes than were sent")

// keepStream holds one stream open until ctx ends, and opens another whenever it is cut.
func (c *churn) keepStream(ctx context.Context) error {
	front := c.front(scenario{front: client.Connect})
	for ; ctx.Err() == nil; time.Sleep(pace) {
		// One that never connects was not cut.
		conn, err := client.OpenBy(time.Now().Add(3*time.Second), front, c.running.Endpoints[front].Address, "stream."+lab.ClusterZone+":6443")
		if err != nil {
			continue
		}
		if client.Exchange(conn, "way\n", string(lab.ViaTunnel)+"\n") != nil {
			_ = conn.Close()
			continue
		}
		pause, err := echoPattern(ctx, conn)
		if errors.Is(err, errDamaged) {
			return err
		}
		c.mu.Lock()
		if c.longestPause = max(c.longestPause, pause); err != nil {
			c.cut++
		}
		if errors.Is(err, io.EOF) {
			c.lookWhole++
		}
		c.mu.Unlock()
	}
	return nil
}

// echoPattern sends until ctx ends, and closes conn. It returns nil if all came
// back, and io.EOF if the stream ended before that as a whole one would.
func echoPattern(ctx context.Context, conn net.Conn) (longestPause time.Duration, err error) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Time{})
	var last atomic.Int64 // the number of the final piece, set before that is sent
	go func() {
		pattern := lab.Pattern(math.MaxInt64)
		for n := int64(1); last.Load() == 0; n++ {
			if time.Sleep(pace); ctx.Err() != nil {
				last.Store(n)
			}
			if _, err := io.CopyN(conn, pattern, piece); err != nil {
				return
			}
		}
	}()
	pattern, got, want := lab.Pattern(math.MaxInt64), make([]byte, piece), make([]byte, piece)
	for n := int64(1); ; n++ {
		start := time.Now()
		_ = conn.SetReadDeadline(start.Add(giveUp))
		size, err := io.ReadFull(conn, got)
		_, _ = io.ReadFull(pattern, want)
		switch {
		case !bytes.Equal(got[:size], want[:size]):
			return longestPause, errDamaged
		case errors.Is(err, io.ErrUnexpectedEOF):
			return longestPause, io.EOF
		case err != nil:
			return longestPause, err
		}
		if longestPause = max(longestPause, time.Since(start)-pace); n == last.Load() {
			return longestPause, nil
		}
	}
}
