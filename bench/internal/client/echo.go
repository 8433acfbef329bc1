package client

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/bench/internal/lab"
)

const (
	// A piece is echoed at every pace. It is read at once, so it holds up no agent.
	piece = 2 << 10
	pace  = 25 * time.Millisecond
	// MaxPause is how long [EchoPattern] lets a stream stand still.
	MaxPause = 10 * time.Second
)

// ErrDamaged is worse than a cut.
var ErrDamaged = errors.New("a stream delivered other bytes than were sent")

// EchoPattern sends until ctx ends, and closes conn. It returns nil if all came
// back, and io.EOF if the stream ended before that as a whole one would.
func EchoPattern(ctx context.Context, conn net.Conn) (longestPause time.Duration, err error) {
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
		_ = conn.SetReadDeadline(start.Add(MaxPause))
		size, err := io.ReadFull(conn, got)
		_, _ = io.ReadFull(pattern, want)
		switch {
		case !bytes.Equal(got[:size], want[:size]):
			return longestPause, ErrDamaged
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
