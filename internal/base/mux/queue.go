package mux

import (
	"math/bits"
	"sync"
)

// Chunks come in the powers of two from minChunk to maxChunk.
const (
	minChunkBits = 10
	minChunk     = 1 << minChunkBits
	maxChunk     = 64 << 10
)

var chunks [7]sync.Pool

type chunk struct {
	data []byte // all that was put in
	read int
	next *chunk
}

func (c *chunk) unread() []byte { return c.data[c.read:] }

func sizeClass(size int) int {
	return bits.Len(uint(min(max(size, minChunk), maxChunk)-1)) - minChunkBits
}

func (b *Budget) newChunk(size int) *chunk {
	class := sizeClass(size)
	c, ok := chunks[class].Get().(*chunk)
	if !ok {
		c = &chunk{data: make([]byte, 0, minChunk<<class)}
	}
	b.held.Add(int64(cap(c.data)))
	return c
}

func (b *Budget) release(c *chunk) {
	b.held.Add(-int64(cap(c.data)))
	*c = chunk{data: c.data[:0]}
	chunks[sizeClass(cap(c.data))].Put(c)
}

// queue holds bytes in order. Small writes share a chunk, and an empty queue holds no memory.
type queue struct {
	head, tail *chunk
	len        int
}

// put appends p. A new chunk has room for at least so many bytes.
func (q *queue) put(b *Budget, p []byte, room int) {
	q.len += len(p)
	for len(p) > 0 {
		if q.tail == nil {
			q.head = b.newChunk(max(len(p), room))
			q.tail = q.head
		} else if len(q.tail.data) == cap(q.tail.data) {
			q.tail.next = b.newChunk(max(len(p), room))
			q.tail = q.tail.next
		}
		n := min(len(p), cap(q.tail.data)-len(q.tail.data))
		q.tail.data, p = append(q.tail.data, p[:n]...), p[n:]
	}
}

// pop takes the first chunk, which the caller releases.
func (q *queue) pop() *chunk {
	c := q.head
	q.head = c.next
	if q.head == nil {
		q.tail = nil
	}
	q.len -= len(c.unread())
	return c
}

// take removes n bytes, and shows them to use, unless that is nil.
func (q *queue) take(b *Budget, n int, use func([]byte)) {
	for n > 0 {
		p := q.head.unread()
		p = p[:min(n, len(p))]
		if use != nil {
			use(p)
		}
		n -= len(p)
		q.len -= len(p)
		q.head.read += len(p)
		if len(q.head.unread()) == 0 {
			b.release(q.pop())
		}
	}
}

func (q *queue) clear(b *Budget) { q.take(b, q.len, nil) }

// appendRange appends to dst the n bytes that follow the first skip.
func (q *queue) appendRange(dst []byte, skip, n int) []byte {
	for c := q.head; n > 0; c = c.next {
		p := c.unread()
		from := min(skip, len(p))
		p = p[from:min(len(p), from+n)]
		dst = append(dst, p...)
		skip -= from
		n -= len(p)
	}
	return dst
}
