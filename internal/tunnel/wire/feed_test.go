package wire

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAReadEndsWithItsRecord(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var stream []byte
	var ends []int
	for _, size := range []int{0, 1, 4118, 0, 5, 16<<10 + 256, 255, 256} {
		stream = append(append(stream, 23, 3, 3, byte(size>>8), byte(size)), make([]byte, size)...)
		ends = append(ends, len(stream))
	}
	for _, most := range []int{1, 3, 7, 5000, len(stream)} {
		var w feed
		for at := 0; at < len(stream); {
			offered := min(1+rng.IntN(most), len(stream)-at)
			next, _ := slices.BinarySearch(ends, at+1)
			n := w.advance(stream[at : at+offered])
			if want := min(offered, ends[next]-at); n != want {
				t.Fatalf("at %d it took %d of %d bytes, not %d", at, n, offered, want)
			}
			at += n
		}
	}
}
