package mux

import "sync"

// credit mends the window updates of go-yamux v5.1.0. When it doubles a window, it
// grants only the growth, and forgets the half window or more that was read. The sender
// is left with half of its window, and stalls for good if that is a little less than half.
type credit struct {
	mu      sync.Mutex
	windows map[uint32]uint32 // of open streams, by ID
}

func (c *credit) add(stream uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.windows == nil {
		c.windows = map[uint32]uint32{}
	}
	c.windows[stream] = BaseWindow
}

func (c *credit) remove(stream uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.windows, stream)
}

// mend returns what to grant in place of delta. It never grants more than was read.
func (c *credit) mend(stream, delta uint32) uint32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	window, open := c.windows[stream]
	if !open || delta < window { // no growth: that gives at most half a window and a frame
		return delta
	}
	c.windows[stream] = 2 * window
	return max(delta, window+window/2) // a yamux without the fault has granted enough
}
