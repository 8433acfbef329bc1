package sock

import (
	"io"
	"slices"
	"sync"
)

const (
	// MaxBuffer is the most that one read takes.
	MaxBuffer = 64 << 10
	// Piece is what is read at once while memory is not spent on speed.
	Piece = 16 << 10
)

// Buffer is borrowed while data moves. It is little larger than what it is for, since
// the collector can hold up hundreds of streams at once, each with its own.
type Buffer []byte

var (
	sizes = [...]int{2 << 10, 6 << 10, 10 << 10, Piece + 4<<10, MaxBuffer}
	pools [len(sizes)]sync.Pool
)

func classOf(n int) int {
	class, _ := slices.BinarySearch(sizes[:len(sizes)-1], n)
	return class
}

// Borrow returns one of at least n bytes, or of MaxBuffer. The caller releases it.
func Borrow(n int) *Buffer {
	class := classOf(n)
	if b, ok := pools[class].Get().(*Buffer); ok {
		return b
	}
	return new(make(Buffer, sizes[class]))
}

// Release gives b back, unless it is nil.
func (b *Buffer) Release() {
	if b != nil {
		pools[classOf(len(*b))].Put(b)
	}
}

// Pass writes b's first n bytes and releases it. A few bytes do not keep it while they wait.
func (b *Buffer) Pass(dst io.Writer, n int) (int, error) {
	if sizes[classOf(n)] < len(*b) {
		small := Borrow(n)
		copy(*small, (*b)[:n])
		b.Release()
		b = small
	}
	defer b.Release()
	return dst.Write((*b)[:n])
}
