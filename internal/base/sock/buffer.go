package sock

import (
	"io"
	"slices"
	"sync"
)

// Buffer is borrowed while data moves.
type Buffer [64 << 10]byte

var (
	buffers sync.Pool
	// making lets one Buffer be made at a time. Or hundreds of streams that the collector has held up each go on to make their own.
	making sync.Mutex
)

// Borrow returns a buffer, which the caller releases.
func Borrow() *Buffer {
	if b, ok := buffers.Get().(*Buffer); ok {
		return b
	}
	making.Lock()
	defer making.Unlock()
	return BorrowAnother()
}

// BorrowAnother is for one who holds a Buffer, and must not keep that while it waits for its turn.
func BorrowAnother() *Buffer {
	if b, ok := buffers.Get().(*Buffer); ok {
		return b
	}
	return new(Buffer)
}

// Release gives b back.
func (b *Buffer) Release() { buffers.Put(b) }

// Sip is a short read. What it brings, and the rest of a TLS record, holds no Buffer while it waits.
const Sip = 16 << 10

// Piece is a borrowed buffer that is little larger than what it holds.
type Piece []byte

var (
	pieceSizes = [...]int{2 << 10, 6 << 10, 10 << 10, Sip + 4<<10, len(Buffer{})}
	pieces     [len(pieceSizes)]sync.Pool
)

// BorrowPiece returns an empty one, which the caller releases. It has room for n bytes, or for a Buffer's at most.
func BorrowPiece(n int) *Piece {
	class, _ := slices.BinarySearch(pieceSizes[:len(pieceSizes)-1], n)
	if p, ok := pieces[class].Get().(*Piece); ok {
		return p
	}
	return new(make(Piece, 0, pieceSizes[class]))
}

// Release gives p back, unless it is nil.
func (p *Piece) Release() {
	if p != nil {
		*p = (*p)[:0]
		pieces[slices.Index(pieceSizes[:], cap(*p))].Put(p)
	}
}

// Pass writes b's first n bytes and releases it. A few bytes do not keep it while they wait.
func (b *Buffer) Pass(dst io.Writer, n int) (int, error) {
	if n > pieceSizes[len(pieceSizes)-2] {
		defer b.Release()
		return dst.Write(b[:n])
	}
	p := BorrowPiece(n)
	defer p.Release()
	*p = append(*p, b[:n]...)
	b.Release()
	return dst.Write(*p)
}
