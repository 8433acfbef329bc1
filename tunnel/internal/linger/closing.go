package linger

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/tunnel/internal/wire"
)

// In http-connect mode a close can deadlock the server (v0.37.2) with its agent.
// The agent stops reading until it has sent what it holds for the closed stream.
// The server answers each such packet with another close, which waits if uploads
// have filled the way to the agent, and meanwhile reads nothing from it.
//
// So uploads are held back from before such a close until the agent has dealt with
// it. A probe shows when: it queues behind all else, in both directions. Other
// processes' uploads through the same agent cannot be held.
const (
	// holdLimit outlasts a client that stalls, which delays the agent too.
	holdLimit = 15 * time.Second
	// holdAllowance is what a stream may still send during a hold, so that a login goes on.
	holdAllowance = 8 << 10
)

// Closing is shared by all the streams through one server.
type Closing struct {
	// delivering counts the streams whose reader is busy, and so may be holding up the agent.
	delivering atomic.Int32
	hold       atomic.Pointer[hold] // nil while uploads may go on

	mu        sync.Mutex
	uploading map[*stream]struct{} // open streams that have sent more than holdAllowance at once
	// lastUpload is when one of them was closed. The server may still hold its bytes.
	lastUpload time.Time
	holders    int
	lingering  int
	settled    chan struct{} // closed when lingering returns to 0; nil if nobody waits
}

type hold struct{ released chan struct{} }

func (c *Closing) setUploading(s *stream, uploading bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.uploading == nil {
		c.uploading = map[*stream]struct{}{}
	}
	if uploading {
		c.uploading[s] = struct{}{}
	} else if _, was := c.uploading[s]; was {
		delete(c.uploading, s)
		c.lastUpload = time.Now()
	}
}

// queued reports whether an upload still has bytes in a socket of this process.
func (c *Closing) queued() bool {
	c.mu.Lock()
	streams := slices.Collect(maps.Keys(c.uploading))
	c.mu.Unlock()
	return slices.ContainsFunc(streams, (*stream).queued)
}

// withUploadsHeld calls closeStream at a time when that is safe.
func (c *Closing) withUploadsHeld(probe func(context.Context) error, closeStream func()) {
	c.mu.Lock()
	if c.holders++; c.holders == 1 {
		c.hold.Store(&hold{make(chan struct{})})
	}
	uploads := len(c.uploading) > 0 || time.Since(c.lastUpload) < holdLimit
	c.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), holdLimit)
	defer cancel()
	// A probe gives up after 7 s, so one that meets silence is sent again.
	barrier := func() {
		for errors.Is(probe(ctx), wire.ErrAgentSilent) && ctx.Err() == nil { //nolint:revive // the probe is the wait
		}
	}
	pause := func(d time.Duration) {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	if uploads {
		start := time.Now()
		for c.queued() && ctx.Err() == nil {
			time.Sleep(2 * time.Millisecond)
		}
		// The server's sockets can hold eight times as much, and no probe queues behind that.
		pause(min(lingerQuiet+8*time.Since(start), holdLimit/3))
		barrier()
		barrier()
	}
	closeStream()
	if uploads {
		pause(lingerQuiet) // or the probe could overtake the close
	}
	barrier()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.holders--; c.holders == 0 {
		close(c.hold.Swap(nil).released)
	}
}

// linger runs a stream's close in the background.
func (c *Closing) linger(finish func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lingering++
	go func() {
		finish()
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.lingering--; c.lingering == 0 && c.settled != nil {
			close(c.settled)
			c.settled = nil
		}
	}()
}

// Wait gives the closes under way a few seconds, since a process that exits makes them all at once.
func (c *Closing) Wait() {
	c.mu.Lock()
	if c.settled == nil && c.lingering > 0 {
		c.settled = make(chan struct{})
	}
	settled := c.settled
	c.mu.Unlock()
	if settled != nil {
		select {
		case <-settled:
		case <-time.After(2 * lingerLimit):
		}
	}
}
