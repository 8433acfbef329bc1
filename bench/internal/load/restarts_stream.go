package load

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
)

const longStreams = 12

// keepStream holds one stream open until ctx ends, and opens another whenever it is cut.
func (c *churn) keepStream(ctx context.Context) error {
	front := c.front(scenario{front: client.Connect})
	for ; ctx.Err() == nil; time.Sleep(loginInterval) {
		// One that never connects was not cut.
		conn, err := client.OpenBy(time.Now().Add(3*time.Second), front, c.running.Endpoints[front].Address, "stream."+lab.ClusterZone+":6443")
		if err != nil {
			continue
		}
		if client.Exchange(conn, "way\n", string(lab.ViaTunnel)+"\n") != nil {
			_ = conn.Close()
			continue
		}
		pause, err := client.EchoPattern(ctx, conn)
		if errors.Is(err, client.ErrDamaged) {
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
